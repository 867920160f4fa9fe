"""Asking models what they see in images, at several sizes and in the mirror."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from cgsa.committee.opinion import Opinion, merge
from cgsa.data.inference import map_images
from cgsa.errors import UserError, some
from cgsa.evaluation.detections import Detections
from cgsa.modeling import DetectionModel
from cgsa.modeling.base import Inputs, evaluating

BATCH = 4


@dataclass(frozen=True)
class Member:
    """One way of looking."""

    model: DetectionModel
    scale: float = 1.0
    mirrored: bool = False
    raw: bool = True  # with duplicates, which show a model's doubt

    def __call__(self, batch: Inputs) -> list[Opinion]:
        images = [entry["image"].flip(-1) if self.mirrored else entry["image"] for entry in batch]
        model = copy.copy(self.model)  # shares the weights
        if self.raw:
            model.duplicate_iou = 1.0
        with evaluating(model):
            outputs = model([{"image": image} for image in images], self.scale)
        opinions = []
        for image, output in zip(images, outputs, strict=True):
            found = Detections.from_instances(output["instances"])
            opinion = Opinion.from_detections(found, len(self.model.class_names))
            opinions.append(opinion.mirrored(image.shape[-1]) if self.mirrored else opinion)
        return opinions


def committee(models: Sequence[DetectionModel], scales: Sequence[float]) -> list[Member]:
    """Each model at each scale, with every other scale mirrored, from the first."""
    views = list(zip(scales, cycle([True, False])))
    return [Member(model, *view) for model in models for view in views]


def look(model: DetectionModel, files: Sequence[str], raw: bool = True) -> dict[int, Opinion]:
    """One model's plain detections in each readable file, by its index."""
    return map_images(Member(model, raw=raw), files, BATCH, "Looking", skip_unreadable=True)


def poll(members: Sequence[Member], files: Sequence[str]) -> dict[int, Opinion]:
    """The members' merged opinion on each readable file, by its index."""

    def ask(batch: Inputs) -> Iterator[tuple[Opinion, list[float]]]:
        for opinions in zip(*(member(batch) for member in members), strict=True):
            merged = merge(opinions)
            yield merged, [one.top_score for one in (merged, *opinions)]

    answers = map_images(ask, files, BATCH, "Labelling", skip_unreadable=True)
    if not answers:
        raise UserError(f"cannot read {some(files)}")
    # Members that the new domain blinds would make the result timid: as bold as the boldest, then.
    together, *apart = np.mean([tops for _, tops in answers.values()], 0).tolist()
    boost = max(apart) / together if together else 1.0
    return {
        index: Opinion(one.boxes, (boost * one.probabilities).clip(max=1))
        for index, (one, _) in answers.items()
    }
