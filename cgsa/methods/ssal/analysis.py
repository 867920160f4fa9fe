"""Judging a finished run's mining against labels. Training never calls this."""

import os
from collections.abc import Sequence

import numpy as np

from cgsa.data.images import read_header
from cgsa.data.samples import Sample
from cgsa.errors import UserError
from cgsa.evaluation.detections import Detections
from cgsa.evaluation.matching import claimed_columns, overlaps
from cgsa.methods.ssal.mining import Mined, as_samples
from cgsa.methods.ssal.tiles import TileView


def judge_round(
    mined: Mined, files: Sequence[str], truth: Sequence[Sample], tiles: TileView
) -> dict[str, float | None]:
    """A pseudo-label is right at IoU 0.5; a tile holds an object if it holds its centre."""
    truth_of = {os.path.realpath(sample.file): sample for sample in truth}
    right = holding = 0
    found = zip(
        as_samples(mined["labels"], files), as_samples(mined["anchors"], files), strict=True
    )
    for labels, anchors in found:
        objects = truth_of.get(os.path.realpath(labels.file))
        if objects is None:
            raise UserError(f"the labels do not cover {labels.file}")
        right += int((claimed_columns(overlaps(_unscored(labels), _unscored(objects))) >= 0).sum())
        width, height, _ = read_header(labels.file)
        for box in anchors.boxes:
            window = tiles.window(box, width, height, np.random.default_rng(0))
            holding += bool(window.place(objects.boxes, (1, 1))[1].any())
    labels_count, tiles_count = len(mined["labels"]), len(mined["anchors"])
    return {
        "pseudo_labels": labels_count,
        "precision": round(100 * right / labels_count, 1) if labels_count else None,
        "tiles": tiles_count,
        "tiles_with_object": round(100 * holding / tiles_count, 1) if tiles_count else None,
    }


def _unscored(sample: Sample) -> Detections:
    return Detections(sample.boxes, np.ones(len(sample.boxes)), sample.classes)
