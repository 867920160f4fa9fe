"""Slot-aware queries (Eq. 4, Alg. 2)."""

import math

import torch
from torch import Tensor, nn

from cgsa.modeling.layers import MLP


class QueryFusion(nn.Module):
    """Cuts the queries into one run per slot and maps slot k to the offsets of run k.

    The last layer starts at zero, so attaching slots leaves a trained detector's output as it was.
    """

    offset_of_query: Tensor

    def __init__(self, *, slots: int, slot_width: int, queries: int, query_width: int) -> None:
        super().__init__()
        self.query_width = query_width
        longest_run = math.ceil(queries / slots)
        self.mapper = MLP(slot_width, slot_width, longest_run * query_width).start_at_zero()
        # Where the queries do not divide evenly, runs differ in length by one.
        query = torch.arange(queries)
        slot = query * slots // queries
        place_in_run = query - torch.searchsorted(slot, slot)
        self.register_buffer("offset_of_query", slot * longest_run + place_in_run, persistent=False)

    def forward(self, slots: Tensor) -> Tensor:
        """(B, slots, slot width) to (B, queries, query width)."""
        offsets = self.mapper(slots).flatten(1).unflatten(1, (-1, self.query_width))
        return offsets.index_select(1, self.offset_of_query)
