"""Not in the paper: enlarging some rows and columns of an image at the cost of the others.

The detector sees the result, the canvas. Boxes are (cx, cy, w, h) as shares of image or canvas.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cgsa.geometry import COARSEST_STRIDE, cxcywh_to_xyxy
from cgsa.modeling.detector import DetectorOutput, Predictions

BANDS = 32  # of equal width, along each axis
_UNIT = 1000  # sizes are worked out in whole numbers, so that an exported graph follows them


class Lens(nn.Module):
    """Until it is focused it is flat, and leaves everything exactly as it is."""

    zoom: Tensor  # (BANDS, 2): of each band of columns and of rows

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("zoom", torch.ones(BANDS, 2))
        self._read_zoom()
        self.register_load_state_dict_post_hook(Lens._read_zoom)

    def focus(self, zoom: Tensor) -> None:
        self.load_state_dict({"zoom": zoom})

    def _read_zoom(self, *_: object) -> None:
        """Once, since a forward pass must neither wait for the device nor branch on a tensor."""
        self.is_flat = bool((self.zoom == 1).all())
        self._stretch = [round(_UNIT * mean) for mean in self.zoom.mean(0).tolist()]

    def forward(self, images: Tensor) -> Tensor:
        """One (C, H, W) image, or a batch, as a canvas of whole strides."""
        if self.is_flat:
            return images
        width, height = map(_canvas_side, (images.shape[-1], images.shape[-2]), self._stretch)
        return _resampled(images, width, height, self._to_image)

    def undo_maps(self, maps: Tensor) -> Tensor:
        """(C, H, W) maps of the canvas, as they lie on the image."""
        return _resampled(maps, maps.shape[-1], maps.shape[-2], self._to_canvas)

    def to_canvas(self, boxes: Tensor) -> Tensor:
        return boxes if self.is_flat else _moved(boxes, self._to_canvas)

    def to_image(self, boxes: Tensor) -> Tensor:
        return boxes if self.is_flat else _moved(boxes, self._to_image)

    def undo(self, output: DetectorOutput) -> DetectorOutput:
        """What a detector found on the canvas, as if it had seen the image."""

        def refine(boxes: Tensor, jitter: float = 0) -> Tensor:
            assert output.refine is not None
            return self.to_image(output.refine(self.to_canvas(boxes), jitter))

        return replace(
            output,
            boxes=self.to_image(output.boxes),
            heads=Predictions(output.heads.logits, self.to_image(output.heads.boxes)),
            refine=None if output.refine is None else refine,
        )

    def _to_canvas(self, points: Tensor) -> Tensor:
        return _across_bands(points, torch.ones_like(self.zoom), self.zoom)

    def _to_image(self, points: Tensor) -> Tensor:
        return _across_bands(points, self.zoom, torch.ones_like(self.zoom))


def _canvas_side(side: int, stretch: int) -> int:
    """At least two strides, since export would take a single one for a constant."""
    cell = _UNIT * COARSEST_STRIDE
    return COARSEST_STRIDE * cast(int, torch.sym_max((side * stretch + cell // 2) // cell, 2))


def _across_bands(points: Tensor, before: Tensor, after: Tensor) -> Tensor:
    """Where (x, y) shares go when bands change their widths. The outer bands have no end."""
    before, after = before / before.sum(0), after / after.sum(0)
    slopes = after / before
    past_edges = (points[..., None, :] - before.cumsum(0)[:-1]).relu()
    return points * slopes[0] + (past_edges * (slopes[1:] - slopes[:-1])).sum(-2)


def _moved(boxes: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
    corners = cxcywh_to_xyxy(boxes)
    first, last = move(corners[..., :2]), move(corners[..., 2:])
    return torch.cat([(first + last) / 2, last - first], -1)


def _resampled(maps: Tensor, width: int, height: int, source: Callable[[Tensor], Tensor]) -> Tensor:
    if maps.ndim == 3:
        return _resampled(maps[None], width, height, source)[0]
    x, y = (
        source((torch.arange(side, device=maps.device)[:, None] + 0.5) / side)[:, axis]
        for axis, side in enumerate((width, height))
    )
    grid = torch.stack([x.expand(height, -1), y[:, None].expand(-1, width)], -1)
    grid = grid.expand(maps.shape[0], -1, -1, -1)
    return F.grid_sample(maps, 2 * grid - 1, padding_mode="border", align_corners=False)
