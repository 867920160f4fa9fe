"""FCOS's assignment of boxes to locations, and its loss.

S locations, T boxes.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from cgsa.distributed import mean_over_ranks
from cgsa.geometry import iou_and_giou
from cgsa.modeling.fcos.head import DensePredictions, corners

LEVEL_LIMITS = (0, 64, 128, 256, 512, torch.inf)  # on the largest of the four distances
BACKGROUND = -1


def assign(
    locations: Tensor, level_sizes: Sequence[int], objects: Instances
) -> tuple[Tensor, Tensor]:
    """Each location's class and its distances to the smallest box of its level around it."""
    boxes = objects.gt_boxes.tensor
    if not len(boxes):
        return torch.full_like(locations[:, 0], BACKGROUND).long(), locations.new_ones(
            len(locations), 4
        )
    level = torch.repeat_interleave(torch.tensor(level_sizes)).to(locations.device)[:, None]
    limits, points = locations.new_tensor(LEVEL_LIMITS), locations[:, None]
    distances = torch.cat([points - boxes[:, :2], boxes[:, 2:] - points], -1)  # (S, T, 4)
    nearest, farthest = distances.aminmax(dim=-1)
    fits = (nearest > 0) & (farthest >= limits[level]) & (farthest <= limits[level + 1])
    area, box = torch.where(fits, objects.gt_boxes.area(), torch.inf).min(1)
    classes = torch.where(area.isfinite(), objects.gt_classes[box], BACKGROUND)
    return classes, distances.take_along_dim(box[:, None, None], 1)[:, 0]


def fcos_losses(
    dense: DensePredictions, objects: Sequence[Instances], *, positives_only: bool = False
) -> dict[str, Tensor]:
    """`positives_only` drops the background term, since pseudo-labels miss many objects."""
    assigned = [assign(dense.locations, dense.level_sizes, one) for one in objects]
    classes, wanted = (torch.stack(part) for part in zip(*assigned, strict=True))
    positive = classes != BACKGROUND
    wanted = wanted[positive]
    sides = wanted.unflatten(1, (2, 2))
    centerness = (sides.amin(1) / sides.amax(1)).prod(1).sqrt()
    count, weight = mean_over_ranks(torch.stack([positive.sum(), centerness.sum()]))

    one_hot = classes[..., None] == torch.arange(dense.logits.shape[-1], device=classes.device)
    focal = sigmoid_focal_loss(dense.logits, one_hot.float(), alpha=0.25, gamma=2)
    origin = wanted.new_zeros(2)
    iou, _ = iou_and_giou(corners(origin, dense.distances[positive]), corners(origin, wanted))
    centre = F.binary_cross_entropy_with_logits(
        dense.centerness[positive], centerness, reduction="sum"
    )
    return {
        "loss_class": (focal[positive] if positives_only else focal).sum() / (count + len(objects)),
        "loss_iou": -(iou.clamp(min=1e-9).log() * centerness).sum() / weight.clamp(min=1e-6),
        "loss_centerness": centre / count.clamp(min=1),
    }
