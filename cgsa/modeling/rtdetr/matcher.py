"""One-to-one assignment of queries to targets, for all layers in one pass.

L layers, B images, Q queries, T targets in the fullest image.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from cgsa.geometry import cxcywh_to_xyxy, iou_and_giou
from cgsa.modeling.detector import Predictions
from cgsa.modeling.rtdetr.denoising import PaddedTargets


class Matches(NamedTuple):
    """Parallel index vectors, one entry for each matched pair."""

    layer: Tensor
    image: Tensor
    query: Tensor
    target: Tensor


@dataclass(frozen=True, kw_only=True)
class HungarianMatcher:
    class_cost: float = 2.0
    l1_cost: float = 5.0
    giou_cost: float = 2.0
    alpha: float = 0.25
    gamma: float = 2.0

    @torch.no_grad()
    def __call__(self, predictions: Predictions, targets: PaddedTargets) -> Matches:
        return assign(self._costs(predictions, targets), targets.counts)

    def _costs(self, predictions: Predictions, targets: PaddedTargets) -> Tensor:
        """(L, B, Q, T)"""
        score = predictions.logits.sigmoid()
        as_object = self.alpha * (1 - score) ** self.gamma * -(score + 1e-8).log()
        as_background = (1 - self.alpha) * score**self.gamma * -(1 - score + 1e-8).log()
        focal = (as_object - as_background).take_along_dim(targets.classes[None, :, None], -1)
        found, wanted = predictions.boxes[:, :, :, None], targets.boxes[:, None]
        _, giou = iou_and_giou(cxcywh_to_xyxy(found), cxcywh_to_xyxy(wanted))
        l1 = (found - wanted).abs().sum(-1)
        return self.class_cost * focal + self.l1_cost * l1 - self.giou_cost * giou


def assign(costs: Tensor, counts: Sequence[int]) -> Matches:
    """The cheapest pairs by (L, B, Q, T) costs, where each image has its `counts` of targets."""
    # A diverged step must get as far as the trainer, which skips it.
    table = costs.nan_to_num(0, 0, 0).cpu().numpy()
    pairs = []
    for layer, image in np.ndindex(table.shape[:2]):
        query, target = linear_sum_assignment(table[layer, image, :, : counts[image]])
        pairs.append([np.full_like(query, layer), np.full_like(query, image), query, target])
    return Matches(*torch.from_numpy(np.concatenate(pairs, 1)).to(costs.device))


def denoising_matches(layers: int, groups: int, targets: PaddedTargets) -> Matches:
    """Each near copy answers for the target that it was made from."""
    real = targets.real
    pairs = real.expand(layers, groups, -1, -1).nonzero().to(targets.boxes.device)
    layer, group, image, target = pairs.unbind(1)
    return Matches(layer, image, group * 2 * real.shape[1] + target, target)
