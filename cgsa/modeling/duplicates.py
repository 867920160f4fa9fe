"""Suppressing duplicates in tensors of a fixed shape, so that batches and ONNX graphs do it too."""

from cgsa.geometry import iou_and_giou
from cgsa.modeling.base import Found


def silence_duplicates(found: Found, iou: float) -> Found:
    """A batch's detections that overlap a better one of their class go last, with a score of 0."""
    boxes, scores, classes = found
    overlaps = iou_and_giou(boxes[:, :, None], boxes[:, None])[0]
    beaten = (overlaps * (classes[:, :, None] == classes[:, None])).triu(1).amax(1) > iou
    scores, order = scores.masked_fill(beaten, 0).topk(scores.shape[1])
    return Found(
        boxes.gather(1, order[..., None].expand_as(boxes)), scores, classes.gather(1, order)
    )
