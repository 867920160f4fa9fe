"""The decisions that follow from the candidates' health."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEAST_NOISE = 0.5  # points; a handful of images can agree by chance
COLLAPSE = 5.0  # points under the best candidate
PATIENCE = 2  # candidates in a row that far down


class Candidate(NamedTuple):
    """A model as it was after some step. The first of a run is the source model."""

    step: int
    resampled: list[float]  # its health, then that on each resample of the images

    @property
    def health(self) -> float:
        return self.resampled[0]

    def leads(self, other: "Candidate", by: float = 0.0) -> bool:
        """By more than `by`, and by more than chance."""
        return self.health - other.health > max(by, 2 * self.noise(other))

    def noise(self, other: "Candidate") -> float:
        """The standard error of the difference between the two."""
        return max(float(np.subtract(self.resampled, other.resampled).std()), LEAST_NOISE)


def deserves_keeping(candidates: Sequence[Candidate]) -> bool:
    """Of the newest. It has learned longest, so only a clear lead lets an earlier one win."""
    source, newest, best = candidates[0], candidates[-1], _best(candidates)
    return newest.health > source.health + LEAST_NOISE and not best.leads(newest)


def has_collapsed(candidates: Sequence[Candidate]) -> bool:
    best = _best(candidates)
    return all(best.leads(one, COLLAPSE) for one in candidates[-PATIENCE:])


def _best(candidates: Sequence[Candidate]) -> Candidate:
    return max(candidates, key=lambda one: one.health)
