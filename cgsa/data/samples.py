"""Labelled images in the compact form that training reads."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cgsa.data.records import Dataset
from cgsa.errors import UserError, some
from cgsa.names import match_names

logger = logging.getLogger(__name__)


class Sample(NamedTuple):
    file: str
    boxes: np.ndarray  # (N, 4) corners in pixels
    classes: np.ndarray  # (N,) positions in the model's class names, or (N, C) probabilities


def model_class_of_label(dataset: Dataset, class_names: Sequence[str]) -> list[int | None]:
    """For each class of the data, the model's class of that name."""
    if not dataset.class_names:
        raise UserError("the data has no labels: give COCO JSON, a VOC folder or a YOLO data.yaml")
    matches = match_names(dataset.class_names, class_names)
    if all(match is None for match in matches):
        raise UserError(
            f"no class name is shared: the data has {some(dataset.class_names, 20)}; "
            f"the model has {some(class_names, 20)}"
        )
    unmatched = {
        "data": [name for name, at in zip(dataset.class_names, matches, strict=True) if at is None],
        "model": [name for index, name in enumerate(class_names) if index not in matches],
    }
    for side, names in unmatched.items():
        if names:
            logger.warning("Classes that only the %s has: %s", side, some(names, 100))
    return matches


def training_samples(dataset: Dataset, class_names: Sequence[str]) -> list[Sample]:
    """Images without objects stay; crowds and classes that the model lacks go."""
    matches = model_class_of_label(dataset, class_names)
    samples = []
    for record in dataset.records:
        objects = [
            one
            for one in record["annotations"]
            if not one["iscrowd"] and matches[one["category_id"]] is not None
        ]
        boxes = np.array([one["bbox"] for one in objects], np.float32).reshape(-1, 4)
        classes = np.array([matches[one["category_id"]] for one in objects], np.int64)
        samples.append(Sample(record["file_name"], boxes, classes))
    return samples


def spread(files: Sequence[str], count: int) -> list[str]:
    """A fixed random choice, since neighbours in name are often frames of one scene."""
    order = np.random.default_rng(0).permutation(len(files))
    return [files[index] for index in order[:count].tolist()]
