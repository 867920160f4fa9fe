"""YOLO: a `data.yaml`, and a text file of normalised boxes for each image."""

from pathlib import Path
from typing import Any

import yaml

from cgsa.data.images import find_images, read_header
from cgsa.data.records import Annotation, Dataset, parsing
from cgsa.errors import UserError


def read_yolo(path: Path, image_root: Path | None = None, *, split: str) -> Dataset:
    description = _read_description(path)
    with parsing(path, "a YOLO data.yaml"):
        names = description["names"]
        by_id = dict(enumerate(names)) if isinstance(names, list) else names
        by_id = dict(sorted((int(key), name) for key, name in by_id.items()))
        dataset = Dataset(list(by_id.values()), category_ids=list(by_id))
    labels = {class_id: label for label, class_id in enumerate(by_id)}
    files = yolo_images(path, image_root, split=split)
    sheets = [_label_file(Path(file)) for file in files]
    if not any(sheet.is_file() for sheet in sheets):
        raise UserError(f"no image of {path} has a label file, such as {sheets[0]}")
    for image_id, (file, sheet) in enumerate(zip(files, sheets, strict=True), 1):
        width, height, _ = read_header(file)
        # An image without a label file is background.
        objects = _read_sheet(sheet, labels, width, height) if sheet.is_file() else []
        dataset.add(file, image_id, (width, height), objects)
    return dataset


def yolo_images(path: Path, image_root: Path | None = None, *, split: str) -> list[str]:
    if image_root is not None:
        return find_images(image_root)
    description = _read_description(path)
    files = []
    with parsing(path, "a YOLO data.yaml"):
        entries = description[split]
        for entry in [entries] if isinstance(entries, str) else entries:
            place = _locate(path, description.get("path", ""), entry)
            if place.is_dir():
                files += find_images(place)
            else:
                lines = place.read_text("utf-8-sig").replace("\\", "/").splitlines()
                files += [str(place.parent / line.strip()) for line in lines if line.strip()]
    if not files:
        raise UserError(f"{path} lists no images under '{split}'")
    return files


def _read_description(path: Path) -> dict[str, Any]:
    try:
        # Every value stays text, so that a class named "no" or "010" keeps its name.
        return yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def _locate(path: Path, base: str, entry: str) -> Path:
    base, entry = base.replace("\\", "/"), entry.replace("\\", "/")
    # Roboflow writes "../train/images" for a folder that lies beside the file.
    candidates = [path.parent / base / entry, path.parent / entry.removeprefix("../")]
    for candidate in candidates:
        if candidate.exists():
            return candidate
    raise UserError(f"{path} names {candidates[0]}, which does not exist")


def _label_file(image: Path) -> Path:
    head, found, tail = image.absolute().as_posix().rpartition("/images/")
    beside = image.with_suffix(".txt")
    return (
        Path(head, "labels", tail).with_suffix(".txt") if found and not beside.exists() else beside
    )


def _read_sheet(path: Path, labels: dict[int, int], width: int, height: int) -> list[Annotation]:
    objects = []
    with parsing(path, "YOLO labels"):
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            if not line.strip():
                continue
            class_id, *values = map(float, line.split())
            if class_id not in labels:
                raise ValueError(f"line {number} has class {class_id:g}, which data.yaml lacks")
            if len(values) < 4 or len(values) % 2 or max(values) > 2:
                raise ValueError(f"line {number} is not 'class cx cy w h' in 0..1")
            if len(values) == 4:
                x, y, w, h = values
                values = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
            xs, ys = values[0::2], values[1::2]  # two corners, or a polygon
            corners = (min(xs) * width, min(ys) * height, max(xs) * width, max(ys) * height)
            objects.append(Annotation(labels[int(class_id)], corners))
    return objects
