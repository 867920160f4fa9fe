"""Making a model as fast as it can be once its weights will no longer change."""

import torch
from torch import nn

from cgsa.modeling.base import DetectionModel
from cgsa.modeling.fcos.model import CoarsestLevels
from cgsa.modeling.layers import FoldableConv
from cgsa.modeling.slots.attention import SlotAttention
from cgsa.precision import compute_dtype


def freeze_for_inference(model: DetectionModel) -> DetectionModel:
    """Fold the norms and store weights in the type that autocast would make on every call.

    This changes the model in place: it can no longer be trained or saved.
    """
    _fold(model.eval())
    _cast(model, compute_dtype(model.precision, model.device))
    return model.requires_grad_(False)


def _fold(module: nn.Module) -> None:
    for name, child in module.named_children():
        if isinstance(child, FoldableConv):
            setattr(module, name, child.folded())
        else:
            _fold(child)


def _cast(module: nn.Module, dtype: torch.dtype) -> None:
    # Subclasses, such as Fp32Linear, and the two modules named below compute in fp32.
    if type(module) is nn.Conv2d:
        module.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    elif type(module) is nn.Linear:
        module.to(dtype)
    elif not isinstance(module, SlotAttention | CoarsestLevels):
        for child in module.children():
            _cast(child, dtype)
