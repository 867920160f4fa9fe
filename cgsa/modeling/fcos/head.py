"""FCOS's head, shared by the pyramid levels.

B images, S locations over all levels, C classes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

STRIDES = (8, 16, 32, 64, 128)
CLASS_PRIOR = 0.01


@dataclass
class DensePredictions:
    logits: Tensor  # (B, S, C)
    distances: Tensor  # (B, S, 4) in pixels, to the left, top, right and bottom
    centerness: Tensor  # (B, S) logits
    locations: Tensor  # (S, 2) as x, y in pixels
    level_sizes: list[int]


def conv_tower(width: int, depth: int) -> nn.Sequential:
    tower = nn.Sequential()
    for _ in range(depth):
        tower += nn.Sequential(
            small_conv(width, width), nn.GroupNorm(32, width), nn.ReLU(inplace=True)
        )
    return tower


def small_conv(inputs: int, outputs: int, bias: float = 0.0) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1)
    assert conv.bias is not None
    nn.init.normal_(conv.weight, std=0.01)
    nn.init.constant_(conv.bias, bias)
    return conv


class FCOSHead(nn.Module):
    def __init__(self, *, width: int, depth: int, classes: int, stride_units: bool = False) -> None:
        """With `stride_units`, a level's distances start near its stride and not near a pixel."""
        super().__init__()
        self.class_tower, self.box_tower = conv_tower(width, depth), conv_tower(width, depth)
        self.class_head = small_conv(width, classes, math.log(CLASS_PRIOR / (1 - CLASS_PRIOR)))
        self.centerness_head = small_conv(width, 1)
        self.box_head = small_conv(width, 4)
        self.scales = nn.Parameter(torch.ones(len(STRIDES)))
        self.units = STRIDES if stride_units else [1] * len(STRIDES)

    def forward(self, pyramid: Sequence[Tensor]) -> DensePredictions:
        logits, distances, centerness, locations = [], [], [], []
        for level, features in enumerate(pyramid):
            for_classes = self.class_tower(features)
            logits.append(_by_location(self.class_head(for_classes)))
            centerness.append(_by_location(self.centerness_head(for_classes))[..., 0])
            extents = _by_location(self.box_head(self.box_tower(features))) * self.scales[level]
            distances.append(extents.exp() * self.units[level])
            height, width = features.shape[-2:]
            cells = torch.arange(height * width, device=features.device)
            locations.append(
                (torch.stack([cells % width, cells // width], 1) + 0.5) * STRIDES[level]
            )
        return DensePredictions(
            torch.cat(logits, 1),
            torch.cat(distances, 1),
            torch.cat(centerness, 1),
            torch.cat(locations),
            [len(one) for one in locations],
        )


def _by_location(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1, 2).float()


def corners(locations: Tensor, distances: Tensor) -> Tensor:
    return torch.cat([locations - distances[..., :2], locations + distances[..., 2:]], -1)
