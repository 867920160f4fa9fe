"""Merging duplicates in tensors of a fixed shape, so that batches and ONNX graphs do it too."""

from torch import Tensor

from cgsa.geometry import iou_and_giou
from cgsa.modeling.base import Found


def merge_duplicates(found: Found, iou: float, share: Tensor) -> Found:
    """A batch's detections that overlap a better one of their class go last, with a score of 0.

    At a `share` of 1 the better one scores the chance that any of them is right, at 0 its own.
    """
    boxes, scores, classes = found
    overlaps = iou_and_giou(boxes[:, :, None], boxes[:, None])[0]
    beats = (overlaps * (classes[:, :, None] == classes[:, None])).triu(1) > iou
    log_all_wrong = (beats * (1 - scores).clamp(min=1e-6).log()[:, None]).sum(2)
    scores = scores + (1 - scores) * (1 - (share * log_all_wrong).exp())
    scores, order = scores.masked_fill(beats.any(1), 0).topk(scores.shape[1])
    return Found(
        boxes.gather(1, order[..., None].expand_as(boxes)), scores, classes.gather(1, order)
    )
