"""Not in the paper: a committee labels the images ahead, and the student learns its soft labels."""

import logging
from collections.abc import Sequence
from itertools import islice
from typing import Any, cast

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor

from cgsa.committee.opinion import NEGLIGIBLE, Opinion, pack, unpack
from cgsa.committee.polling import committee, poll
from cgsa.data.loader import Batch, Stream
from cgsa.data.samples import Sample, spread
from cgsa.data.views import StudentView
from cgsa.distributed import touch_all_parameters
from cgsa.errors import UserError
from cgsa.methods.base import TrainingData, draw_scale, record_labels
from cgsa.methods.cgsa.distillation import SoftLabels, distillation_losses
from cgsa.methods.cgsa.focus import fit_zoom
from cgsa.methods.cgsa.method import SourceFree
from cgsa.methods.cgsa.rare_classes import class_weights, repeat_rare
from cgsa.methods.cgsa.refit import refit
from cgsa.methods.norm_statistics import hold_norms, renews_norms, with_renewed_norms
from cgsa.modeling import DetectionModel, SlotAwareDetector
from cgsa.modeling.detector import Targets
from cgsa.modeling.layers import switch_off_dropout
from cgsa.modeling.lens import Lens

logger = logging.getLogger(__name__)

LEAST_VISITS = 3  # a label costs more than a step on it, so short runs label only some images
CALIBRATION_STEPS = 100  # until then, duplicates repeat an object's score more than they split it
LEAST_REFIT_IMAGES = 200  # on fewer, a refit has brought nothing or lost a little
CLASS_LOSS_WEIGHT = 3.0  # a score near its label pulls ever less, while a box pulls as hard as ever


class CommitteeTeacher(SourceFree):
    class_weights: Tensor

    @configurable
    def __init__(
        self,
        *,
        committee_scales: Sequence[float],
        view: StudentView,
        keep_norms: bool,
        max_repeats: int,
        refit_images: int,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.committee_scales, self.view = committee_scales, view
        self.keep_norms, self.max_repeats = keep_norms, max_repeats
        self.refit_images = refit_images if keep_norms else 0
        ones = torch.ones(len(self.student.class_names), device=self.student.device)
        self.register_buffer("class_weights", ones, persistent=False)
        switch_off_dropout(self.student)  # costly on a CPU, and the views are noise enough
        self.labels: dict[int, Opinion] = {}  # by index in `files`

    @classmethod
    def from_config(cls, cfg: CfgNode, student: Any, data: TrainingData) -> dict[str, Any]:
        return super().from_config(cfg, student, data) | {
            "committee_scales": cfg.ADAPT.COMMITTEE_SCALES,
            "view": StudentView.from_config(cfg),
            "keep_norms": cfg.ADAPT.KEEP_NORMS,
            "max_repeats": cfg.ADAPT.MAX_REPEATS,
            "refit_images": cfg.ADAPT.REFIT_IMAGES,
        }

    @property
    def files(self) -> list[str]:
        return spread(self.data.unlabelled, self.images_to_begin_phase(self.schedule.steps))

    def images_to_begin_phase(self, steps: int) -> int:
        epochs = steps / self.schedule.steps_per_epoch
        return self.data.images_in(epochs / LEAST_VISITS)

    def begin_phase(self, step: int) -> None:
        models = [self.deployed]
        if renews_norms(self.student, self.norm_images):
            models.append(with_renewed_norms(self.student, self.data.unlabelled, self.norm_images))
        self.labels = poll(committee(models, self.committee_scales), self.files)
        if len(models) > 1 and not self.keep_norms:
            for model in (self.student, self.deployed):
                model.load_state_dict(models[-1].state_dict())
        if self.student.lens is not None:
            self._aim_lens()

    def _aim_lens(self) -> None:
        zoom = fit_zoom(self._samples(), self.student.resize)
        for model in (self.student, self.deployed):
            cast(Lens, model.lens).focus(zoom)
        logger.info("The lens zooms by %.2f to %.2f", zoom.min(), zoom.max())

    def _samples(self) -> list[Sample]:
        files, floor = self.files, max(self.threshold.low, NEGLIGIBLE)
        samples = [Sample(files[index], *one.over(floor)) for index, one in self.labels.items()]
        if not any(len(sample.boxes) for sample in samples):
            raise UserError(
                f"the model finds nothing over {floor:.2f} in {len(samples)} images: check that it "
                "suits these images and their size, or lower ADAPT.THRESHOLD.HIGH and .LOW"
            )
        return samples

    def streams(self, step: int) -> dict[str, Stream]:
        samples = self._samples()
        if self.keep_norms:  # under a mild shift the boxes are good, and scores are what is left
            weights = CLASS_LOSS_WEIGHT * class_weights(self.labels.values())
            self.class_weights.copy_(torch.from_numpy(weights))
        return {"target": Stream(repeat_rare(samples, self.max_repeats), self.view)}

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        entries, threshold = batch["target"], self.threshold.at(step, self.schedule)
        labels = [self._soft_labels(entry, threshold) for entry in entries]
        scores, classes = torch.cat([one.probabilities for one in labels]).max(-1)
        record_labels(classes, len(labels), self.student.class_names, scores)

        images = self.student.prepare(
            [entry["image"] for entry in entries], draw_scale(self.scales)
        )
        if self.keep_norms:
            hold_norms(self.student)
        output, slots = self.student.run(images, reconstruct=True)
        losses = output.losses | distillation_losses(output.heads, labels, self.class_weights)
        losses["loss_class"] = losses["loss_class"] + touch_all_parameters(self.student)
        losses |= output.refiner_losses(
            [one.boxes for one in labels], [one.probabilities.amax(1) for one in labels]
        )
        return losses | self.contrast_losses(output, slots, threshold)

    def after_step(self, step: int) -> None:
        if self.keep_norms:  # under a large shift, adding duplicates up has brought nothing
            self.student.duplicate_share.fill_(min(step / CALIBRATION_STEPS, 1))
        super().after_step(step)

    def images_to_finish(self, steps: int) -> int:
        labelled = self.images_to_begin_phase(steps)
        if labelled < LEAST_REFIT_IMAGES or self.student.detector.class_head is None:
            return 0
        return min(labelled, self.refit_images)

    def finish(self, model: DetectionModel) -> None:
        if count := self.images_to_finish(self.schedule.steps):
            files, first = self.files, islice(self.labels.items(), count)
            refit(cast(SlotAwareDetector, model), {files[at]: one for at, one in first})

    def _soft_labels(self, entry: dict[str, Any], threshold: float) -> SoftLabels:
        targets = Targets.from_instances(entry["instances"].to(self.student.device))
        kept = targets.classes.amax(1) > threshold
        return SoftLabels(targets.boxes[kept], targets.classes[kept])

    def get_extra_state(self) -> object:
        return pack(self.labels)

    def set_extra_state(self, state: Any) -> None:
        self.labels = unpack(state)
