"""Reductions over ranks that also work in a single process."""

import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor


def sum_over_ranks(values: Tensor) -> Tensor:
    if comm.get_world_size() > 1:
        values = values.clone()
        dist.all_reduce(values)
    return values


def mean_over_ranks(values: Tensor) -> Tensor:
    return sum_over_ranks(values) / comm.get_world_size()
