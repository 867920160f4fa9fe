"""SSAL's rounds, and the losses of one step."""

import bisect
import logging
import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor

from cgsa.data.loader import Batch, Stream
from cgsa.data.samples import Sample
from cgsa.data.views import LabelledView
from cgsa.methods.base import Method, TrainingData, draw_scale, record_labels
from cgsa.methods.norm_statistics import reestimate_norms
from cgsa.methods.ssal.discriminator import Discriminators
from cgsa.methods.ssal.mining import Mined, Miner, as_samples
from cgsa.methods.ssal.tiles import TileView
from cgsa.modeling import DetectionModel
from cgsa.modeling.base import Inputs
from cgsa.modeling.fcos.model import DropoutFCOS

logger = logging.getLogger(__name__)


class SSAL(Method):
    role = "adapted"
    restarts_optimizer_each_phase = True
    student: DropoutFCOS

    @configurable
    def __init__(
        self,
        *,
        round_lengths: Sequence[float],
        round_rates: Sequence[float],
        full_rate_steps: int,
        miner: Miner,
        view: LabelledView,
        scales: Sequence[float],
        pseudo_labels: bool,
        discriminators: Discriminators | None,
        adversarial_weight: float,
        source_tiles: TileView,
        target_tiles: TileView,
        whole_image_share: float,
        norm_images: int,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.round_lengths = round_lengths
        self.round_starts = self._round_edges(self.schedule.steps)[:-1]
        share = min(self.schedule.steps / max(full_rate_steps, 1), 1)
        self.round_rates = [share * rate for rate in round_rates]
        self.miner, self.pseudo_labels = miner, pseudo_labels
        self.view, self.scales = view, scales
        self.discriminators, self.adversarial_weight = discriminators, adversarial_weight
        self.source_tiles, self.target_tiles = source_tiles, target_tiles
        self.whole_image_share, self.norm_images = whole_image_share, norm_images
        self.mined: dict[int, Mined] = {}  # by round; earlier rounds stay for analysis

    @classmethod
    def from_config(
        cls, cfg: CfgNode, student: DetectionModel, data: TrainingData
    ) -> dict[str, Any]:
        node = cfg.SSAL
        discriminators = Discriminators(
            width=cfg.MODEL.FCOS.WIDTH, depth=node.DISCRIMINATOR_CONVS, reversal=node.REVERSAL
        )

        return super().from_config(cfg, student, data) | {
            "round_lengths": node.ROUNDS,
            "round_rates": node.ROUND_LR_FACTORS,
            "full_rate_steps": node.FULL_RATE_STEPS,
            "miner": Miner.from_config(cfg),
            "view": LabelledView.from_config(cfg),
            "scales": cfg.INPUT.TRAIN_SCALES,
            "pseudo_labels": node.PSEUDO_LABELS,
            "discriminators": discriminators if node.ALIGNMENT else None,
            "adversarial_weight": node.ADVERSARIAL_WEIGHT,
            "source_tiles": TileView.from_config(cfg, "around"),
            "target_tiles": TileView.from_config(cfg, "centred"),
            "whole_image_share": node.WHOLE_IMAGE_SHARE,
            "norm_images": cfg.ADAPT.NORM_IMAGES,
        }

    @property
    def phase_starts(self) -> Sequence[int]:
        return self.round_starts

    def images_to_begin_phase(self, steps: int) -> int:
        return math.ceil(np.mean(self._images_per_round(steps)))

    def round_at(self, step: int) -> int:
        return bisect.bisect(self.round_starts, step) - 1

    def rate_factor(self, step: int) -> float:
        return self.round_rates[self.round_at(step)] * self.schedule.rate_factor(step)

    def begin_phase(self, step: int) -> None:
        number = self.round_at(step)
        reestimate_norms(self.student, self.data.unlabelled, self.norm_images)
        mined = self.miner.mine(self.student, self.data.unlabelled, self._images_of(number))
        self.mined[number] = mined
        stable, too_varied = mined["variance"].sum(0).tolist()
        figures = {
            "round/pseudo_labels": len(mined["labels"]),
            "round/tiles": len(mined["anchors"]),
            "round/rejected_by_variance": too_varied / max(stable, 1),
        }
        get_event_storage().put_scalars(**figures, smoothing_hint=False)
        message = "Round %d: %d pseudo-labels, %d tile anchors; variance rejects a share of %.3f"
        logger.info(message, number, *figures.values())

    def streams(self, step: int) -> dict[str, Stream]:
        labels, anchors = (self._samples(self.round_at(step), key) for key in ("labels", "anchors"))
        streams = {"source": Stream(self.data.labelled, self.view)}
        if self._learns_labels(step) or (self.discriminators and self.whole_image_share > 0):
            streams["target"] = Stream(labels, self.view)
        if self.discriminators and self.whole_image_share < 1:
            streams["source_tiles"] = Stream(self.data.labelled, self.source_tiles)
            streams["target_tiles"] = Stream(anchors, self.target_tiles)
        return streams

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        source, losses = self._detection_losses(batch["source"], positives_only=False)
        target = None
        if self._learns_labels(step):
            target, parts = self._detection_losses(batch["target"], positives_only=True)
            losses["loss_pseudo"] = torch.stack(list(parts.values())).sum()
            self._record_labels(batch["target"])
        if self.discriminators is not None:
            # One draw for all ranks, whose synchronised norms must see as many passes.
            if comm.all_gather(float(torch.rand(())))[0] < self.whole_image_share:
                target = target or self._features(batch["target"])
            else:
                source, target = (
                    self._features(batch[f"{domain}_tiles"]) for domain in ("source", "target")
                )
            losses["loss_adversarial"] = self.adversarial_weight * self.discriminators(
                source, target
            )
        return losses

    def after_step(self, step: int) -> None:
        # Live norms have been averaging over both domains and their tiles.
        if step == self.schedule.steps - 1:
            reestimate_norms(self.student, self.data.unlabelled, self.norm_images)

    def _round_edges(self, steps: int) -> list[int]:
        total = sum(self.round_lengths)
        return [round(steps * edge / total) for edge in accumulate(self.round_lengths, initial=0)]

    def _images_per_round(self, steps: int) -> list[int]:
        """A round that is shorter than an epoch mines only as many images as it will see."""
        epochs = np.diff(self._round_edges(steps)) / self.schedule.steps_per_epoch
        return [self.data.images_in(share) for share in epochs]

    def _images_of(self, number: int) -> list[int]:
        order = np.random.default_rng(number).permutation(len(self.data.unlabelled))
        return sorted(order[: self._images_per_round(self.schedule.steps)[number]].tolist())

    def _samples(self, number: int, key: str) -> list[Sample]:
        samples = as_samples(self.mined[number][key], self.data.unlabelled)
        return [samples[index] for index in self._images_of(number)]

    def _learns_labels(self, step: int) -> bool:
        return self.pseudo_labels and self.round_at(step) > 0

    def _prepare(self, entries: Inputs) -> list[Tensor]:
        return self.student.prepare([entry["image"] for entry in entries], draw_scale(self.scales))

    def _features(self, entries: Inputs) -> list[Tensor]:
        return self.student.features(self._prepare(entries))

    def _detection_losses(
        self, entries: Inputs, *, positives_only: bool
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        images = self._prepare(entries)
        objects = [entry["instances"].to(self.student.device) for entry in entries]
        features = self.student.features(images)
        return features, self.student.losses_from(
            features, images, objects, positives_only=positives_only
        )

    def _record_labels(self, entries: Inputs) -> None:
        classes = torch.cat([entry["instances"].gt_classes for entry in entries])
        record_labels(classes, len(entries), self.student.class_names)

    def get_extra_state(self) -> dict[int, Mined]:
        return self.mined

    def set_extra_state(self, state: dict[int, Mined]) -> None:
        self.mined = state
