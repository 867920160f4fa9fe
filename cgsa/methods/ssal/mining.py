"""One pass over the target images at the start of a round."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from cgsa.data.inference import map_images
from cgsa.data.samples import Sample
from cgsa.methods.ssal.selection import Selection
from cgsa.methods.ssal.uncertainty import measure_uncertainty
from cgsa.modeling.base import Inputs, evaluating
from cgsa.modeling.fcos.model import DropoutFCOS
from cgsa.precision import autocast

# What a round found, in a form that a checkpoint can hold. "labels" and "anchors" have a row for
# each box: image, class and corners in original pixels. "variance" holds two counts of `Selected`.
Mined = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Miner:
    selection: Selection
    passes: int = 10  # with one pass there is no dropout, and confidence alone decides
    best_match_only: bool = False
    scale: float = 1.0  # of the images, against the model's size

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Miner":
        node = cfg.SSAL
        selection = Selection(
            min_confidence=node.MIN_CONFIDENCE,
            min_overlaps=node.MIN_OVERLAP_SHARE * node.PASSES,
            max_variance=node.MAX_VARIANCE,
            iou=node.IOU,
            localisation_test=node.LOCALISATION_TEST and node.PASSES > 1,
            variance_test=node.VARIANCE_TEST,
            extended_tiles=node.EXTENDED_TILES,
            anchor_rule=node.ANCHORS,
        )
        return cls(
            selection=selection,
            passes=node.PASSES,
            best_match_only=node.BEST_MATCH_ONLY,
            scale=cfg.ADAPT.TEACHER_SCALE,
        )

    def mine(self, model: DropoutFCOS, files: Sequence[str], chosen: Sequence[int]) -> Mined:
        """The `chosen` of the files. The ranks share the work, and each gets the whole result."""

        def mine_batch(batch: Inputs) -> list[dict[str, np.ndarray]]:
            return [self.mine_image(model, one["image"], chosen[one["index"]]) for one in batch]

        names = [files[number] for number in chosen]
        with evaluating(model):
            found = map_images(mine_batch, names, 1, "Mining", skip_unreadable=True).values()
        return {
            key: torch.from_numpy(
                np.concatenate([np.zeros((0, width)), *(one[key] for one in found)])
            )
            for key, width in [("labels", 6), ("anchors", 6), ("variance", 2)]
        }

    def mine_image(self, model: DropoutFCOS, image: Tensor, number: int) -> dict[str, np.ndarray]:
        (prepared,) = model.prepare([image], self.scale)
        with autocast(model.precision, model.device):
            passes = (
                model.sample(prepared, self.passes)
                if self.passes > 1
                else model.detect(prepared[None])
            )
        found = measure_uncertainty(
            passes, self.selection.iou, best_match_only=self.best_match_only
        )
        selected = self.selection(found)
        height, width = image.shape[1:]
        boxes = found.boxes.cpu().numpy() * ([width, height] * 2)
        rows = np.column_stack([np.full(len(boxes), number), found.classes.cpu(), boxes])
        return {
            "labels": rows[selected.labels.cpu().numpy()],
            "anchors": rows[selected.anchors.cpu().numpy()],
            "variance": np.array([[selected.stable, selected.too_varied]]),
        }


def as_samples(rows: Tensor, files: Sequence[str]) -> list[Sample]:
    """A sample for every file, also for those where nothing was found."""
    table = rows[rows[:, 0].argsort(stable=True)].numpy()
    parts = np.split(table, np.searchsorted(table[:, 0], np.arange(1, len(files))))
    return [
        Sample(file, part[:, 2:].astype(np.float32), part[:, 1].astype(np.int64))
        for file, part in zip(files, parts, strict=True)
    ]
