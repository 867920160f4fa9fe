"""The paper's adaptation step (Eq. 10, 11). Without slots it is the plain mean teacher."""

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
from cgsa.methods.base import TrainingData, draw_scale, record, record_labels
from cgsa.methods.cgsa.method import SourceFree
from cgsa.methods.cgsa.pseudo_labels import PseudoLabels, select_pseudo_labels
from cgsa.methods.norm_statistics import reestimate_norms
from cgsa.modeling import SlotAwareDetector


class MeanTeacher(SourceFree):
    empty_steps: Tensor

    @configurable
    def __init__(
        self,
        *,
        periodic_copy: ModelAverage | None,
        period: int | None,
        views: WeakAndStrongViews,
        teacher_scale: float,
        nms_iou: float,
        max_empty_steps: int,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.periodic_copy = periodic_copy
        self.period = period or math.ceil(self.schedule.steps_per_epoch)
        self.views, self.teacher_scale, self.nms_iou = views, teacher_scale, nms_iou
        self.max_empty_steps = max_empty_steps
        self.register_buffer("empty_steps", torch.tensor(0))

    @classmethod
    def from_config(cls, cfg: CfgNode, student: Any, data: TrainingData) -> dict[str, Any]:
        node = cfg.ADAPT
        periodic = node.TEACHER == "periodic"
        return super().from_config(cfg, student, data) | {
            "periodic_copy": ModelAverage(student, momentum=0) if periodic else None,
            "period": node.TEACHER_PERIOD or None,
            "views": WeakAndStrongViews.from_config(cfg),
            "teacher_scale": node.TEACHER_SCALE,
            "nms_iou": node.NMS,
            "max_empty_steps": node.MAX_EMPTY_STEPS,
        }

    @property
    def teacher(self) -> SlotAwareDetector:
        model = (self.periodic_copy or self.average).model
        assert isinstance(model, SlotAwareDetector)
        return model

    def images_to_begin_phase(self, steps: int) -> int:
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
        return output.losses | self.contrast_losses(output, slots, threshold)

    @torch.no_grad()
    def pseudo_label(self, weak: Sequence[Tensor], threshold: float) -> list[PseudoLabels]:
        output, _ = self.teacher.run(self.teacher.prepare(weak, self.teacher_scale))
        return select_pseudo_labels(output, threshold, self.nms_iou)

    def after_step(self, step: int) -> None:
        super().after_step(step)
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
