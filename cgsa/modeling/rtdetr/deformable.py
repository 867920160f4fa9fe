"""Multi-scale deformable attention in plain PyTorch.

B images, Q queries, H heads, L levels, P points per level.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cgsa.modeling.layers import Fp32Linear
from cgsa.precision import full_precision


class DeformableAttention(nn.Module):
    def __init__(self, *, width: int, heads: int, levels: int, points: int, discrete: bool) -> None:
        super().__init__()
        self.layout = (heads, levels, points)
        self.discrete = discrete
        self.offsets = Fp32Linear(width, heads * levels * points * 2)
        self.weights = nn.Linear(width, heads * levels * points)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self._initialise()
        # Rounded locations pass no gradient.
        self.offsets.requires_grad_(not discrete)

    @torch.no_grad()
    def _initialise(self) -> None:
        """Each head starts by looking in a direction of its own, with even weights."""
        heads, levels, points = self.layout
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], -1), p=math.inf)
        reach = directions[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.offsets.bias.copy_(reach.expand(-1, levels, -1, -1).flatten())
        for parameter in (self.offsets.weight, self.weights.weight, self.weights.bias):
            parameter.zero_()
        for layer in (self.value, self.output):
            nn.init.xavier_uniform_(layer.weight)
            layer.bias.zero_()

    def forward(self, queries: Tensor, boxes_cxcywh: Tensor, maps: Sequence[Tensor]) -> Tensor:
        """`maps` are (B, height, width, channels)."""
        heads, _, points = self.layout
        boxes = boxes_cxcywh[:, :, None, None, None]
        offsets = self.offsets(queries).unflatten(-1, (*self.layout, 2))
        locations = boxes[..., :2] + offsets * boxes[..., 2:] * (0.5 / points)
        # Queries go last: sums over a short last axis are slow.
        locations = locations.movedim(1, -2).flatten(0, 1)  # (B * H, L, P, Q, 2)
        weights = self.weights(queries).float().mT.unflatten(1, (heads, -1)).softmax(2)
        weights = weights.flatten(0, 1).unflatten(1, (-1, points))
        gathered = []
        for level, features in enumerate(maps):
            sampled = self._sample(self._values(features), locations[:, level])
            gathered.append((sampled * weights[:, None, level]).sum(2))
        mixed = sum(gathered[1:], gathered[0])  # (B * H, width / H, Q)
        return self.output(mixed.unflatten(0, (-1, heads)).flatten(1, 2).mT)

    def _values(self, features: Tensor) -> Tensor:
        """(B * H, width / H, height, width). The product itself puts the channels first."""
        weight = self.value.weight.expand(features.shape[0], -1, -1)
        values = torch.baddbmm(self.value.bias[:, None], weight, features.flatten(1, 2).mT)
        return values.view(features.shape[0] * self.layout[0], -1, *features.shape[1:3])

    def _sample(self, values: Tensor, locations: Tensor) -> Tensor:
        if self.discrete:
            size = locations.new_tensor([values.shape[-1], values.shape[-2]])
            cells = (locations * size + 0.5).floor().clamp(min=0).minimum(size - 1)
            locations = (cells.detach() + 0.5) / size
        with full_precision(values.device):
            return F.grid_sample(values.float(), 2 * locations - 1, align_corners=False)
