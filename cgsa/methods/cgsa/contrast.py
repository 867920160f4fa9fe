"""Class-Guided Slot Contrast (CGSC, Eq. 5-9).

B images, Q queries, K slots, N tokens, C classes, D query width.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from cgsa.distributed import sum_over_ranks
from cgsa.modeling.detector import DetectorOutput
from cgsa.modeling.slots.hierarchy import Reconstruction
from cgsa.precision import full_precision

NO_CLASS = -1


class Contrast(NamedTuple):
    loss: Tensor
    margin: Tensor  # NaN unless at least two classes have prototypes


class SlotContrast(nn.Module):
    prototypes: Tensor
    seen: Tensor

    def __init__(
        self,
        *,
        classes: int,
        token_width: int,
        query_width: int,
        temperature: float = 0.07,
        momentum: float = 0.9,
    ) -> None:
        super().__init__()
        self.temperature, self.momentum = temperature, momentum
        self.projection = nn.Linear(token_width, query_width, bias=False)
        self.register_buffer("prototypes", torch.zeros(classes, query_width))
        self.register_buffer("seen", torch.zeros(classes, dtype=torch.bool))

    def forward(self, output: DetectorOutput, fine: Reconstruction, score_floor: float) -> Contrast:
        with full_precision(self.prototypes.device):
            scores, classes = output.probabilities.detach().max(-1)
            classes = torch.where(scores > score_floor, classes, NO_CLASS)
            queries = output.queries.detach().float()
            self.update_prototypes(queries, classes)
            slots = self.projection(weighted_slots(fine))
            slot_classes = match_slots(slots.detach(), queries, classes)
            return Contrast(
                self.loss(slots, slot_classes), self.margin(slots.detach(), slot_classes)
            )

    @torch.no_grad()
    def update_prototypes(self, queries: Tensor, classes: Tensor) -> None:
        """Eq. 5, 6, on sums over all ranks, so that the ranks agree."""
        sums, counts = self._class_sums(queries, classes)
        totals = sum_over_ranks(torch.cat([sums, counts[:, None]], 1))
        sums, counts = totals[:, :-1], totals[:, -1]
        rate = torch.where(self.seen, 1 - self.momentum, 1.0) * (counts > 0)
        self.prototypes.lerp_(sums / counts.clamp(min=1)[:, None], rate[:, None])
        self.seen |= counts > 0

    def loss(self, slots: Tensor, slot_classes: Tensor) -> Tensor:
        """Eq. 8, 9; Eq. D.5 for one class. With no matched slot it is a zero with a gradient."""
        sums, counts = self._class_sums(slots, slot_classes)
        present = counts > 0
        # A cosine does not tell a sum from a mean.
        similarity = cosines(self.prototypes[present], sums[present])
        if len(self.prototypes) == 1 or not len(similarity):
            return -similarity.sum()
        own = torch.arange(len(similarity), device=slots.device)
        return F.cross_entropy(similarity / self.temperature, own)

    def margin(self, slots: Tensor, slot_classes: Tensor) -> Tensor:
        """Eq. A.4: how much nearer a class's slots lie to its prototype than to the best other."""
        sums, counts = self._class_sums(cosines(slots, self.prototypes), slot_classes)
        means = sums / counts.clamp(min=1)[:, None]
        rivals = self.seen & ~torch.eye(len(means), dtype=torch.bool, device=means.device)
        margins = means.diagonal() - means.masked_fill(~rivals, -torch.inf).amax(1)
        return margins[(counts > 0) & rivals.any(1)].mean()

    def _class_sums(self, vectors: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        names = torch.arange(len(self.prototypes), device=classes.device)
        membership = (classes.flatten() == names[:, None]).float()
        return membership @ vectors.flatten(0, 1), membership.sum(1)


def weighted_slots(level: Reconstruction) -> Tensor:
    """Eq. 7: (B, K, token width), each slot's mean token under its own mask."""
    return F.normalize(level.masks, p=1, dim=-1) @ level.tokens


def match_slots(slots: Tensor, queries: Tensor, query_classes: Tensor) -> Tensor:
    """(B, K): the class of the query that each slot is paired with, one to one, or NO_CLASS."""
    similarity = cosines(slots, queries).nan_to_num().cpu()
    slot_classes = torch.full(slots.shape[:2], NO_CLASS)
    for image, classes in enumerate(query_classes.cpu()):
        counted = classes != NO_CLASS
        slot, query = linear_sum_assignment(similarity[image][:, counted], maximize=True)
        slot_classes[image, slot] = classes[counted][query]
    return slot_classes.to(slots.device)


def cosines(rows: Tensor, columns: Tensor) -> Tensor:
    return F.normalize(rows, dim=-1) @ F.normalize(columns, dim=-1).mT
