"""Re-estimating batch-norm statistics on the target domain."""

import copy
from collections.abc import Sequence

import torch
from torch import nn

from cgsa.data.inference import image_batches
from cgsa.data.samples import spread
from cgsa.modeling import DetectionModel

BATCH = 8


def _live_norms(model: DetectionModel) -> list[nn.modules.batchnorm._BatchNorm]:
    """Those that follow their input in training. This puts the model in training mode."""
    return [
        module
        for module in model.train().modules()
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training
    ]


def hold_norms(model: DetectionModel) -> None:
    """Train with the statistics as they are, until `model.train()` is next called."""
    for norm in _live_norms(model):
        norm.eval()


def with_renewed_norms(model: DetectionModel, files: Sequence[str], count: int) -> DetectionModel:
    renewed = copy.deepcopy(model)
    reestimate_norms(renewed, files, count)
    return renewed.eval()


def renews_norms(model: DetectionModel, count: int) -> bool:
    return bool(_live_norms(model) and count)


@torch.no_grad()
def reestimate_norms(model: DetectionModel, files: Sequence[str], count: int) -> bool:
    """Replace the statistics of live norms by those of `count` images, and say if any were."""
    if not renews_norms(model, count):
        return False
    norms = _live_norms(model)
    momenta = [norm.momentum for norm in norms]
    model.eval()
    seen = 0
    for batch in image_batches(spread(files, count), BATCH, skip_unreadable=True):
        seen += len(batch)
        for norm in norms:
            norm.train().momentum = len(batch) / seen
        model(batch)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
    model.train()
    return True
