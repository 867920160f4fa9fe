"""Small street scenes drawn from shapes, in clear weather or in fog."""

from pathlib import Path

import cv2
import numpy as np

from cgsa.files import write_bytes, write_json

HEIGHT, WIDTH, HORIZON = 128, 192, 46
CLASSES = ("car", "person", "bus")
SIZES = {"car": (50, 28), "person": (15, 40), "bus": (72, 44)}  # in the foreground, in pixels
SHARES = (0.5, 0.35, 0.15)
FOG_COLOUR, FOG_DENSITY = 205, (1.3, 2.1)

Box = tuple[int, int, int, int]  # x, y, width, height


def write_scenes(
    folder: Path, count: int, *, foggy: bool, seed: int, labelled: bool = True
) -> Path:
    """Return the COCO file, or without labels the folder."""
    random = np.random.default_rng(seed)
    images, annotations = [], []
    for number in range(count):
        scene = Scene(random)
        name = f"{folder.name}/{number:04}.png"
        pixels = scene.photograph(random.uniform(*FOG_DENSITY) if foggy else 0)
        write_bytes(folder.parent / name, cv2.imencode(".png", pixels)[1].tobytes())
        images.append({"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT})
        annotations += [
            {"image_id": number, "category_id": CLASSES.index(kind), "bbox": box}
            for kind, box in scene.objects
        ]
    if not labelled:
        return folder
    categories = [{"id": index, "name": name} for index, name in enumerate(CLASSES)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    write_json(folder.with_suffix(".json"), content)
    return folder.with_suffix(".json")


class Scene:
    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)  # BGR
        nearness = (np.arange(HEIGHT) - HORIZON).clip(0) / (HEIGHT - HORIZON)
        self.distance = np.repeat(1 - 0.6 * nearness[:, None], WIDTH, 1)
        self.objects: list[tuple[str, Box]] = []
        self._draw_street()
        for ground in np.sort(random.integers(HORIZON + 20, HEIGHT - 2, random.integers(3, 8))):
            self._place(str(random.choice(CLASSES, p=SHARES)), int(ground))

    def photograph(self, fog: float) -> np.ndarray:
        clear = np.exp(-fog * self.distance)[..., None]
        light = cv2.GaussianBlur(
            self.pixels * clear + FOG_COLOUR * (1 - clear), (0, 0), 0.5 + 0.2 * fog
        )
        return (light + self.random.normal(0, 2, light.shape)).clip(0, 255).astype(np.uint8)

    def _colour(self, low: int, high: int) -> list[int]:
        return self.random.integers(low, high, 3).tolist()

    def _fill(self, box: Box, part: tuple[float, float, float, float], colour: list[int]) -> None:
        """`part` is left, top, right and bottom as shares of the box."""
        x, y, width, height = box
        left, top, right, bottom = np.rint(np.array(part) * ([width, height] * 2)).astype(int)
        self.pixels[max(y + top, 0) : y + bottom, max(x + left, 0) : x + right] = colour

    def _draw_street(self) -> None:
        self.pixels[:HORIZON] = np.add([215, 170, 120], self._colour(0, 40))
        self.pixels[HORIZON:] = np.add(self.random.integers(60, 110), self._colour(0, 12))
        self.pixels[HORIZON : HORIZON + 9] = np.add([50, 105, 60], self._colour(0, 40))
        for left in range(0, WIDTH, 24):
            height = int(self.random.integers(8, HORIZON))
            house = (left, HORIZON - height, int(self.random.integers(14, 30)), height)
            self._fill(house, (0, 0, 1, 1), self._colour(90, 170))
            for top in np.arange(0.15, 0.9, 7 / height).tolist():
                self._fill(house, (0.2, top, 0.8, top + 2 / height), [70, 60, 50])
        lane = int(self.random.integers(80, 110))
        for left in range(int(self.random.integers(20)), WIDTH, 32):
            self._fill((left, lane, 16, 2), (0, 0, 1, 1), [220, 220, 220])

    def _place(self, kind: str, ground: int) -> None:
        scale = (0.35 + 0.65 * (ground - HORIZON) / (HEIGHT - HORIZON)) * self.random.uniform(
            0.9, 1.15
        )
        width, height = (round(side * scale) for side in SIZES[kind])
        x = int(self.random.integers(WIDTH - width))
        box = (x, ground - height, width, height)
        for _, (other_x, other_y, other_width, other_height) in self.objects:
            across = min(x + width, other_x + other_width) - max(x, other_x)
            if across > 0.3 * other_width and box[1] < other_y + 0.7 * other_height:
                return  # it would hide too much of what stands behind it
        (self._draw_person if kind == "person" else self._draw_vehicle)(box, kind)
        self.distance[box[1] : ground, x : x + width] = self.distance[ground, 0]
        self.objects.append((kind, box))

    def _draw_vehicle(self, box: Box, kind: str) -> None:
        x, y, width, height = box
        paint, glass = self._colour(20, 255), [235, 215, 180]
        if kind == "car":
            self._fill(box, (0.2, 0, 0.8, 0.5), paint)
            self._fill(box, (0, 0.4, 1, 0.85), paint)
            self._fill(box, (0.27, 0.1, 0.73, 0.38), glass)
        else:
            self._fill(box, (0, 0, 1, 0.88), paint)
            for left in (0.06, 0.29, 0.52, 0.75):
                self._fill(box, (left, 0.15, left + 0.18, 0.45), glass)
        radius = round(0.095 * width)
        for axle in (0.22, 0.78):
            cv2.circle(
                self.pixels,
                (x + round(axle * width), y + height - radius - 1),
                radius,
                [25] * 3,
                -1,
            )

    def _draw_person(self, box: Box, kind: str) -> None:
        x, y, width, _ = box
        trousers, radius = self._colour(10, 120), round(0.3 * width)
        self._fill(box, (0, 0.24, 1, 0.62), self._colour(20, 255))
        self._fill(box, (0.12, 0.6, 0.44, 1), trousers)
        self._fill(box, (0.56, 0.6, 0.88, 1), trousers)
        skin = (np.array([0.62, 0.76, 1]) * self.random.integers(110, 250)).tolist()
        cv2.circle(self.pixels, (x + width // 2, y + radius), radius, skin, -1)
