"""Health: AP50 with a committee's opinion in place of labels.

R resamples of the images, the first of which is the images themselves.
"""

from collections.abc import Sequence

import numpy as np

from cgsa.committee.opinion import Opinion
from cgsa.evaluation.detections import Detections
from cgsa.evaluation.matching import claimed_columns, overlaps

RESAMPLES = 200
# Between these shares of the committee's top score, a box goes from nothing to a whole object.
# Finer grades would reward a model for sharing the committee's whims, as the source model does.
DOUBTFUL, SURE = 0.1, 0.55


def agreement(found: Sequence[Opinion], reference: Sequence[Opinion]) -> np.ndarray:
    """(R,) in percent. Resamples are the same on every call, so two results compare pairwise."""
    images = len(reference)
    copies = np.random.default_rng(0).multinomial(images, [1 / images] * images, RESAMPLES)
    copies[0] = 1
    top = max(one.top_score for one in reference) or 1.0
    graded = [
        Opinion(boxes, np.interp(probabilities / top, [DOUBTFUL, SURE], [0, 1]))
        for boxes, probabilities in reference
    ]
    objects = copies @ np.stack([one.probabilities.sum(0) for one in graded])  # (R, classes)
    precisions = np.zeros_like(objects)
    for label in np.flatnonzero(objects[0]).tolist():
        guesses, truths = ([_of_class(one, label) for one in side] for side in (found, graded))
        precisions[:, label] = _share(_area(guesses, truths, copies), objects[:, label])
    # A rare class has a say, but a smaller one: the committee is least right about it.
    weights = np.sqrt(objects)
    return 100 * _share((weights * precisions).sum(1), weights.sum(1))


def _of_class(opinion: Opinion, label: int) -> Detections:
    scores = opinion.probabilities[:, label]
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    return Detections(opinion.boxes[order], scores[order], np.zeros_like(order))


def _area(
    found: Sequence[Detections], truths: Sequence[Detections], copies: np.ndarray
) -> np.ndarray:
    """Precision summed over the hits. A hit on part of an object is ignored for the rest."""
    hits = np.concatenate(
        [
            np.append(truth.scores, 0)[claimed_columns(overlaps(one, truth))]
            for one, truth in zip(found, truths, strict=True)
        ]
    )
    order = np.argsort(-np.concatenate([one.scores for one in found]), kind="stable")
    counted = copies.repeat([len(one.scores) for one in found], axis=1)[:, order]
    right, wrong = counted * hits[order], counted * (hits[order] == 0)
    return (right * _share(right.cumsum(1), (right + wrong).cumsum(1))).sum(1)


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.maximum(whole, 1e-12)
