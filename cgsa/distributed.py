"""Reductions over ranks that also work in a single process."""

import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor, nn


def sum_over_ranks(values: Tensor) -> Tensor:
    if comm.get_world_size() > 1:
        values = values.clone()
        dist.all_reduce(values)
    return values


def mean_over_ranks(values: Tensor) -> Tensor:
    return sum_over_ranks(values) / comm.get_world_size()


def touch_all_parameters(model: nn.Module) -> Tensor | float:
    """A zero to add to a loss that leaves parameters out, as ranks wait for every gradient."""
    if comm.get_world_size() == 1:
        return 0.0
    return 0 * sum(one.sum() for one in model.parameters() if one.requires_grad)
