"""Training on labels: the source stage, and the oracle."""

from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode, configurable
from torch import Tensor

from cgsa.data.loader import Batch, Stream
from cgsa.data.views import LabelledView
from cgsa.methods.average import ModelAverage
from cgsa.methods.base import Method, TrainingData, draw_scale
from cgsa.modeling import DetectionModel

MAX_PLAIN_SHARE = 0.2  # a run of an epoch or two should still be augmented


class Supervised(Method):
    role = "source"
    reads_train_labels = True

    @configurable
    def __init__(
        self,
        *,
        average: ModelAverage,
        view: LabelledView,
        scales: Sequence[float],
        plain_epochs: float,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.average, self.view, self.scales = average, view, scales
        steps = self.schedule.steps
        plain_steps = min(plain_epochs * self.schedule.steps_per_epoch, MAX_PLAIN_SHARE * steps)
        self.plain_from = steps - int(plain_steps)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, student: DetectionModel, data: TrainingData
    ) -> dict[str, Any]:
        return super().from_config(cfg, student, data) | {
            "average": ModelAverage.from_config(cfg, student),
            "view": LabelledView.from_config(cfg),
            "scales": cfg.INPUT.TRAIN_SCALES,
            "plain_epochs": cfg.INPUT.SOURCE.PLAIN_EPOCHS,
        }

    @property
    def deployed(self) -> DetectionModel:
        return self.average.model

    @property
    def phase_starts(self) -> Sequence[int]:
        return [0, self.plain_from]

    def streams(self, step: int) -> dict[str, Stream]:
        view = self.view if step < self.plain_from else self.view.plain()
        return {"source": Stream(self.data.labelled, view)}

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        scale = draw_scale(self.scales) if step < self.plain_from else 1.0
        return self.student(batch["source"], scale)

    def after_step(self, step: int) -> None:
        self.average.update(self.student, step)
