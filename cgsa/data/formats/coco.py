"""COCO JSON."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from cgsa.data.records import Annotation, Dataset, parsing
from cgsa.errors import UserError, some


def read_coco(path: Path, image_root: Path | None = None) -> Dataset:
    with parsing(path, "COCO JSON"):
        content = json.loads(path.read_bytes())
        categories = sorted(content["categories"], key=lambda category: int(category["id"]))
        ids = [int(category["id"]) for category in categories]
        labels = {category_id: label for label, category_id in enumerate(ids)}
        images = content["images"]
        _check_unique(path, "category", ids)
        _check_unique(path, "image", [str(image["id"]) for image in images])
        objects: dict[str, list[Annotation]] = {str(image["id"]): [] for image in images}
        for entry in content["annotations"]:
            image_id, category_id = str(entry["image_id"]), int(entry["category_id"])
            if image_id not in objects or category_id not in labels:
                raise UserError(
                    f"{path}: an annotation has image {image_id} and category {category_id}, "
                    "and the file does not list both"
                )
            objects[image_id].append(_annotation(entry, labels[category_id]))

        dataset = Dataset([category["name"] for category in categories], category_ids=ids)
        for image, file in zip(images, _files(path, images, image_root), strict=True):
            size = (int(image.get("width") or 0), int(image.get("height") or 0))
            declared = size if all(size) else None
            dataset.add_checked(file, image["id"], declared, objects[str(image["id"])])
        return dataset


def coco_images(path: Path, image_root: Path | None = None) -> list[str]:
    with parsing(path, "COCO JSON"):
        return _files(path, json.loads(path.read_bytes())["images"], image_root)


def _annotation(entry: dict[str, Any], label: int) -> Annotation:
    x, y, width, height = map(float, entry["bbox"])
    crowd, area = bool(int(entry.get("iscrowd") or 0)), float(entry.get("area") or 0)
    return Annotation(label, (x, y, x + width, y + height), crowd, False, area)


def _check_unique(path: Path, kind: str, ids: list[Any]) -> None:
    if repeated := [value for value, count in Counter(ids).items() if count > 1]:
        raise UserError(f"{path} uses {kind} id {some(repeated)} more than once")


def _files(path: Path, images: list[dict[str, Any]], root: Path | None) -> list[str]:
    names = [image["file_name"].replace("\\", "/") for image in images]
    if not names:
        raise UserError(f"{path} lists no images")
    root = root or _find_root(path, names[0])
    return [str(root / name) for name in names]


def _find_root(path: Path, first_name: str) -> Path:
    split = path.stem.removeprefix("instances_")
    candidates = [
        base / folder
        for base in (path.absolute().parent, path.absolute().parent.parent)
        for folder in (split, f"images/{split}", "", "images")
    ]
    for candidate in candidates:
        if (candidate / first_name).is_file():
            return candidate
    raise UserError(
        f"cannot find {first_name} near {path}: name the image folder, "
        f"with --images or as '{path}::FOLDER'"
    )
