"""Domain classifiers on each pyramid level, behind gradient reversal."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cgsa.modeling.fcos.head import STRIDES, conv_tower, small_conv


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, strength: float) -> Tensor:
        ctx.strength = strength
        return features.view_as(features)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -ctx.strength * gradient, None


class Discriminators(nn.Module):
    def __init__(self, *, width: int, depth: int = 4, reversal: float = 0.01) -> None:
        super().__init__()
        self.reversal = reversal
        self.levels = nn.ModuleList(
            conv_tower(width, depth).append(small_conv(width, 1)) for _ in STRIDES
        )

    def forward(self, source: Sequence[Tensor], target: Sequence[Tensor]) -> Tensor:
        """The sum over levels and domains of the mean cross-entropy; the source is class 1."""
        losses = []
        for pyramid, domain in [(source, 1.0), (target, 0.0)]:
            for classify, features in zip(self.levels, pyramid, strict=True):
                logits = classify(ReverseGradient.apply(features, self.reversal)).float()
                losses.append(
                    F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, domain))
                )
        return torch.stack(losses).sum()
