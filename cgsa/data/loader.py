"""Batches as a pure function of seed and step, so a resumed run sees what an unbroken one would."""

import logging
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from cgsa.data.images import UnreadableImageError
from cgsa.errors import UserError

logger = logging.getLogger(__name__)

Batch = dict[str, list[dict[str, Any]]]  # by stream


@dataclass(frozen=True)
class Stream:
    """Items in an order shuffled anew each epoch, and how one becomes a model's input."""

    items: Sequence[Any]
    view: Callable[[Any, np.random.Generator], dict[str, Any]]


class Batches:
    """Element i is this rank's share of the run's i-th forward pass."""

    def __init__(self, streams: Mapping[str, Stream], *, seed: int, size: int) -> None:
        self.streams, self.seed, self.size = streams, seed, size
        self.rank, self.ranks = comm.get_rank(), comm.get_world_size()
        self.unreadable: set[tuple[str, int]] = set()

    def __getitem__(self, index: int) -> Batch:
        first = (index * self.ranks + self.rank) * self.size
        return {
            name: [self._entry(name, position) for position in range(first, first + self.size)]
            for name in self.streams
        }

    def _entry(self, name: str, position: int) -> dict[str, Any]:
        stream, key = self.streams[name], (self.seed, zlib.crc32(name.encode()))
        count = len(stream.items)
        epoch, place = divmod(position, count)
        order = _shuffled(count, (*key, epoch))
        for attempt in range(count):
            item = int(order[(place + attempt) % count])
            if (name, item) in self.unreadable:
                continue
            random = np.random.default_rng([*key, position, 1])
            try:
                with torch.random.fork_rng(devices=[]):
                    torch.default_generator.manual_seed(int(random.integers(2**63)))
                    return stream.view(stream.items[item], random)
            except UnreadableImageError as error:
                self.unreadable.add((name, item))
                logger.warning("Skipping: %s", error)
        raise UserError(f"none of the {count} training images can be read")


@lru_cache(maxsize=16)
def _shuffled(count: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)


def prefetch(elements: Any, indices: Sequence[int], workers: int) -> Iterator[Any]:
    """`elements[i]` for each index in turn, computed ahead by worker processes."""
    loader = DataLoader(
        _CarryErrors(elements),
        batch_size=None,
        sampler=indices,
        num_workers=workers,
        # The default of Python 3.14 would run a caller's script again in every worker.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        collate_fn=_unchanged,
        worker_init_fn=_leave_signals_to_parent,
        generator=torch.Generator(),  # or the loader would draw from the model's generator
    )
    for element in loader:
        if isinstance(element, UserError):
            raise element
        yield element


class _CarryErrors(Dataset[Any]):
    """A DataLoader would fold a worker's traceback into the message."""

    def __init__(self, elements: Any) -> None:
        self.elements = elements

    def __getitem__(self, index: int) -> Any:
        try:
            return self.elements[index]
        except UserError as error:
            return error


def _unchanged(element: Any) -> Any:
    return element


def _leave_signals_to_parent(worker: int) -> None:
    """Terminals and schedulers signal the whole group, and the run needs its workers to save."""
    os.setpgid(0, 0)
