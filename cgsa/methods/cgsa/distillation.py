"""Learning from soft labels, for any query-based detector.

No threshold turns a doubtful object into background or into a certainty.
L heads, B images, Q queries, T labels of an image, C classes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cgsa.distributed import mean_over_ranks
from cgsa.geometry import overlap_and_error
from cgsa.modeling.detector import Predictions
from cgsa.modeling.rtdetr.matcher import assign
from cgsa.precision import full_precision

CLASS_COST = 2.0  # that of all the DETR family
MISSED_IOU, FOUND_IOU = 0.2, 0.7  # between these, a query earns more and more of its label's score


class SoftLabels(NamedTuple):
    boxes: Tensor  # (T, 4): (cx, cy, w, h) as shares of the image
    probabilities: Tensor  # (T, C)


def distillation_losses(
    heads: Predictions, labels: Sequence[SoftLabels], class_weights: Tensor
) -> dict[str, Tensor]:
    """Each label draws one query of each head to its probabilities; the others go to zero.

    A class's weight holds for its objects and its background alike, so it does not bias scores.
    """
    boxes, probabilities = (
        torch.nn.utils.rnn.pad_sequence(list(parts), batch_first=True)
        for parts in zip(*labels, strict=True)
    )
    scores = probabilities.amax(-1)
    with full_precision(boxes.device):
        with torch.no_grad():
            # Logits in place of probabilities would pair a sure query with a label far away.
            _, errors = overlap_and_error(heads.boxes[:, :, :, None], boxes[:, None])
            costs = scores[:, None] * errors
            costs -= CLASS_COST * heads.logits.sigmoid() @ probabilities.mT
        matches = assign(costs, [len(one.boxes) for one in labels])
        queries, targets = matches[:3], (matches.image, matches.target)
        iou, errors = overlap_and_error(heads.boxes[queries], boxes[targets])
        # A student that cannot place an object as its teacher did should not be as sure of it.
        earned = ((iou.detach() - MISSED_IOU) / (FOUND_IOU - MISSED_IOU)).clamp(0, 1)
        wanted = torch.zeros_like(heads.logits)
        wanted[queries] = earned[:, None] * probabilities[targets]
        # The many scores that are near zero, and should be, must not drown the rest.
        weight = class_weights * wanted.maximum(heads.logits.detach().sigmoid())
        losses = {
            "loss_class": F.binary_cross_entropy_with_logits(
                heads.logits, wanted, weight, reduction="sum"
            ),
            "loss_box": scores[targets] @ errors,
        }
    count = mean_over_ranks(scores.sum()).clamp(min=1)
    return {name: loss / count for name, loss in losses.items()}
