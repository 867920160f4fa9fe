"""From the teacher's queries to the student's targets."""

from dataclasses import dataclass

from torch import Tensor
from torchvision.ops import batched_nms

from cgsa.geometry import cxcywh_to_xyxy
from cgsa.modeling.detector import DetectorOutput, Targets


@dataclass
class PseudoLabels(Targets):
    scores: Tensor


def select_pseudo_labels(
    output: DetectorOutput, threshold: float, nms_iou: float
) -> list[PseudoLabels]:
    """Each query's best class, if it is over the threshold and survives class-wise NMS."""
    labels = []
    for probabilities, boxes in zip(output.probabilities, output.boxes, strict=True):
        scores, classes = probabilities.max(-1)
        sure = (scores > threshold).nonzero()[:, 0]
        kept = sure[batched_nms(cxcywh_to_xyxy(boxes[sure]), scores[sure], classes[sure], nms_iou)]
        labels.append(PseudoLabels(boxes[kept], classes[kept], scores[kept]))
    return labels
