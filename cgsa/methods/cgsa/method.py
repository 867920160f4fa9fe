"""What source-free adaptation is with any teacher: a student, its average, slots and contrast."""

from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode
from torch import Tensor

from cgsa.methods.average import ModelAverage
from cgsa.methods.base import Method, TrainingData, record
from cgsa.methods.cgsa.contrast import SlotContrast
from cgsa.methods.cgsa.thresholds import Threshold
from cgsa.modeling import DetectionModel, SlotAwareDetector
from cgsa.modeling.detector import DetectorOutput
from cgsa.modeling.slots.hierarchy import Slots


class SourceFree(Method):
    role = "teacher"
    student: SlotAwareDetector

    def __init__(
        self,
        *,
        average: ModelAverage,
        scales: Sequence[float],
        threshold: Threshold,
        contrast: SlotContrast | None,
        contrast_weight: float,
        score_floor: float | None,
        norm_images: int,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.average, self.scales, self.threshold = average, scales, threshold
        self.contrast, self.contrast_weight = contrast, contrast_weight
        self.score_floor, self.norm_images = score_floor, norm_images

    @classmethod
    def from_config(cls, cfg: CfgNode, student: Any, data: TrainingData) -> dict[str, Any]:
        node = cfg.ADAPT
        contrast = None
        if node.CONTRAST.ENABLED and student.hsa is not None:
            contrast = SlotContrast(
                classes=len(student.class_names),
                token_width=student.hsa.tokens.width,
                query_width=student.detector.query_width,
                temperature=node.CONTRAST.TEMPERATURE,
                momentum=node.CONTRAST.MOMENTUM,
            )
        return super().from_config(cfg, student, data) | {
            "average": ModelAverage.from_config(cfg, student),
            "scales": cfg.INPUT.TRAIN_SCALES,
            "threshold": Threshold(**{key.lower(): value for key, value in node.THRESHOLD.items()}),
            "contrast": contrast,
            "contrast_weight": node.CONTRAST.WEIGHT,
            "score_floor": node.CONTRAST.SCORE_FLOOR if node.CONTRAST.SCORE_FLOOR >= 0 else None,
            "norm_images": node.NORM_IMAGES,
        }

    @property
    def deployed(self) -> DetectionModel:
        return self.average.model

    def after_step(self, step: int) -> None:
        self.average.update(self.student, step)

    def contrast_losses(
        self, output: DetectorOutput, slots: Slots, threshold: float
    ) -> dict[str, Tensor]:
        if slots.reconstructions:
            masks = slots.reconstructions[-1].masks.detach()
            record({"mask_contraction": float(masks.square().mean(-1).sum(-1).mean())})
        if self.contrast is None:
            return {}
        floor = threshold if self.score_floor is None else self.score_floor
        loss, margin = self.contrast(output, slots.reconstructions[-1], floor)
        if margin.isfinite():
            record({"cosine_margin": float(margin)})
        return {"loss_con": self.contrast_weight * loss}
