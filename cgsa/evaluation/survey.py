"""What a model finds in a sample of images, for reports and figures."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from cgsa.data.inference import image_batches
from cgsa.evaluation.detections import Detections
from cgsa.modeling import DetectionModel, SlotAwareDetector
from cgsa.modeling.base import evaluating, to_instances
from cgsa.precision import autocast

MIN_IMAGES = 4


@dataclass
class Survey:
    """Only detections over a threshold count."""

    class_names: Sequence[str]
    files: list[str] = field(default_factory=list)
    found: list[Detections] = field(default_factory=list)
    queries: list[np.ndarray] = field(default_factory=list)  # of query-based models
    query_classes: list[np.ndarray] = field(default_factory=list)

    @property
    def counts(self) -> np.ndarray:
        classes = np.concatenate([one.classes for one in self.found])
        return np.bincount(classes, minlength=len(self.class_names))

    @property
    def confidence(self) -> float:
        scores = np.concatenate([one.scores for one in self.found])
        return float(scores.mean()) if len(scores) else 0.0


def survey(
    model: DetectionModel, files: Sequence[str], threshold: float, max_seconds: float = np.inf
) -> Survey:
    result, started = Survey(model.class_names), time.perf_counter()
    with evaluating(model):
        for (entry,) in image_batches(files, 1, skip_unreadable=True):
            result.files.append(entry["file_name"])
            _add_image(result, model, entry["image"], threshold)
            if len(result.files) >= MIN_IMAGES and time.perf_counter() - started > max_seconds:
                break
    return result


def _add_image(result: Survey, model: DetectionModel, image: Tensor, threshold: float) -> None:
    prepared = torch.stack(model.prepare([image]))
    with autocast(model.precision, model.device):
        if isinstance(model, SlotAwareDetector):
            output, _ = model.run(prepared)
            (raw,) = model.best_detections(output).unbind()
            scores, classes = output.probabilities[0].max(-1)
            result.queries.append(output.queries[0, scores > threshold].float().cpu().numpy())
            result.query_classes.append(classes[scores > threshold].cpu().numpy())
        else:
            (raw,) = model.detect(prepared)
    found = Detections.from_instances(to_instances(raw, (image.shape[1], image.shape[2])))
    result.found.append(found.where(found.scores > threshold))
