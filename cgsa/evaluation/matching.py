"""Comparing an image's detections with its labels, or with other detections."""

from typing import NamedTuple

import numpy as np
from pycocotools.mask import iou as iou_of_xywh

from cgsa.data.records import Record
from cgsa.evaluation.detections import Detections, to_xywh


class Truth(NamedTuple):
    boxes: np.ndarray
    classes: np.ndarray
    crowd: np.ndarray
    difficult: np.ndarray

    @classmethod
    def from_record(cls, record: Record) -> "Truth":
        def column(key: str, dtype: type) -> np.ndarray:
            return np.array([one[key] for one in record["annotations"]], dtype)

        return cls(
            column("bbox", float).reshape(-1, 4),
            column("category_id", int),
            column("iscrowd", bool),
            column("difficult", bool),
        )


def overlaps(found: Detections, other: Truth | Detections) -> np.ndarray:
    """IoU of every pair, and 0 across classes. Against a crowd, the share of a box inside it."""
    same_class = found.classes[:, None] == other.classes
    if not same_class.size:
        return np.zeros(same_class.shape)
    crowd = other.crowd if isinstance(other, Truth) else np.zeros(len(other.classes), bool)
    return iou_of_xywh(to_xywh(found.boxes), to_xywh(other.boxes), crowd.tolist()) * same_class


def claimed_columns(iou: np.ndarray, least: float = 0.5) -> np.ndarray:
    """For each row in turn, the best column that no earlier row took, or -1."""
    iou, claimed = iou.copy(), np.full(len(iou), -1)
    for row in np.flatnonzero((iou >= least).any(1)):
        column = iou[row].argmax()
        if iou[row, column] >= least:
            claimed[row], iou[:, column] = column, 0
    return claimed
