"""Boxes with a probability for each class, and how several sets of them merge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torchvision.ops import box_iou, nms

from cgsa.evaluation.detections import Detections

SAME_OBJECT_IOU = 0.5
NEGLIGIBLE = 0.02


class Opinion(NamedTuple):
    """On one image."""

    boxes: np.ndarray  # (N, 4) corners in pixels
    probabilities: np.ndarray  # (N, C)

    @classmethod
    def from_detections(cls, found: Detections, classes: int) -> "Opinion":
        probabilities = np.zeros((len(found.scores), classes), np.float32)
        probabilities[np.arange(len(found.scores)), found.classes] = found.scores
        return cls(found.boxes, probabilities).over(NEGLIGIBLE)

    @property
    def top_score(self) -> float:
        return float(self.probabilities.max(initial=0))

    def over(self, score: float) -> "Opinion":
        kept = self.probabilities.max(1) > score
        return Opinion(self.boxes[kept], self.probabilities[kept])

    def mirrored(self, width: int) -> "Opinion":
        boxes = self.boxes.copy()
        boxes[:, [0, 2]] = width - self.boxes[:, [2, 0]]
        return Opinion(boxes, self.probabilities)


def merge(opinions: Sequence[Opinion]) -> Opinion:
    """Overlapping boxes become one, whose probabilities are the mean over the opinions.

    An opinion with no box there counts as zero, and one with duplicates counts once.
    """
    boxes, probabilities = (
        torch.from_numpy(np.concatenate(parts)) for parts in zip(*opinions, strict=True)
    )
    if not len(boxes):
        return opinions[0]
    scores = probabilities.amax(1)
    leaders = nms(boxes, scores, SAME_OBJECT_IOU)
    groups = box_iou(boxes[leaders], boxes).nan_to_num().argmax(0)
    groups[leaders] = torch.arange(len(leaders))  # a box without area overlaps not even itself
    weights = F.one_hot(groups).T * scores.square()
    voters = torch.repeat_interleave(torch.tensor([len(one.boxes) for one in opinions]))
    ballots = (groups * len(opinions) + voters)[:, None].expand_as(probabilities)
    votes = probabilities.new_zeros(len(leaders) * len(opinions), probabilities.shape[1])
    votes.scatter_reduce_(0, ballots, probabilities, "amax")
    merged = F.normalize(weights, p=1) @ boxes, votes.unflatten(0, (len(leaders), -1)).mean(1)
    return Opinion(*(values.numpy().copy() for values in merged)).over(NEGLIGIBLE)


def pack(opinions: dict[int, Opinion]) -> dict[int, list[torch.Tensor]]:
    """For a checkpoint, which holds no arrays."""
    return {key: [torch.from_numpy(part) for part in one] for key, one in opinions.items()}


def unpack(packed: dict[int, list[torch.Tensor]]) -> dict[int, Opinion]:
    return {key: Opinion(*(part.numpy() for part in one)) for key, one in packed.items()}
