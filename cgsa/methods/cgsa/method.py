"""One adaptation step (Eq. 10, 11). Without slots it is the plain mean teacher."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor

from cgsa.data.loader import Batch, Stream
from cgsa.data.views import WeakAndStrongViews
from cgsa.distributed import sum_over_ranks
from cgsa.errors import TrainingError
from cgsa.methods.average import ModelAverage
from cgsa.methods.base import Method, TrainingData, draw_scale, record, record_labels
from cgsa.methods.cgsa.contrast import SlotContrast
from cgsa.methods.cgsa.pseudo_labels import PseudoLabels, select_pseudo_labels
from cgsa.methods.cgsa.thresholds import Threshold
from cgsa.methods.norm_statistics import reestimate_norms
from cgsa.modeling import DetectionModel, SlotAwareDetector


class CGSA(Method):
    role = "teacher"
    student: SlotAwareDetector
    empty_steps: Tensor

    @configurable
    def __init__(
        self,
        *,
        average: ModelAverage,
        periodic_copy: ModelAverage | None,
        period: int | None,
        views: WeakAndStrongViews,
        scales: Sequence[float],
        teacher_scale: float,
        threshold: Threshold,
        nms_iou: float,
        contrast: SlotContrast | None,
        contrast_weight: float,
        score_floor: float | None,
        norm_images: int,
        max_empty_steps: int,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.average, self.periodic_copy = average, periodic_copy
        self.period = period or math.ceil(self.schedule.steps_per_epoch)
        self.views, self.scales, self.teacher_scale = views, scales, teacher_scale
        self.threshold, self.nms_iou = threshold, nms_iou
        self.contrast, self.contrast_weight = contrast, contrast_weight
        self.score_floor = score_floor
        self.norm_images, self.max_empty_steps = norm_images, max_empty_steps
        self.register_buffer("empty_steps", torch.tensor(0))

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
        periodic = node.TEACHER == "periodic"
        return super().from_config(cfg, student, data) | {
            "average": ModelAverage.from_config(cfg, student),
            "periodic_copy": ModelAverage(student, momentum=0) if periodic else None,
            "period": node.TEACHER_PERIOD or None,
            "views": WeakAndStrongViews.from_config(cfg),
            "scales": cfg.INPUT.TRAIN_SCALES,
            "teacher_scale": node.TEACHER_SCALE,
            "threshold": Threshold(**{key.lower(): value for key, value in node.THRESHOLD.items()}),
            "nms_iou": node.NMS,
            "contrast": contrast,
            "contrast_weight": node.CONTRAST.WEIGHT,
            "score_floor": node.CONTRAST.SCORE_FLOOR if node.CONTRAST.SCORE_FLOOR >= 0 else None,
            "norm_images": node.NORM_IMAGES,
            "max_empty_steps": node.MAX_EMPTY_STEPS,
        }

    @property
    def deployed(self) -> DetectionModel:
        return self.average.model

    @property
    def teacher(self) -> SlotAwareDetector:
        model = (self.periodic_copy or self.average).model
        assert isinstance(model, SlotAwareDetector)
        return model

    @property
    def images_to_begin_phase(self) -> int:
        return min(self.norm_images, len(self.data.unlabelled))

    def begin_phase(self, step: int) -> None:
        reestimate_norms(self.student, self.data.unlabelled, self.norm_images)
        for model in {self.teacher, self.deployed}:
            model.load_state_dict(self.student.state_dict())

    def streams(self, step: int) -> dict[str, Stream]:
        return {"target": Stream(self.data.unlabelled, self.views)}

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        threshold = self.threshold.at(step, self.schedule)
        labels = self.pseudo_label([entry["image"] for entry in batch["target"]], threshold)
        self._record_labels(labels, threshold)

        strong = [entry["strong"] for entry in batch["target"]]
        images = self.student.prepare(strong, draw_scale(self.scales))
        output, slots = self.student.run(images, labels)
        if slots.reconstructions:
            masks = slots.reconstructions[-1].masks.detach()
            record({"mask_contraction": float(masks.square().mean(-1).sum(-1).mean())})
        if self.contrast is None:
            return output.losses
        floor = threshold if self.score_floor is None else self.score_floor
        loss, margin = self.contrast(output, slots.reconstructions[-1], floor)
        if margin.isfinite():
            record({"cosine_margin": float(margin)})
        return output.losses | {"loss_con": self.contrast_weight * loss}

    @torch.no_grad()
    def pseudo_label(self, weak: Sequence[Tensor], threshold: float) -> list[PseudoLabels]:
        output, _ = self.teacher.run(self.teacher.prepare(weak, self.teacher_scale))
        return select_pseudo_labels(output, threshold, self.nms_iou)

    def after_step(self, step: int) -> None:
        self.average.update(self.student, step)
        if self.periodic_copy is not None and (step + 1) % self.period == 0:
            self.periodic_copy.update(self.student, step)
        self.empty_steps += 1
        if self.empty_steps > self.max_empty_steps:
            raise TrainingError(
                f"the teacher found nothing over {self.threshold.at(step, self.schedule):.2f} for "
                f"{self.max_empty_steps} steps: check that the model suits these images and their "
                "size, or lower ADAPT.THRESHOLD.HIGH and .LOW"
            )

    def _record_labels(self, labels: Sequence[PseudoLabels], threshold: float) -> None:
        scores = torch.cat([one.scores for one in labels])
        self.empty_steps *= sum_over_ranks(scores.new_tensor(len(scores))) == 0
        record_labels(
            torch.cat([one.classes for one in labels]), len(labels), self.student.class_names
        )
        record({"threshold": threshold})
        if len(scores):
            record({"pseudo_label_confidence": float(scores.mean())})
