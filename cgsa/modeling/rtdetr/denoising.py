"""Contrastive denoising: noised copies of the targets as extra queries during training.

B images, T targets in the fullest image, G groups. A group is T near copies, which should find
their target, then T far ones, which should find nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert

from cgsa.geometry import cxcywh_to_xyxy
from cgsa.modeling.detector import Targets


@dataclass
class PaddedTargets:
    boxes: Tensor  # (B, T, 4)
    classes: Tensor  # (B, T)
    counts: list[int]

    @classmethod
    def stack(cls, targets: Sequence[Targets]) -> "PaddedTargets":
        return cls(
            pad_sequence([target.boxes for target in targets], batch_first=True),
            pad_sequence([target.classes for target in targets], batch_first=True),
            [len(target) for target in targets],
        )

    @property
    def real(self) -> Tensor:
        """(B, T) on the CPU: False for padding."""
        return torch.arange(max(self.counts)) < torch.tensor(self.counts)[:, None]


@dataclass
class DenoisingQueries:
    content: Tensor  # (B, G * 2T, width)
    boxes: Tensor  # (B, G * 2T, 4)
    groups: int

    def __len__(self) -> int:
        return self.content.shape[1]

    def visibility(self, object_queries: int) -> Tensor:
        """Who may attend to whom. Nobody sees another group, since that would leak the answer."""
        group = torch.arange(len(self) + object_queries, device=self.content.device)
        group = (group // max(len(self) // self.groups, 1)).clamp(max=self.groups)
        group[len(self) :] = self.groups
        return (group[:, None] == group) | (group == self.groups)


class Denoiser(nn.Module):
    def __init__(
        self, *, classes: int, width: int, queries: int, label_noise: float, box_noise: float
    ) -> None:
        super().__init__()
        self.classes, self.queries = classes, queries
        self.label_noise, self.box_noise = label_noise, box_noise
        self.class_embedding = nn.Embedding(classes + 1, width, padding_idx=classes)

    def forward(self, targets: PaddedTargets) -> DenoisingQueries:
        """With no targets there are no queries, yet the embedding stays in the graph."""
        most = max(targets.counts)
        groups = max(self.queries // max(most, 1), 1)
        copies = 2 * groups if self.queries else 0
        classes, boxes = targets.classes.repeat(1, copies), targets.boxes.repeat(1, copies, 1)
        device = boxes.device
        real = targets.real.to(device).repeat(1, copies)

        relabel = torch.rand(classes.shape, device=device) < self.label_noise / 2
        classes = torch.where(relabel, torch.randint_like(classes, self.classes), classes)

        far = (torch.arange(copies, device=device) % 2).repeat_interleave(most)[:, None]
        shift = (torch.rand_like(boxes) + far) * (torch.randint_like(boxes, 2) * 2 - 1)
        reach = boxes[..., 2:].repeat(1, 1, 2) * (self.box_noise / 2)
        corners = (cxcywh_to_xyxy(boxes) + shift * reach).clamp(0, 1)
        content = self.class_embedding(torch.where(real, classes, self.classes))
        return DenoisingQueries(content, box_convert(corners, "xyxy", "cxcywh"), groups)
