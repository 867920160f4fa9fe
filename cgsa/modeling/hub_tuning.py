"""Making a `transformers` detector fast and safe in half precision, with its keys unchanged.

Modules change class in place, since several heads may share one.
"""

import re
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from cgsa.modeling.layers import Fp32Linear, fold_norm

_HEADS = re.compile(r"class_|bbox_|score_head|reference_points|ref_point_head|sampling_offsets")
_SETS_COORDINATE_TYPE = re.compile(r"model\.(decoder_)?input_proj\.\d+")
# Siblings with these names run one straight after the other.
_CONV_THEN_NORM = re.compile(r"conv(\d) bn\1|convolution normalization|0 1")


def tune_hub_model(model: nn.Module) -> None:
    for name, module in model.named_modules(remove_duplicate=False):
        if type(module) is nn.Linear and _HEADS.search(name):
            module.__class__ = Fp32Linear
        elif _SETS_COORDINATE_TYPE.fullmatch(name):
            module.register_forward_hook(_to_fp32)
        for (first, conv), (second, norm) in pairwise(module.named_children()):
            frozen = type(norm).__name__.endswith("FrozenBatchNorm2d")
            adjacent = _CONV_THEN_NORM.fullmatch(f"{first} {second}")
            if frozen and adjacent and type(conv) is nn.Conv2d and conv.bias is None:
                conv.__class__, norm.__class__ = _ConvWithNextNorm, _NormFoldedAway
                vars(conv)["next_norm"] = norm  # not as a child, which would repeat its keys


class _ConvWithNextNorm(nn.Conv2d):
    """Their frozen norm takes two passes over the activations, and leaves them in fp32."""

    next_norm: Any

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, *fold_norm(self.weight, self.next_norm))


class _NormFoldedAway(nn.Identity):
    """Still holds the statistics."""

    eps = 1e-5


def _to_fp32(module: nn.Module, args: object, output: Tensor) -> Tensor:
    return output.float()
