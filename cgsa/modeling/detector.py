"""What the slots and the methods need from a query-based detector.

B images, Q queries, C classes, D query width, L heads.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from detectron2.structures import Instances
from torch import Tensor, nn

from cgsa.geometry import pixels_to_shares
from cgsa.modeling.refiner import Refine, refinement_loss

# From each image's unpadded stride-16 backbone map to (B, Q, D) offsets for the content queries.
QueryOffsets = Callable[[Sequence[Tensor]], Tensor]


@dataclass
class Targets:
    """The objects of one image."""

    boxes: Tensor  # (cx, cy, w, h) as shares of the image
    classes: Tensor

    @classmethod
    def from_instances(cls, instances: Instances) -> "Targets":
        boxes = pixels_to_shares(instances.gt_boxes.tensor, *instances.image_size)
        return cls(boxes, instances.gt_classes)

    def __len__(self) -> int:
        return len(self.classes)


@dataclass
class Predictions:
    """What a run of heads predicts. A logit's sigmoid is its class's probability."""

    logits: Tensor  # (L, B, Q, C)
    boxes: Tensor  # (L, B, Q, 4)

    def queries(self, part: slice) -> "Predictions":
        return Predictions(self.logits[:, :, part], self.boxes[:, :, part])

    def then(self, later: "Predictions") -> "Predictions":
        return Predictions(
            torch.cat([self.logits, later.logits]), torch.cat([self.boxes, later.boxes])
        )


@dataclass
class DetectorOutput:
    queries: Tensor  # (B, Q, D) of the last decoder layer
    probabilities: Tensor  # (B, Q, C), without a background column
    boxes: Tensor  # (B, Q, 4): (cx, cy, w, h) as shares of the image
    heads: Predictions  # all that can be supervised; the last is the one above, unrefined
    losses: dict[str, Tensor] = field(default_factory=dict)  # weighted; the same keys every step
    refine: Refine | None = None  # what made `boxes` of the last head's

    def refiner_losses(
        self, label_boxes: Sequence[Tensor], label_scores: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        if self.refine is None:
            return {}
        found = self.heads.boxes[-1], self.probabilities.amax(-1)
        return {"loss_refine": refinement_loss(self.refine, *found, label_boxes, label_scores)}


class Detector(nn.Module, ABC):
    num_queries: int
    query_width: int
    feature_width: int  # channels of the map that `QueryOffsets` is given
    exclusive_classes: bool  # softmax scores: a query stands for one class only

    @property
    @abstractmethod
    def pretrained_backbone(self) -> nn.Module:
        """The part that trains at the backbone's rate."""

    @property
    def class_head(self) -> nn.Linear | None:
        """The layer whose sigmoid turns `queries` into `probabilities`, if it may be refitted."""
        return None

    @abstractmethod
    def forward(
        self,
        images: Tensor | Sequence[Tensor],
        targets: Sequence[Targets] | None = None,
        query_offsets: QueryOffsets | None = None,
    ) -> DetectorOutput:
        """Detect in resized RGB images with values in 0..1; with targets, give losses too."""
