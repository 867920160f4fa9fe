"""A model's scores on a labelled data set."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.utils import comm

from cgsa.data.catalog import load_dataset
from cgsa.data.samples import model_class_of_label
from cgsa.errors import UserError, check_choice, some
from cgsa.evaluation.calibration import Bin, calibration_error, reliability
from cgsa.evaluation.coco_ap import coco_ap
from cgsa.evaluation.detections import Detections, detect_files
from cgsa.evaluation.voc_ap import voc_ap
from cgsa.files import write_json
from cgsa.modeling import DetectionModel

logger = logging.getLogger(__name__)

PROTOCOLS = {
    "coco": "COCO AP, 101-point, 100 detections",
    "voc07": "VOC AP50, 11-point",
    "voc12": "VOC AP50, all-point",
}


@dataclass(frozen=True, kw_only=True)
class Scores:
    """In percent. None marks a figure that has nothing to be measured on."""

    model: str  # source, teacher, student, ...
    data: str
    protocol: str
    summary: dict[str, float | None]
    per_class_ap50: dict[str, float]
    reliability: list[Bin]

    @property
    def ap50(self) -> float:
        return self.summary["AP50"] or 0.0

    def as_json(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "data": self.data,
            "protocol": PROTOCOLS[self.protocol],
            **self.summary,
            "per_class_AP50": self.per_class_ap50,
            "reliability": [asdict(one) for one in self.reliability],
        }

    def __str__(self) -> str:
        def line(figures: dict[str, Any]) -> str:
            return "  ".join(f"{k} {v:.1f}" for k, v in figures.items() if v is not None)

        return (
            f"{self.model} on {self.data} ({PROTOCOLS[self.protocol]})\n"
            f"  {line(self.summary)}\n  AP50 by class: {line(self.per_class_ap50)}"
        )


class Scorer:
    """Reads and checks a data set at once, so that a mistake shows before any long work."""

    def __init__(self, name: str, class_names: Sequence[str], protocol: str = "coco") -> None:
        check_choice("TEST.PROTOCOL", protocol, PROTOCOLS)
        self.name, self.protocol = name, protocol
        self.dataset = dataset = load_dataset(name)
        matches = model_class_of_label(dataset, class_names)
        self.label_of_class = np.array(
            [matches.index(index) if index in matches else -1 for index in range(len(class_names))]
        )
        occurring = set()
        for record in dataset.records:
            for one in record["annotations"]:
                # Two spellings of one name are one class.
                if (match := matches[one["category_id"]]) is not None:
                    one["category_id"] = int(self.label_of_class[match])
                    occurring |= set() if one["iscrowd"] else {one["category_id"]}
        names = dataset.class_names
        self.labels = sorted(label for label in occurring if names[label] not in dataset.unscored)
        if not self.labels:
            raise UserError(f"{name} has no object of the model's classes, so it cannot be scored")
        if left_out := [
            names[at] for at in self.label_of_class.tolist() if at >= 0 and at not in self.labels
        ]:
            logger.info(
                "Not in the mean, for want of objects or by convention: %s", some(left_out, 100)
            )

    def run(
        self, model: DetectionModel, role: str, batch_size: int, folder: Path | None = None
    ) -> Scores:
        """Detect and score. `folder` gets the detections in COCO's result format."""
        files = [record["file_name"] for record in self.dataset.records]
        found = [self._relabel(one) for one in detect_files(model, files, batch_size)]
        scores = self.score(found, role) if comm.is_main_process() else None
        if scores is not None:
            logger.info("%s", scores)
            if folder is not None:
                write_json(folder / "scores.json", scores.as_json(), indent=2)
                write_json(folder / "coco_instances_results.json", self._as_coco(found))
        return comm.all_gather(scores)[0]

    def score(self, found: Sequence[Detections], role: str) -> Scores:
        """`found` numbers its classes as the data set does."""
        found = [one.where(np.isin(one.classes, self.labels)) for one in found]
        if self.protocol == "coco":
            summary, per_class = coco_ap(self.dataset, found, self.labels)
        else:
            eleven_point = self.protocol == "voc07"
            per_class = voc_ap(self.dataset, found, self.labels, eleven_point=eleven_point)
            summary = {"AP50": float(np.mean(per_class))}
        bins = reliability(self.dataset, found)
        names = [self.dataset.class_names[label] for label in self.labels]
        return Scores(
            model=role,
            data=self.name,
            protocol=self.protocol,
            summary=summary | {"ECE": calibration_error(bins)},
            per_class_ap50=dict(zip(names, per_class, strict=True)),
            reliability=bins,
        )

    def _relabel(self, found: Detections) -> Detections:
        labels = self.label_of_class[found.classes]
        return found._replace(classes=labels).where(labels >= 0)

    def _as_coco(self, found: Sequence[Detections]) -> list[dict[str, Any]]:
        return [
            entry
            for record, one in zip(self.dataset.records, found, strict=True)
            for entry in one.as_coco(record["image_id"], self.dataset.category_ids)
        ]
