"""The optimiser and its parameter groups."""

from collections import defaultdict

import torch
from detectron2.config import CfgNode
from torch import nn

from cgsa.methods import Method
from cgsa.modeling.meta_arch import HSA
from cgsa.modeling.refiner import BoxRefiner

_NORMS = (nn.modules.batchnorm._BatchNorm, nn.LayerNorm, nn.GroupNorm)


def build_optimizer(cfg: CfgNode, method: Method) -> torch.optim.Optimizer:
    """Over everything in the method that learns, such as the contrast's projection."""
    solver = cfg.SOLVER
    factors = dict.fromkeys(
        method.student.pretrained_backbone.parameters(), solver.BACKBONE_LR_FACTOR
    )
    for module in method.student.modules():
        if isinstance(module, HSA):
            factors |= dict.fromkeys(module.parameters(), solver.HSA_LR_FACTOR)
        elif isinstance(module, BoxRefiner):
            factors |= dict.fromkeys(module.parameters(), solver.REFINER_LR_FACTOR)

    groups = defaultdict(list)
    for name, parameter in method.named_parameters():
        if not parameter.requires_grad:
            continue
        owner, _, kind = name.rpartition(".")
        rate, decay = solver.BASE_LR * factors.get(parameter, 1.0), solver.WEIGHT_DECAY
        if kind == "bias":
            rate, decay = rate * solver.BIAS_LR_FACTOR, solver.WEIGHT_DECAY_BIAS
        if isinstance(method.get_submodule(owner), _NORMS):
            decay = solver.WEIGHT_DECAY_NORM
        groups[rate, decay].append(parameter)
    settings = [
        {"params": parameters, "lr": rate, "initial_lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in groups.items()
    ]
    if solver.OPTIMIZER == "sgd":
        return torch.optim.SGD(settings, momentum=solver.MOMENTUM)
    return torch.optim.AdamW(settings, betas=solver.BETAS, fused=True)
