"""`cgsa predict`: detections on images and videos, as pictures and as COCO JSON."""

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cgsa.commands.recipe import Location
from cgsa.console import track
from cgsa.data.images import IMAGE_SUFFIXES, find_files
from cgsa.data.inference import image_batches
from cgsa.data.video import VIDEO_SUFFIXES, Video, VideoWriter
from cgsa.errors import UserError, some
from cgsa.evaluation.detections import Detections
from cgsa.files import write_json
from cgsa.modeling import DetectionModel
from cgsa.predictor import load
from cgsa.visualization.pictures import (
    draw_detections,
    draw_slots,
    has_slots,
    save_jpeg,
    slot_masks,
)

logger = logging.getLogger(__name__)

BATCH = 4
RESULTS_NAME = "detections.json"


def predict(
    model: Location,
    inputs: Sequence[Location],
    output: Location,
    *,
    threshold: float = 0.4,
    slots: bool = False,
    **loading: Any,
) -> Path:
    """Return the JSON file. `loading` goes to `load`."""
    names, output = _name_inputs(inputs), Path(output)
    if taken := [name for name in (RESULTS_NAME, "pictures", "slots") if (output / name).exists()]:
        raise UserError(f"{output} already holds {some(taken)}: choose another output folder")
    job = _Job(load(model, min_score=threshold, **loading).model, output, slots)
    videos = [file for file in names if file.lower().endswith(VIDEO_SUFFIXES)]
    images = [file for file in names if not file.lower().endswith(VIDEO_SUFFIXES)]
    try:
        entries = itertools.chain.from_iterable(image_batches(images, BATCH, skip_unreadable=True))
        for entry, found in track(job.detect(entries), "Images", len(images)):
            job.add_image(names[entry["file_name"]], entry["image"], found)
        for file in videos:
            job.add_video(names[file], Video(file))
    finally:
        if job.images:
            write_json(output / RESULTS_NAME, job.as_coco())
    if not job.images:
        raise UserError("none of the inputs can be read")
    logger.info("%d detections in %d images: %s", len(job.annotations), len(job.images), output)
    return output / RESULTS_NAME


def _name_inputs(inputs: Sequence[Location]) -> dict[str, str]:
    """Each file's name in the results: its path below the folder that all inputs share."""
    paths = [Path(one).expanduser().absolute() for one in inputs]
    files = []
    for path in paths:
        found = find_files(path, IMAGE_SUFFIXES + VIDEO_SUFFIXES) if path.is_dir() else [str(path)]
        if not path.exists() or not found:
            raise UserError(f"there is no image or video at '{path}'")
        files += found
    root = os.path.commonpath([os.path.normpath(p if p.is_dir() else p.parent) for p in paths])
    return {file: Path(os.path.relpath(file, root)).as_posix() for file in files}


class _Job:
    def __init__(self, model: DetectionModel, output: Path, slots: bool) -> None:
        if slots and not has_slots(model):
            raise UserError("--slots needs a model with slots, such as one from `cgsa adapt`")
        self.model, self.output, self.slots = model, output, slots
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def detect(
        self, entries: Iterator[dict[str, Any]]
    ) -> Iterator[tuple[dict[str, Any], Detections]]:
        for batch in itertools.batched(entries, BATCH, strict=False):
            with torch.no_grad():
                outputs = self.model(list(batch))
            for entry, output in zip(batch, outputs, strict=True):
                yield entry, Detections.from_instances(output["instances"])

    def add_image(self, name: str, image: Tensor, found: Detections) -> None:
        self._note(image, found, file_name=name)
        for kind, picture in self._draw(image, found).items():
            save_jpeg(self._destination(kind, name, ".jpg"), picture)

    def add_video(self, name: str, video: Video) -> None:
        frames = self.detect({"image": frame} for frame in video)
        with ExitStack() as stack:
            writers = {
                kind: stack.enter_context(
                    VideoWriter(self._destination(kind, name, ".mp4"), video.rate)
                )
                for kind in ("pictures", "slots")
            }
            for number, (entry, found) in enumerate(track(frames, "Frames", video.length)):
                self._note(entry["image"], found, file_name=name, frame=number)
                for kind, picture in self._draw(entry["image"], found).items():
                    writers[kind].write(picture)

    def as_coco(self) -> dict[str, Any]:
        names = self.model.class_names
        return {
            "images": self.images,
            "annotations": [one | {"id": number} for number, one in enumerate(self.annotations, 1)],
            "categories": [{"id": number, "name": name} for number, name in enumerate(names, 1)],
        }

    def _draw(self, image: Tensor, found: Detections) -> dict[str, Image.Image]:
        drawn = {"pictures": draw_detections(image, found, self.model.class_names)}
        if self.slots:
            drawn["slots"] = draw_slots(image, slot_masks(self.model, image))
        return drawn

    def _note(self, image: Tensor, found: Detections, **origin: object) -> None:
        image_id, (height, width) = len(self.images) + 1, image.shape[1:]
        self.images.append({"id": image_id, "width": width, "height": height, **origin})
        for one in found.as_coco(image_id, range(1, len(self.model.class_names) + 1)):
            self.annotations.append(one | {"area": one["bbox"][2] * one["bbox"][3], "iscrowd": 0})

    def _destination(self, kind: str, name: str, suffix: str) -> Path:
        """Another suffix is kept, so that a.png and a.jpg do not meet."""
        return self.output / kind / (name if name.endswith(suffix) else name + suffix)
