"""Geometric augmentation. Zooming, moving, cropping and flipping all come down to one window."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cgsa.geometry import iou_and_giou, resize

MIN_CROP_OVERLAPS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, None)  # SSD's choices; None leaves the image
CROP_TRIALS = 40
SHAKE_ZOOM = 1.28  # in or out
SHAKE_SHIFT = 0.15  # of a side


@dataclass(frozen=True)
class Window:
    """A rectangle in pixels of an image. What lies outside the image is black."""

    left: int
    top: int
    width: int
    height: int
    flipped: bool = False

    @classmethod
    def whole(cls, image: Tensor) -> "Window":
        return cls(0, 0, image.shape[2], image.shape[1])

    def maybe_flipped(self, probability: float, random: np.random.Generator) -> "Window":
        return replace(self, flipped=random.random() < probability)

    def zoomed_out(self, most: float, random: np.random.Generator) -> "Window":
        factor = random.uniform(1, most)
        width, height = round(self.width * factor), round(self.height * factor)
        left = self.left - int(random.integers(width - self.width + 1))
        top = self.top - int(random.integers(height - self.height + 1))
        return Window(left, top, width, height, self.flipped)

    def shaken(self, random: np.random.Generator) -> "Window":
        """Moved and zoomed a little, in the same shape."""
        size, origin = np.array([self.width, self.height]), np.array([self.left, self.top])
        zoomed = size * SHAKE_ZOOM ** random.uniform(-1, 1)
        moved = origin + (size - zoomed) / 2 + size * random.uniform(-SHAKE_SHIFT, SHAKE_SHIFT, 2)
        (left, top), (width, height) = moved.round(), zoomed.round()
        return Window(int(left), int(top), int(width), int(height), self.flipped)

    def cropped(self, boxes: np.ndarray, least: float, random: np.random.Generator) -> "Window":
        """SSD's crop: it holds an object's centre and overlaps that object by a drawn amount."""
        if not len(boxes):
            return self
        size, origin = np.array([self.width, self.height]), np.array([self.left, self.top])
        while (overlap := MIN_CROP_OVERLAPS[random.integers(len(MIN_CROP_OVERLAPS))]) is not None:
            sizes = np.ceil(size * random.uniform(least, 1, (CROP_TRIALS, 2)))
            origins = origin + np.floor((size - sizes) * random.random((CROP_TRIALS, 2)))
            crops = np.concatenate([origins, origins + sizes], 1)[:, None]
            iou = iou_and_giou(torch.from_numpy(crops), torch.from_numpy(boxes))[0].numpy()
            holds = (_centres_inside(boxes, crops) & (iou >= overlap)).any(1)
            stretch = sizes[:, 0] / sizes[:, 1] * self.height / self.width
            for trial in np.flatnonzero(holds & (stretch >= 0.5) & (stretch <= 2))[:1]:
                left, top, width, height = map(int, np.append(origins[trial], sizes[trial]))
                return Window(left, top, width, height, self.flipped)
        return self

    def render(self, image: Tensor, size: tuple[int, int]) -> Tensor:
        """The window's content at (height, width). Only the visible part is ever resized."""
        rows, to_rows = _overlap(self.top, self.height, image.shape[1], size[0])
        columns, to_columns = _overlap(self.left, self.width, image.shape[2], size[1])
        canvas = image.new_zeros(*size, 3).permute(2, 0, 1)
        place = canvas[:, to_rows, to_columns]
        if place.numel():
            visible = image[:, rows, columns].permute(1, 2, 0).contiguous().permute(2, 0, 1)
            place.copy_(resize(visible, (place.shape[1], place.shape[2])))
        return canvas.flip(2) if self.flipped else canvas

    def place(self, boxes: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Corner boxes in pixels of the rendered window, and which of them it still shows."""
        corners = np.array([self.left, self.top, self.left + self.width, self.top + self.height])
        shares = (boxes - corners[[0, 1, 0, 1]]) / ([self.width, self.height] * 2)
        if self.flipped:
            shares[:, [0, 2]] = 1 - shares[:, [2, 0]]
        placed = shares.clip(0, 1) * ([size[1], size[0]] * 2)
        return placed.astype(np.float32), _centres_inside(boxes, corners)


def _centres_inside(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return ((centres > windows[..., :2]) & (centres < windows[..., 2:])).all(-1)


def _overlap(start: int, length: int, available: int, output: int) -> tuple[slice, slice]:
    """Along one axis: the image's part inside the window, and where it lands in the output."""
    first, last = max(start, 0), max(min(start + length, available), start, 0)
    landing = (min(round((edge - start) * output / length), output) for edge in (first, last))
    return slice(first, last), slice(*landing)
