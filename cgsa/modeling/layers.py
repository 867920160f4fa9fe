"""Small layers that several models are built from."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cgsa.precision import full_precision


class Fp32Linear(nn.Linear):
    """For coordinates and scores, which half precision would round to a few hundred values."""

    def forward(self, input: Tensor) -> Tensor:
        with full_precision(input.device):
            return super().forward(input.float())


class MLP(nn.ModuleList):
    """Linear layers with ReLU between them."""

    def __init__(self, *widths: int, fp32_layer: int | None = None) -> None:
        super().__init__(
            (Fp32Linear if index == fp32_layer else nn.Linear)(before, after)
            for index, (before, after) in enumerate(pairwise(widths))
        )

    def forward(self, values: Tensor) -> Tensor:
        *hidden, last = self
        for layer in hidden:
            values = layer(values).relu_()
        return last(values)

    def start_at_zero(self) -> "MLP":
        for parameter in self[-1].parameters():
            nn.init.zeros_(parameter)
        return self


class FoldableConv(nn.Module, ABC):
    """Convolutions and batch norms that amount to one convolution while the statistics are fixed.

    Folding on the fly is exact and differentiable, and saves a pass over the activations.
    """

    def __init__(self, stride: int, activation: nn.Module | None) -> None:
        super().__init__()
        self.stride = stride
        self.activation = activation or nn.Identity()

    @property
    @abstractmethod
    def uses_batch_statistics(self) -> bool: ...

    @abstractmethod
    def unfolded(self, features: Tensor) -> Tensor: ...

    @abstractmethod
    def folded_weight_and_bias(self) -> tuple[Tensor, Tensor]: ...

    def forward(self, features: Tensor) -> Tensor:
        if self.uses_batch_statistics:
            return self.activation(self.unfolded(features))
        weight, bias = self.folded_weight_and_bias()
        return self.activation(F.conv2d(features, weight, bias, self.stride, weight.shape[-1] // 2))

    @torch.no_grad()
    def folded(self) -> nn.Module:
        weight, bias = self.folded_weight_and_bias()
        outputs, inputs, kernel, _ = weight.shape
        conv = nn.Conv2d(inputs, outputs, kernel, self.stride, kernel // 2, device="meta")
        conv.weight, conv.bias = nn.Parameter(weight), nn.Parameter(bias)
        return nn.Sequential(conv, self.activation)


class ConvNorm(FoldableConv):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        stride: int = 1,
        activation: nn.Module | None = None,
    ) -> None:
        super().__init__(stride, activation)
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    @property
    def uses_batch_statistics(self) -> bool:
        return self.norm.training

    def unfolded(self, features: Tensor) -> Tensor:
        return self.norm(self.conv(features))

    def folded_weight_and_bias(self) -> tuple[Tensor, Tensor]:
        return fold_norm(self.conv.weight, self.norm)


def fold_norm(weight: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
    """The weight and bias of a bias-free convolution and the fixed batch norm after it."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return weight * scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale


class SelfAttention(nn.Module):
    """Multi-head attention whose positions enter the queries and keys but not the values."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        for projection in (self.query, self.key, self.value):
            nn.init.xavier_uniform_(projection.weight, gain=0.5**0.5)
            nn.init.zeros_(projection.bias)

    def forward(self, tokens: Tensor, positions: Tensor, visible: Tensor | None = None) -> Tensor:
        placed = tokens + positions
        query, key, value = (
            projected.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projected in (self.query(placed), self.key(placed), self.value(tokens))
        )
        if tokens.is_cuda:
            mixed = F.scaled_dot_product_attention(query, key, value, visible)
        else:  # two plain products take half the time of the CPU's fused kernel
            logits = (query * query.shape[-1] ** -0.5) @ key.mT
            if visible is not None:
                logits += visible.to(logits.dtype).log()
            mixed = logits.softmax(-1) @ value
        return self.output(mixed.transpose(1, 2).flatten(2))


def switch_off_dropout(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        # `transformers` keeps most of its rates as plain attributes.
        for name, value in vars(module).items():
            if name.endswith("dropout") and isinstance(value, float):
                setattr(module, name, 0.0)
