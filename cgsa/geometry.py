"""Resize rules and box arithmetic, shared by the loaders and the models."""

from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor
from torchvision.ops import box_convert

COARSEST_STRIDE = 32
L1_WEIGHT, GIOU_WEIGHT = 5.0, 2.0  # those of all the DETR family


@dataclass(frozen=True)
class ResizeRule:
    """Stretch to `size` = (height, width), or keep aspect within `size` = (short, long side)."""

    size: tuple[int, int]
    keep_aspect: bool = False

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "ResizeRule":
        return cls(tuple(cfg.INPUT.SIZE), cfg.INPUT.KEEP_ASPECT)

    def output_size(self, height: int, width: int, scale: float = 1.0) -> tuple[int, int]:
        if self.keep_aspect:
            return self._fitted(height, width, scale), self._fitted(width, height, scale)
        if scale == 1:
            return self.size
        rows, columns = (max(round(side * scale / COARSEST_STRIDE), 1) for side in self.size)
        return rows * COARSEST_STRIDE, columns * COARSEST_STRIDE

    def _fitted(self, side: int, other: int, scale: float) -> int:
        """In whole numbers and symbolic calls, so that an exported graph follows the same rule."""
        short, long = (round(limit * scale) for limit in self.size)
        least, most = torch.sym_min(side, other), torch.sym_max(side, other)
        fitted = torch.sym_min(
            (side * short + least // 2) // least, (side * long + most // 2) // most
        )
        return cast(int, torch.sym_max(fitted, COARSEST_STRIDE))

    def __call__(self, images: Tensor, scale: float = 1.0) -> Tensor:
        height, width = images.shape[-2:]
        return resize(images, self.output_size(height, width, scale))


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Antialiased bilinear resizing of one (C, H, W) image or of a batch."""
    if not torch.compiler.is_exporting() and images.shape[-2:] == size:
        return images
    if images.ndim == 3:
        return resize(images[None], size)[0]
    return F.interpolate(images, size, mode="bilinear", antialias=True)


def cxcywh_to_xyxy(boxes: Tensor) -> Tensor:
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return torch.cat([centre - half, centre + half], -1)


def pixels_to_shares(corners: Tensor, height: int, width: int) -> Tensor:
    """Corners in pixels to (cx, cy, w, h) as shares of the image."""
    return box_convert(corners / corners.new_tensor([width, height] * 2), "xyxy", "cxcywh")


def iou_and_giou(first_xyxy: Tensor, second_xyxy: Tensor) -> tuple[Tensor, Tensor]:
    """Overlap of boxes that broadcast against each other, so all layers go in one call."""
    first_low, first_high = first_xyxy[..., :2], first_xyxy[..., 2:]
    second_low, second_high = second_xyxy[..., :2], second_xyxy[..., 2:]
    shared = _area((first_high.minimum(second_high) - first_low.maximum(second_low)).clamp(min=0))
    union = _area(first_high - first_low) + _area(second_high - second_low) - shared
    hull = _area(first_high.maximum(second_high) - first_low.minimum(second_low))
    iou = shared / union.clamp(min=1e-12)
    return iou, iou - (hull - union) / hull.clamp(min=1e-12)


def overlap_and_error(found: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and box loss of (cx, cy, w, h) boxes that broadcast against each other."""
    iou, giou = iou_and_giou(cxcywh_to_xyxy(found), cxcywh_to_xyxy(wanted))
    return iou, L1_WEIGHT * (found - wanted).abs().sum(-1) + GIOU_WEIGHT * (1 - giou)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
