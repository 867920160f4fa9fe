"""Detection calibration error (Kueppers et al. 2020): does a score of 0.8 mean 80% correct?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cgsa.data.records import Dataset
from cgsa.evaluation.detections import Detections
from cgsa.evaluation.matching import Truth, claimed_columns, overlaps

MIN_SCORE = 0.3
BINS = 10


@dataclass(frozen=True)
class Bin:
    count: int
    confidence: float
    precision: float


def reliability(dataset: Dataset, found: Sequence[Detections]) -> list[Bin]:
    """The bins that are not empty, with classes pooled."""
    judged = [
        judge(detections.where(detections.scores >= MIN_SCORE), Truth.from_record(record))
        for detections, record in zip(found, dataset.records, strict=True)
    ]
    scores, correct = (np.concatenate(part) for part in zip(*judged, strict=True))
    bin_of = np.minimum((scores * BINS).astype(int), BINS - 1)
    members = [bin_of == index for index in np.unique(bin_of)]
    return [Bin(int(m.sum()), float(scores[m].mean()), float(correct[m].mean())) for m in members]


def calibration_error(bins: Sequence[Bin]) -> float | None:
    """In percent; None if nothing was detected."""
    gaps = [abs(one.precision - one.confidence) for one in bins]
    return 100 * float(np.average(gaps, weights=[one.count for one in bins])) if bins else None


def judge(found: Detections, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
    """Scores and whether each detection is correct, leaving out those that lie in a crowd."""
    iou = overlaps(found, truth)
    correct = claimed_columns(iou[:, ~truth.crowd]) >= 0
    counted = correct | ~(iou[:, truth.crowd] >= 0.5).any(1)
    return found.scores[counted], correct[counted]
