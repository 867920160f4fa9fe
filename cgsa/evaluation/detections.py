"""Running a model over many images, sharded over the ranks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from detectron2.structures import Instances

from cgsa.data.inference import map_images
from cgsa.modeling import DetectionModel
from cgsa.modeling.base import Inputs, evaluating


class Detections(NamedTuple):
    """Of one image, best first."""

    boxes: np.ndarray  # corners in pixels
    scores: np.ndarray
    classes: np.ndarray

    @classmethod
    def from_instances(cls, instances: Instances) -> "Detections":
        fields = (instances.pred_boxes.tensor, instances.scores, instances.pred_classes)
        # Copies: many small live tensors would pin the heap that the activations came from.
        return cls(*(values.cpu().numpy().copy() for values in fields))

    def where(self, kept: np.ndarray) -> "Detections":
        return Detections(*(values[kept] for values in self))

    def as_coco(self, image_id: int | str, category_ids: Sequence[int]) -> list[dict[str, Any]]:
        boxes = to_xywh(self.boxes)
        return [
            {"image_id": image_id, "category_id": category_ids[label], "bbox": box, "score": score}
            for box, score, label in zip(
                boxes.tolist(), self.scores.tolist(), self.classes.tolist(), strict=True
            )
        ]


def to_xywh(corners: np.ndarray) -> np.ndarray:
    corners = corners.astype(float)
    return np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1)


def detect_files(model: DetectionModel, files: Sequence[str], batch_size: int) -> list[Detections]:
    """Every rank gets all results. An unreadable image is an error: it would change a score."""

    def detect(batch: Inputs) -> list[Detections]:
        return [Detections.from_instances(output["instances"]) for output in model(batch)]

    with evaluating(model):
        return list(map_images(detect, files, batch_size, "Detecting").values())
