"""Square crops around objects, on which the two domains are aligned."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from cgsa.data.framing import Window
from cgsa.data.images import read_image
from cgsa.data.samples import Sample

MIN_RANDOM_AREA = 0.6


@dataclass(frozen=True, kw_only=True)
class TileView:
    """One tile from a sample, around one of its boxes."""

    size: int
    placement: str  # centred on the box, anywhere "around" it, or "random" with no regard to it
    factor: float = 5.0
    min_side: int = 64

    @classmethod
    def from_config(cls, cfg: CfgNode, placement: str) -> "TileView":
        return cls(
            size=min(cfg.INPUT.SIZE),
            placement="random" if cfg.SSAL.RANDOM_TILES else placement,
            factor=cfg.SSAL.TILE_FACTOR,
            min_side=cfg.SSAL.MIN_TILE_SIDE,
        )

    def __call__(self, sample: Sample, random: np.random.Generator) -> dict[str, Any]:
        image = read_image(sample.file)
        whole = Window.whole(image)
        if self.placement == "random":
            share = math.sqrt(random.uniform(MIN_RANDOM_AREA, 1))
            window = _anywhere(
                whole, math.ceil(share * whole.width), math.ceil(share * whole.height), random
            )
        elif len(sample.boxes):
            window = self.window(random.choice(sample.boxes), whole.width, whole.height, random)
        else:
            side = min(whole.width, whole.height)
            window = _anywhere(whole, side, side, random)
        return {"file_name": sample.file, "image": window.render(image, (self.size, self.size))}

    def window(
        self, box: np.ndarray, width: int, height: int, random: np.random.Generator
    ) -> Window:
        """A square that slides into the image where clipping would distort it."""
        low, high = box[:2], box[2:]
        side = min(
            max(round(self.factor * float((high - low).max())), self.min_side), width, height
        )
        corner, limit = (low + high - side) / 2, np.array([width, height]) - side
        if self.placement == "around":
            first, last = np.maximum(np.ceil(high - side), 0), np.minimum(np.floor(low), limit)
            corner = np.where(first <= last, first + random.random(2) * (last - first), corner)
        left, top = np.rint(corner).clip(0, limit).astype(int).tolist()
        return Window(left, top, side, side)


def _anywhere(whole: Window, width: int, height: int, random: np.random.Generator) -> Window:
    left, top = random.integers([whole.width - width + 1, whole.height - height + 1]).tolist()
    return Window(left, top, width, height)
