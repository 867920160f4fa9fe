"""Pascal VOC's average precision at IoU 0.5."""

from collections.abc import Sequence

import numpy as np
from detectron2.evaluation.pascal_voc_evaluation import voc_ap as area_under_curve

from cgsa.data.records import Dataset
from cgsa.evaluation.detections import Detections
from cgsa.evaluation.matching import Truth, overlaps


def voc_ap(
    dataset: Dataset, found: Sequence[Detections], labels: Sequence[int], *, eleven_point: bool
) -> list[float]:
    truths = [Truth.from_record(record) for record in dataset.records]
    outcomes = np.concatenate([_judge(*pair) for pair in zip(found, truths, strict=True)])
    scores = np.concatenate([one.scores for one in found])
    classes = np.concatenate([one.classes for one in found])
    wanted = np.concatenate([truth.classes[~(truth.crowd | truth.difficult)] for truth in truths])
    order = np.argsort(-scores, kind="stable")
    results = []
    for label in labels:
        judged = outcomes[order][classes[order] == label]
        hits = np.cumsum(judged[judged != 0] > 0)
        recall = hits / max((wanted == label).sum(), 1)
        precision = hits / np.arange(1, len(hits) + 1)
        results.append(100 * float(area_under_curve(recall, precision, eleven_point)))
    return results


def _judge(found: Detections, truth: Truth) -> np.ndarray:
    """1 for a hit, -1 for a false alarm, 0 for neither. A detection only tries its best box."""
    outcomes = np.full(len(found.scores), -1)
    if not len(truth.classes):
        return outcomes
    iou = overlaps(found, truth)
    best = iou.argmax(1)
    close = np.flatnonzero(iou.max(1) > 0.5)
    _, first_claims = np.unique(best[close], return_index=True)
    outcomes[close[first_claims]] = 1
    outcomes[close[(truth.crowd | truth.difficult)[best[close]]]] = 0
    return outcomes
