"""Aiming a lens at the parts of the picture where pseudo-labels show small objects."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cgsa.data.images import read_header
from cgsa.data.samples import Sample
from cgsa.geometry import COARSEST_STRIDE, ResizeRule, pixels_to_shares
from cgsa.modeling.lens import BANDS

LEAST_OBJECTS = 100  # small ones; fewer may lie together by chance
LEAST_SMALL_SHARE = 1 / 3  # of all objects, or the lens would bend more than it reveals
BLUR = 0.08  # of a side, so that the zoom changes gently across a large object
BUSY = 1 / 3  # of the peak density; all bands over this zoom alike, and so keep shapes
LEAST_PROFILE = 0.4  # of the busy bands' zoom
LEAST_ZOOM, MOST_ZOOM = 1.1, 1.5  # of the busy bands


def fit_zoom(samples: Sequence[Sample], resize: ResizeRule) -> Tensor:
    """For a `Lens` that keeps the number of pixels. It is flat where it would bring little.

    The samples' classes are soft: a probability of each class for each box.
    """
    flat = torch.ones(BANDS, 2)
    boxes, areas = map(torch.cat, zip(*(_measured(one, resize) for one in samples), strict=True))
    scores = torch.from_numpy(np.concatenate([one.classes.max(1) for one in samples]))
    small = scores * (COARSEST_STRIDE**2 / areas).clamp(max=1)
    if small.sum() < max(LEAST_OBJECTS, LEAST_SMALL_SHARE * float(scores.sum())):
        return flat
    density = _density(boxes, small)
    profile = (density / (BUSY * density.amax(0))).sqrt().clamp(LEAST_PROFILE, 1)
    zoom = float(profile.mean(0).prod().rsqrt())
    return min(zoom, MOST_ZOOM) * profile if zoom >= LEAST_ZOOM else flat


def _measured(sample: Sample, resize: ResizeRule) -> tuple[Tensor, Tensor]:
    """Its boxes as (cx, cy, w, h) shares, and their areas in the model's pixels."""
    width, height, _ = read_header(sample.file)
    boxes = pixels_to_shares(torch.from_numpy(sample.boxes), height, width)
    rows, columns = resize.output_size(height, width)
    return boxes, boxes[:, 2:].prod(1) * rows * columns


def _density(boxes: Tensor, weights: Tensor) -> Tensor:
    """(BANDS, 2), along x and y. Training mirrors the images, so along x it is symmetric."""
    bands = (torch.arange(BANDS)[:, None, None] + 0.5) / BANDS
    variance = BLUR**2 + boxes[:, 2:].square() / 12
    spread = (-(bands - boxes[:, :2]).square() / (2 * variance)).softmax(0)
    x, y = (weights[:, None] * spread).sum(1).unbind(1)
    return torch.stack([x + x.flip(0), y], 1)
