"""The exponential moving average of a model."""

import copy
import math
from typing import Self

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from cgsa.modeling import DetectionModel


class ModelAverage(nn.Module):
    """A copy that trails the student, buffers too, and never leaves eval mode."""

    def __init__(self, student: DetectionModel, *, momentum: float, ramp_steps: int = 0) -> None:
        super().__init__()
        self.momentum, self.ramp_steps = momentum, ramp_steps
        self.model = copy.deepcopy(student).requires_grad_(False).eval()

    @classmethod
    def from_config(cls, cfg: CfgNode, student: DetectionModel) -> "ModelAverage":
        return cls(student, momentum=cfg.EMA.MOMENTUM, ramp_steps=cfg.EMA.RAMP_STEPS)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def update(self, student: DetectionModel, step: int) -> None:
        ramp = 1 - math.exp(-(step + 1) / self.ramp_steps) if self.ramp_steps else 1
        # The token encoder is one shared instance, and so is left alone.
        pairs = [
            (mine, theirs)
            for mine, theirs in zip(_tensors(self.model), _tensors(student), strict=True)
            if mine is not theirs and mine.is_floating_point()
        ]
        averages, currents = zip(*pairs, strict=True)
        torch._foreach_lerp_(averages, currents, 1 - self.momentum * ramp)


def _tensors(model: nn.Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]
