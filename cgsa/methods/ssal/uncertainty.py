"""How well repeated dropout passes agree on each detection. D detections over all passes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

from cgsa.modeling.base import Found


class Uncertainty(NamedTuple):
    boxes: Tensor  # (D, 4)
    classes: Tensor
    overlaps: Tensor  # the size of the set T: like detections in other passes
    mean: Tensor  # of the scores in T; the detection's own if T is empty
    variance: Tensor


def measure_uncertainty(
    passes: Sequence[Found], min_iou: float = 0.5, *, best_match_only: bool = False
) -> Uncertainty:
    """`best_match_only` lets each other pass add at most one member to T."""
    boxes, scores, classes = (torch.cat(part) for part in zip(*passes, strict=True))
    sizes = [len(one.scores) for one in passes]
    source = torch.repeat_interleave(torch.tensor(sizes)).to(boxes.device)
    iou = box_iou(boxes, boxes)
    member = (iou > min_iou) & (classes[:, None] == classes) & (source[:, None] != source)
    if best_match_only and len(boxes):
        by_pass = [part for part in (iou * member).split(sizes, 1) if part.shape[1]]
        best = [torch.zeros_like(part).scatter(1, part.argmax(1, True), 1) for part in by_pass]
        member &= torch.cat(best, 1).bool()
    overlaps = member.sum(1)
    weights = member / overlaps.clamp(min=1)[:, None]
    mean = torch.where(overlaps > 0, (weights * scores).sum(1), scores)
    variance = (weights * (scores - mean[:, None]).square()).sum(1)
    return Uncertainty(boxes, classes, overlaps, mean, variance)
