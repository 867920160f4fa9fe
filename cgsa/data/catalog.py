"""Data sets by registered name or by path, through Detectron2's catalogs."""

import difflib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from cgsa.data.formats.coco import coco_images, read_coco
from cgsa.data.formats.voc import is_voc, read_voc, voc_images
from cgsa.data.formats.yolo import read_yolo, yolo_images
from cgsa.data.images import find_images
from cgsa.data.records import Annotation, Dataset, Record
from cgsa.errors import UserError
from cgsa.memory import collector_paused

IMAGE_ROOT_MARK = "::"  # "annotations.json::images" names the image folder too


class Reader(NamedTuple):
    labelled: Callable[[], Dataset]
    images: Callable[[], list[str]]  # must work without the labels


_READERS: dict[str, Reader] = {}


def register(name: str, reader: Reader) -> None:
    """Nothing is read until the data set is used."""
    if name not in DatasetCatalog:
        DatasetCatalog.register(name, lambda: load_dataset(name).records)
    _READERS[name] = reader


@collector_paused()
def load_dataset(name: str, split: str = "val") -> Dataset:
    """Read anew on every call. `split` applies to a YOLO file, which holds several."""
    reader = _reader(name, split)
    dataset = reader.labelled() if reader else _from_foreign_registration(name)
    dataset.report_repairs(name)
    if reader:
        metadata = MetadataCatalog.get(name)
        described = {
            "thing_classes": list(dataset.class_names),
            "thing_dataset_id_to_contiguous_id": {
                category_id: label for label, category_id in enumerate(dataset.category_ids)
            },
        }
        vars(metadata).update(described)  # `set` refuses a change, but the file may have changed
    return dataset


def image_files(name: str) -> list[str]:
    """Paths and nothing else, in an order that labels cannot affect."""
    reader = _reader(name, "train")
    return sorted(reader.images() if reader else (r["file_name"] for r in DatasetCatalog.get(name)))


def _reader(name: str, split: str) -> Reader | None:
    """None for a data set that someone else registered."""
    location, _, root = name.partition(IMAGE_ROOT_MARK)
    path = Path(location).expanduser()
    if name in DatasetCatalog and not MetadataCatalog.get(name).get("by_path"):
        return _READERS.get(name)
    if not location or not path.exists():
        close = difflib.get_close_matches(name, DatasetCatalog.list(), 1, 0.8)
        hint = f"; try {close[0]}" if close else ""
        raise UserError(f"'{location}' is neither a path nor a registered data set{hint}")
    if root and not Path(root).expanduser().is_dir():
        raise UserError(f"there is no image folder '{root}'")
    register(name, _reader_of_path(path, Path(root).expanduser() if root else None, split))
    MetadataCatalog.get(name).set(by_path=True)
    return _READERS[name]


def _reader_of_path(path: Path, root: Path | None, split: str) -> Reader:
    if path.is_dir():
        return Reader(partial(_read_folder, path, root), partial(voc_images, path, root))
    match path.suffix.lower():
        case ".json":
            return Reader(partial(read_coco, path, root), partial(coco_images, path, root))
        case ".yaml" | ".yml":
            return Reader(
                partial(read_yolo, path, root, split=split),
                partial(yolo_images, path, root, split=split),
            )
        case ".txt" if path.absolute().parent.parent.name == "ImageSets":
            folder = path.absolute().parents[2]
            return Reader(
                partial(read_voc, folder, root, split=path),
                partial(voc_images, folder, root, split=path),
            )
    raise UserError(f"{path} is not a folder, COCO .json, YOLO .yaml or VOC ImageSets/Main list")


def _read_folder(folder: Path, root: Path | None) -> Dataset:
    return read_voc(folder, root) if is_voc(folder) else read_bare(root or folder)


def read_bare(folder: Path) -> Dataset:
    dataset = Dataset([])
    for image_id, file in enumerate(find_images(folder), 1):
        dataset.add_checked(file, image_id, None, [])
    return dataset


def _from_foreign_registration(name: str) -> Dataset:
    try:
        records: list[Record] = DatasetCatalog.get(name)
    except OSError as error:
        raise UserError(f"cannot read data set {name}: {error}") from error
    metadata = MetadataCatalog.get(name)
    ids = metadata.get("thing_dataset_id_to_contiguous_id", {})
    dataset = Dataset(metadata.get("thing_classes", []), category_ids=sorted(ids, key=ids.get))
    for index, record in enumerate(records):
        objects = [
            Annotation(
                one["category_id"],
                tuple(BoxMode.convert(list(one["bbox"]), one["bbox_mode"], BoxMode.XYXY_ABS)),
                bool(one.get("iscrowd")),
                bool(one.get("difficult")),
                one.get("area"),
            )
            for one in record.get("annotations", [])
        ]
        size = (record["width"], record["height"]) if "width" in record else None
        dataset.add_checked(record["file_name"], record.get("image_id", index), size, objects)
    return dataset
