"""Which detections become pseudo-labels (UGPL), and which anchor tiles (UGT)."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from cgsa.methods.ssal.uncertainty import Uncertainty


class Selected(NamedTuple):
    """Indices into the detections."""

    labels: Tensor
    anchors: Tensor
    stable: int  # candidates for a label before the variance test
    too_varied: int  # of those, how many it rejects


@dataclass(frozen=True, kw_only=True)
class Selection:
    min_confidence: float = 0.5  # kappa 1
    min_overlaps: float = 5  # kappa 2
    max_variance: float = 0.01  # kappa 0
    iou: float = 0.5
    localisation_test: bool = True
    variance_test: bool = False  # PL†
    extended_tiles: bool = False  # ET†
    anchor_rule: str = "uncertain"

    def __call__(self, found: Uncertainty) -> Selected:
        confident = found.mean >= self.min_confidence
        consistent = found.overlaps >= self.min_overlaps
        stable = confident & consistent if self.localisation_test else confident
        labels = stable & (found.variance < self.max_variance) if self.variance_test else stable
        kept_labels = self._without_duplicates(found, labels)
        counts = int(stable.sum()), int((stable & ~labels).sum())
        if self.anchor_rule == "certain":
            return Selected(kept_labels, kept_labels, *counts)
        if self.anchor_rule == "unlabelled":
            anchors = ~labels
        elif self.extended_tiles or not self.localisation_test:
            anchors = ~confident
        else:
            anchors = ~confident & ~consistent
        kept = self._without_duplicates(found, anchors)
        on_label = box_iou(found.boxes[kept], found.boxes[kept_labels]) > self.iou
        on_label &= found.classes[kept, None] == found.classes[kept_labels]
        return Selected(kept_labels, kept[~on_label.any(1)], *counts)

    def _without_duplicates(self, found: Uncertainty, chosen: Tensor) -> Tensor:
        """One object shows up in up to every pass."""
        index = torch.where(chosen)[0]
        return index[
            batched_nms(found.boxes[index], found.mean[index], found.classes[index], self.iou)
        ]
