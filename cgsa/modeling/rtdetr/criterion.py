"""RT-DETR's loss, summed over the layers."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from cgsa.distributed import mean_over_ranks
from cgsa.errors import check_choice
from cgsa.geometry import cxcywh_to_xyxy, iou_and_giou
from cgsa.modeling.detector import Predictions
from cgsa.modeling.rtdetr.denoising import PaddedTargets
from cgsa.modeling.rtdetr.matcher import HungarianMatcher, Matches, denoising_matches


@dataclass(frozen=True, kw_only=True)
class Criterion:
    matcher: HungarianMatcher = field(default_factory=HungarianMatcher)
    class_loss: str = "varifocal"
    class_weight: float = 1.0
    l1_weight: float = 5.0
    giou_weight: float = 2.0
    varifocal_alpha: float = 0.75
    focal_alpha: float = 0.25
    gamma: float = 2.0

    def __post_init__(self) -> None:
        check_choice("MODEL.RTDETR.LOSS.CLASS_LOSS", self.class_loss, ["varifocal", "focal"])

    def __call__(
        self, predictions: Predictions, denoised: Predictions, groups: int, targets: PaddedTargets
    ) -> dict[str, Tensor]:
        count = mean_over_ranks(targets.boxes.new_tensor(sum(targets.counts))).clamp(min=1)
        matched = self._summed(predictions, targets, self.matcher(predictions, targets))
        layers, _, copies, _ = denoised.boxes.shape
        known = denoising_matches(layers, groups if copies else 0, targets)
        denoising = sum(self._summed(denoised, targets, known).values()) / groups
        return {name: loss / count for name, loss in (matched | {"loss_dn": denoising}).items()}

    def _summed(
        self, predictions: Predictions, targets: PaddedTargets, matches: Matches
    ) -> dict[str, Tensor]:
        queries = (matches.layer, matches.image, matches.query)
        found, wanted = predictions.boxes[queries], targets.boxes[matches.image, matches.target]
        iou, giou = iou_and_giou(cxcywh_to_xyxy(found), cxcywh_to_xyxy(wanted))
        positives = (*queries, targets.classes[matches.image, matches.target])
        class_loss = self._class_loss(predictions.logits, positives, iou.detach())
        return {
            "loss_class": self.class_weight * class_loss,
            "loss_l1": self.l1_weight * (found - wanted).abs().sum(),
            "loss_giou": self.giou_weight * (1 - giou).sum(),
        }

    def _class_loss(self, logits: Tensor, positives: tuple[Tensor, ...], iou: Tensor) -> Tensor:
        wanted = torch.zeros_like(logits)
        if self.class_loss == "focal":
            wanted[positives] = 1
            return sigmoid_focal_loss(logits, wanted, self.focal_alpha, self.gamma, "sum")
        weight = self.varifocal_alpha * logits.detach().sigmoid() ** self.gamma
        wanted[positives] = weight[positives] = iou
        return F.binary_cross_entropy_with_logits(logits, wanted, weight, reduction="sum")
