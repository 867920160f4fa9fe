"""What the trainer needs from a way of learning."""

import math
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from detectron2.config import CfgNode
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from cgsa.data.loader import Batch, Stream
from cgsa.data.samples import Sample
from cgsa.modeling import DetectionModel, SlotAwareDetector


@dataclass(frozen=True)
class TrainingData:
    """Target images are bare paths, so no method can read a label of theirs."""

    labelled: Sequence[Sample] = field(default_factory=list)
    unlabelled: Sequence[str] = field(default_factory=list)
    held_out: Sequence[str] = field(default_factory=list)  # target images that only judge

    @property
    def epoch_size(self) -> int:
        return len(self.unlabelled or self.labelled)

    def images_in(self, epochs: float) -> int:
        """How many different target images that many epochs show."""
        return math.ceil(len(self.unlabelled) * min(epochs, 1))

    @property
    def fingerprint(self) -> int:
        """Of the file names alone, so that the data may move."""
        files = [*(sample.file for sample in self.labelled), *self.unlabelled]
        return zlib.crc32(os.fsencode("\n".join(map(os.path.basename, files))))


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    steps_per_epoch: float
    warmup_steps: int = 0
    warmup_factor: float | None = None  # held throughout the warm-up; None: a linear rise
    final_rate_factor: float = 1.0

    @classmethod
    def from_config(cls, cfg: CfgNode, data: TrainingData) -> "Schedule":
        solver = cfg.SOLVER
        return cls(
            steps=solver.MAX_ITER,
            steps_per_epoch=data.epoch_size / solver.IMS_PER_BATCH,
            warmup_steps=solver.WARMUP_ITERS,
            warmup_factor=solver.WARMUP_FACTOR if solver.WARMUP_METHOD == "constant" else None,
            final_rate_factor=solver.FINAL_LR_FACTOR,
        )

    def rate_factor(self, step: int) -> float:
        if step < self.warmup_steps:
            return self.warmup_factor or (step + 1) / self.warmup_steps
        progress = (step - self.warmup_steps) / max(self.steps - self.warmup_steps, 1)
        return along_cosine(1, self.final_rate_factor, progress)


class Method(nn.Module, ABC):
    """Turns batches into losses. Its `state_dict` holds all that it needs in order to resume."""

    role: str  # what results call the model that it delivers
    reads_train_labels: ClassVar[bool] = False
    restarts_optimizer_each_phase: ClassVar[bool] = False

    def __init__(self, *, student: DetectionModel, data: TrainingData, schedule: Schedule) -> None:
        super().__init__()
        self.student = student
        self.data = data
        self.schedule = schedule
        if isinstance(student, SlotAwareDetector):
            student.duplicate_share.zero_()  # only learning from soft labels earns one

    @classmethod
    def from_config(
        cls, cfg: CfgNode, student: DetectionModel, data: TrainingData
    ) -> dict[str, Any]:
        return {"student": student, "data": data, "schedule": Schedule.from_config(cfg, data)}

    @property
    def deployed(self) -> DetectionModel:
        return self.student

    @property
    def phase_starts(self) -> Sequence[int]:
        """The steps at which `begin_phase` runs and the streams are asked for again."""
        return [0]

    def images_to_begin_phase(self, steps: int) -> int:
        """How many `begin_phase` reads in a run of this length, for the sake of a time budget."""
        return 0

    def begin_phase(self, step: int) -> None:
        """Work that is done once. A resumed run does not repeat it."""

    @abstractmethod
    def streams(self, step: int) -> dict[str, Stream]: ...

    @abstractmethod
    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Weighted losses, under the same keys on every rank."""

    def after_step(self, step: int) -> None:
        """Called once the optimiser has stepped, and not after a skipped step."""

    def images_to_finish(self, steps: int) -> int:
        """How many `finish` passes over in a run of this length, for the sake of a time budget."""
        return 0

    def finish(self, model: DetectionModel) -> None:
        """A last change to `deployed`, or to the copy of it that was chosen as the result."""

    def rate_factor(self, step: int) -> float:
        return self.schedule.rate_factor(step)


def along_cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def draw_scale(scales: Sequence[float]) -> float:
    return scales[int(torch.randint(len(scales), ()))]


def record(values: dict[str, float]) -> None:
    """Put diagnostics into the run's metrics."""
    get_event_storage().put_scalars(**values)


def record_labels(
    classes: Tensor, images: int, class_names: Sequence[str], weights: Tensor | None = None
) -> None:
    per_image = (classes.bincount(weights, minlength=len(class_names)) / images).tolist()
    storage = get_event_storage()
    latest = storage.latest()
    for name, count in zip(class_names, per_image, strict=True):
        # A running mean, since the writers' median would show every rare class as absent.
        key = f"pseudo_labels/{name}"
        before = latest[key][0] if key in latest else count
        storage.put_scalar(key, 0.9 * before + 0.1 * count, smoothing_hint=False)
    record({"pseudo_labels": sum(per_image)})
