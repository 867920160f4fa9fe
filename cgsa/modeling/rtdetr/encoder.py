"""RT-DETR's hybrid encoder: attention on the coarsest map, then convolutional fusion."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cgsa.modeling.layers import ConvNorm, FoldableConv, SelfAttention


def sine_positions(height: int, width: int, channels: int, device: torch.device) -> Tensor:
    """(height * width, channels): sines and cosines of the row, then of the column."""
    frequencies = 10000 ** -(torch.arange(channels // 4, device=device) / (channels // 4))
    cells = torch.arange(height * width, device=device)[:, None]
    rows, columns = cells // width * frequencies, cells % width * frequencies
    return torch.cat([rows.sin(), rows.cos(), columns.sin(), columns.cos()], 1)


class IntraScaleAttention(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.attention = SelfAttention(width, heads)
        self.attention_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.mlp_norm = nn.LayerNorm(width)

    def forward(self, features: Tensor) -> Tensor:
        _, channels, height, width = features.shape
        tokens = features.flatten(2).mT
        positions = sine_positions(height, width, channels, features.device)
        tokens = self.attention_norm(tokens + self.attention(tokens, positions))
        tokens = self.mlp_norm(tokens + self.mlp(tokens))
        return tokens.unflatten(1, (height, width)).permute(0, 3, 1, 2)


class RepVGGBlock(FoldableConv):
    def __init__(self, width: int) -> None:
        super().__init__(1, nn.SiLU(inplace=True))
        self.dense = ConvNorm(width, width, 3)
        self.pointwise = ConvNorm(width, width, 1)

    @property
    def uses_batch_statistics(self) -> bool:
        return self.dense.uses_batch_statistics

    def unfolded(self, features: Tensor) -> Tensor:
        return self.dense(features) + self.pointwise(features)

    def folded_weight_and_bias(self) -> tuple[Tensor, Tensor]:
        dense, dense_bias = self.dense.folded_weight_and_bias()
        pointwise, pointwise_bias = self.pointwise.folded_weight_and_bias()
        return dense + F.pad(pointwise, [1, 1, 1, 1]), dense_bias + pointwise_bias


def _conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> ConvNorm:
    return ConvNorm(inputs, outputs, kernel, stride=stride, activation=nn.SiLU(inplace=True))


class CSPFusion(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.main = _conv(2 * width, hidden)
        self.bypass = _conv(2 * width, hidden)
        self.blocks = nn.Sequential(*(RepVGGBlock(hidden) for _ in range(3)))
        self.output = nn.Identity() if hidden == width else _conv(hidden, width)

    def forward(self, resampled: Tensor, same_level: Tensor) -> Tensor:
        both = torch.cat([resampled, same_level], 1)
        return self.output(self.blocks(self.main(both)) + self.bypass(both))


class HybridEncoder(nn.Module):
    def __init__(
        self, *, channels: Sequence[int], width: int, heads: int, hidden: int, fusion_width: int
    ) -> None:
        super().__init__()
        steps = range(len(channels) - 1)
        self.projections = nn.ModuleList(ConvNorm(inputs, width, 1) for inputs in channels)
        self.intra_scale = IntraScaleAttention(width, heads, hidden)
        self.laterals = nn.ModuleList(_conv(width, width) for _ in steps)
        self.top_down = nn.ModuleList(CSPFusion(width, fusion_width) for _ in steps)
        self.downsamples = nn.ModuleList(_conv(width, width, 3, 2) for _ in steps)
        self.bottom_up = nn.ModuleList(CSPFusion(width, fusion_width) for _ in steps)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Feature maps go in and come out from fine to coarse."""
        finer = [project(level) for project, level in zip(self.projections, maps, strict=True)]
        current = self.intra_scale(finer.pop())
        coarser = []
        for lateral, fuse in zip(self.laterals, self.top_down, strict=True):
            coarser.append(lateral(current))
            level = finer.pop()
            current = fuse(F.interpolate(coarser[-1], level.shape[-2:]), level)
        outputs = [current]
        for downsample, fuse in zip(self.downsamples, self.bottom_up, strict=True):
            outputs.append(fuse(downsample(outputs[-1]), coarser.pop()))
        return outputs
