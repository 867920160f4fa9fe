"""What every meta-architecture here has in common."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from cgsa.geometry import ResizeRule
from cgsa.names import kept_rows
from cgsa.precision import autocast

Inputs = Sequence[dict[str, Any]]  # Detectron2's model input format


class Found(NamedTuple):
    """Detections, best first."""

    boxes: Tensor  # corners as shares of the image
    scores: Tensor
    classes: Tensor

    def unbind(self) -> list["Found"]:
        """A batch's detections, image by image."""
        return [Found(*one) for one in zip(*self, strict=True)]


class DetectionModel(nn.Module, ABC):
    """Owns its class names, resize rule and precision. Images come in at any size, as RGB."""

    head_rows: Tensor  # the row of the class head behind each of `class_names`
    duplicate_iou = 1.0  # for query-based detectors, which have no NMS of their own

    def __init__(
        self,
        *,
        head_names: Sequence[str],
        keep_classes: Sequence[str] = (),
        resize: ResizeRule,
        precision: str = "auto",
        max_detections: int = 300,
        min_score: float = 0.0,
    ) -> None:
        super().__init__()
        kept = kept_rows(head_names, keep_classes)
        self.register_buffer("head_rows", torch.tensor(kept), persistent=False)
        self.class_names = [head_names[row] for row in kept]
        self.resize = resize
        self.precision = precision
        self.max_detections = max_detections
        self.min_score = min_score

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "head_names": cfg.MODEL.CLASS_NAMES,
            "keep_classes": cfg.MODEL.KEEP_CLASSES,
            "resize": ResizeRule.from_config(cfg),
            "precision": cfg.MODEL.PRECISION,
            "max_detections": cfg.TEST.DETECTIONS_PER_IMAGE,
            "min_score": cfg.TEST.MIN_SCORE,
        }

    @property
    def device(self) -> torch.device:
        return self.head_rows.device

    @property
    @abstractmethod
    def pretrained_backbone(self) -> nn.Module:
        """The part that trains at the backbone's rate."""

    @abstractmethod
    def losses(self, images: Sequence[Tensor], objects: Sequence[Instances]) -> dict[str, Tensor]:
        """Weighted losses of prepared images. Boxes are in pixels of their `image_size`."""

    @abstractmethod
    def detect(self, images: Tensor) -> Sequence[Found]:
        """What each of a batch of prepared images holds."""

    def prepare(self, images: Sequence[Tensor], scale: float = 1.0) -> list[Tensor]:
        """(3, H, W) images in 0..255 to the model's size and device, in 0..1."""
        moved = (image.to(self.device, non_blocking=True) for image in images)
        return [self.resize(image.float(), scale) / 255 for image in moved]

    def forward(
        self, batched_inputs: Inputs, scale: float = 1.0
    ) -> dict[str, Tensor] | list[dict[str, Instances]]:
        images = self.prepare([entry["image"] for entry in batched_inputs], scale)
        if self.training:
            objects = [entry["instances"].to(self.device) for entry in batched_inputs]
            return self.losses(images, objects)
        results = {}
        for group in same_size_groups(images):
            with autocast(self.precision, self.device):
                found = self.detect(torch.stack([images[index] for index in group]))
            for index, detections in zip(group, found, strict=True):
                instances = to_instances(detections, _output_size(batched_inputs[index]))
                results[index] = instances[instances.scores >= self.min_score]
        return [{"instances": results[index]} for index in range(len(images))]


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    was_training = model.training
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        model.train(was_training)


def same_size_groups(images: Sequence[Tensor]) -> list[list[int]]:
    """Padding would make an image's result depend on its neighbours, so sizes run apart."""
    groups = defaultdict(list)
    for index, image in enumerate(images):
        groups[image.shape].append(index)
    return list(groups.values())


def to_instances(found: Found, size: tuple[int, int]) -> Instances:
    height, width = size
    boxes = Boxes(found.boxes.clamp(0, 1) * found.boxes.new_tensor([width, height] * 2))
    return Instances(size, pred_boxes=boxes, scores=found.scores, pred_classes=found.classes)


def _output_size(entry: dict[str, Any]) -> tuple[int, int]:
    height, width = entry["image"].shape[-2:]
    return entry.get("height", height), entry.get("width", width)
