"""BDD100K's labels of 2018 and of 2020, in Cityscapes' classes."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from cgsa.data.cache import cached
from cgsa.data.formats.cityscapes import CLASSES
from cgsa.data.images import find_images
from cgsa.data.records import Annotation, Dataset, parsing
from cgsa.errors import UserError, some

_RENAMED = {"pedestrian": "person", "bike": "bicycle", "motor": "motorcycle"}


class Frame(NamedTuple):
    name: str
    time_of_day: str
    objects: list[Any]  # the fields of an Annotation


def read_bdd(images: Path, labels: Path, time_of_day: str | None = None) -> Dataset:
    # There are too few trains to score, and the benchmark's mean leaves them out.
    dataset = Dataset(CLASSES, unscored=["train"])
    for file, frame in _frames_with_files(images, labels, time_of_day):
        dataset.add_checked(file, frame.name, None, (Annotation(*one) for one in frame.objects))
    return dataset


def bdd_images(images: Path, labels: Path, time_of_day: str | None = None) -> list[str]:
    """The time of day is recorded only in the label file."""
    return [file for file, _ in _frames_with_files(images, labels, time_of_day)]


def read_frames(labels: Path) -> list[Frame]:
    def scan() -> list[Frame]:
        # Lanes and drivable areas are most of the gigabyte, so they go while it is parsed.
        content = json.loads(labels.read_bytes(), object_hook=_condense)
        return [_frame(entry) for entry in (content if isinstance(content, list) else [content])]

    with parsing(labels, "BDD100K's JSON"):
        return [Frame(*frame) for frame in cached("bdd100k", [labels], scan)]


def _condense(entry: dict[str, Any]) -> Any:
    if "category" not in entry:
        return entry
    name, box = _RENAMED.get(entry["category"], entry["category"]), entry.get("box2d")
    if name not in CLASSES or not box:
        return None
    crowd = bool((entry.get("attributes") or {}).get("crowd"))
    return CLASSES.index(name), [float(box[key]) for key in ("x1", "y1", "x2", "y2")], crowd


def _frame(entry: dict[str, Any]) -> Frame:
    time_of_day = (entry.get("attributes") or {}).get("timeofday", "undefined")
    return Frame(entry["name"], time_of_day, [one for one in entry.get("labels") or [] if one])


def _frames_with_files(
    images: Path, labels: Path, time_of_day: str | None
) -> list[tuple[str, Frame]]:
    frames = [frame for frame in read_frames(labels) if time_of_day in (None, frame.time_of_day)]
    if not frames:
        raise UserError(f"{labels} has no frame with the time of day {time_of_day}")
    files = {os.path.basename(file): file for file in find_images(images)}
    if missing := [frame.name for frame in frames if frame.name not in files]:
        raise UserError(f"{images} lacks images that {labels.name} lists: {some(missing, 3)}")
    return [(files[frame.name], frame) for frame in frames]
