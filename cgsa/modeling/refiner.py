"""Not in the paper: a closer look at each box, for detectors that see only a stride-32 map.

B images, N boxes. Boxes are (cx, cy, w, h) as shares of the image.
"""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cgsa.distributed import mean_over_ranks
from cgsa.geometry import overlap_and_error
from cgsa.modeling.layers import MLP
from cgsa.precision import full_precision

STRIDE = 8  # of the map that it reads
CHANNELS, WIDTH = 64, 256
GRID, CONTEXT = 6, 2.0  # points a side, over this many times the box
LARGEST_UNIT = 48  # pixels; a box moves in units of its size, but large ones are well placed
STEP, JITTER = 0.2, 0.1  # units: for an output of 1, and of the noise in training
LEAST_IOU = 0.3  # under this, a box is not of the object


class Refine(Protocol):
    """From (B, N, 4) boxes to better ones, in the images of one batch."""

    def __call__(self, boxes: Tensor, jitter: float = 0) -> Tensor: ...


class BoxRefiner(nn.Module):
    """Knows no classes and changes no score. It starts at zero, and so leaves boxes as they are."""

    points: Tensor

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(feature_width, CHANNELS)
        self.embed = nn.Sequential(nn.Linear(CHANNELS * GRID**2, WIDTH), nn.LayerNorm(WIDTH))
        self.head = MLP(WIDTH, WIDTH, 4, fp32_layer=1).start_at_zero()
        line = CONTEXT * ((torch.arange(GRID) + 0.5) / GRID - 0.5)
        self.register_buffer("points", torch.cartesian_prod(line, line), persistent=False)

    def forward(self, features: Tensor, sizes: Tensor) -> Refine:
        """Of a padded backbone map, whose images have these (B, 2) widths and heights."""
        cells = features.detach().permute(0, 2, 3, 1)
        narrow = self.projection(F.layer_norm(cells, cells.shape[-1:])).permute(0, 3, 1, 2)
        return partial(self._refine, narrow.float(), sizes)

    def _refine(self, features: Tensor, sizes: Tensor, boxes: Tensor, jitter: float = 0) -> Tensor:
        if jitter:
            boxes = _moved(boxes, jitter * torch.randn_like(boxes), sizes)
        points = boxes[:, :, None, :2] + self.points * boxes[:, :, None, 2:]
        pixels = points * sizes[:, None, None]
        # A cell is centred on its first pixel, not on the middle of its stride.
        x, y = ((pixels - 0.5) / STRIDE + 0.5).unbind(-1)
        shares = torch.stack([x / features.shape[3], y / features.shape[2]], -1)
        with full_precision(features.device):
            seen = F.grid_sample(features, 2 * shares - 1, align_corners=False)
        embedded = self.embed(seen.relu().permute(0, 2, 3, 1).flatten(2))
        return _moved(boxes, STEP * self.head(embedded.relu()), sizes)


def refinement_loss(
    refine: Refine,
    boxes: Tensor,
    scores: Tensor,
    label_boxes: Sequence[Tensor],
    label_scores: Sequence[Tensor],
) -> Tensor:
    """Each box, as it is and jittered, is drawn to the label that it overlaps most.

    With one box for each label, as in the detector's own loss, a short run would teach too little.
    """
    boxes, scores = boxes.detach(), scores.detach()
    # A label more, of no area and no weight, so that there is always one.
    labels = F.pad(pad_sequence(list(label_boxes), batch_first=True), [0, 0, 0, 1])
    sureness = F.pad(pad_sequence(list(label_scores), batch_first=True), [0, 1])
    iou, nearest = overlap_and_error(boxes[:, :, None], labels[:, None])[0].max(-1)
    weights = (iou > LEAST_IOU) * sureness.gather(1, nearest) * scores.sqrt()
    wanted = labels.take_along_dim(nearest[..., None], 1)
    errors = overlap_and_error(torch.stack([refine(boxes), refine(boxes, JITTER)]), wanted)[1]
    return (weights * errors.mean(0)).sum() / mean_over_ranks(weights.sum()).clamp(min=1)


def _moved(boxes: Tensor, change: Tensor, sizes: Tensor) -> Tensor:
    centres, sides = boxes[..., :2], boxes[..., 2:]
    units = sides.minimum(LARGEST_UNIT / sizes[:, None])
    growth = change[..., 2:] * units / sides.clamp(min=1e-6)
    return torch.cat([centres + change[..., :2] * units, sides * growth.exp()], -1)
