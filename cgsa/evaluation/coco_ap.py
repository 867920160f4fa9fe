"""COCO's average precision, through pycocotools' evaluation in Detectron2's C++ port."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.evaluation.fast_eval_api import COCOeval_opt
from pycocotools.coco import COCO

from cgsa.data.records import Dataset
from cgsa.evaluation.detections import Detections
from cgsa.memory import collector_paused


@collector_paused()
def coco_ap(
    dataset: Dataset, found: Sequence[Detections], labels: Sequence[int]
) -> tuple[dict[str, float | None], list[float]]:
    """Summary figures over `labels`, which are sorted and all occur, and the AP50 of each."""
    truths, guesses = [], []
    # Ties in score break by image id, so the ids keep their order while they become integers.
    ids = [record["image_id"] for record in dataset.records]
    order = sorted(range(len(ids)), key=lambda index: (isinstance(ids[index], str), ids[index]))
    for number, index in enumerate(order):
        for one in dataset.records[index]["annotations"]:
            x1, y1, x2, y2 = one["bbox"]
            truths.append(one | {"image_id": number, "bbox": [x1, y1, x2 - x1, y2 - y1]})
        guesses += found[index].as_coco(number, range(len(dataset.class_names)))
    for guess in guesses:
        guess["area"] = guess["bbox"][2] * guess["bbox"][3]

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval_opt(
            _index(truths, len(ids), labels), _index(guesses, len(ids), labels), "bbox"
        )
        evaluation.params.maxDets = [100]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., -1]  # (IoU, recall, class, size)
    summary = {
        "AP": _mean(precision[..., 0]),
        "AP50": _mean(precision[0, ..., 0]),
        "AP75": _mean(precision[5, ..., 0]),
        "APs": _mean(precision[..., 1]),
        "APm": _mean(precision[..., 2]),
        "APl": _mean(precision[..., 3]),
    }
    return summary, (100 * precision[0, ..., 0].mean(0)).tolist()


def _index(annotations: list[dict[str, Any]], images: int, labels: Sequence[int]) -> COCO:
    for number, annotation in enumerate(annotations, 1):
        annotation["id"] = number
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(images)],
        "categories": [{"id": label} for label in labels],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


def _mean(precision: np.ndarray) -> float | None:
    """None where there is no object of that size."""
    defined = precision[precision > -1]
    return 100 * float(defined.mean()) if defined.size else None
