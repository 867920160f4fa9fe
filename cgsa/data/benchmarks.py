"""The papers' data sets, as their makers ship them, under $DETECTRON2_DATASETS."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from detectron2.data import MetadataCatalog
from detectron2.data.datasets.pascal_voc import CLASS_NAMES as VOC_CLASSES

from cgsa.data.catalog import Reader, read_bare, register
from cgsa.data.formats.bdd import bdd_images, read_bdd
from cgsa.data.formats.cityscapes import CLASSES, cityscapes_images, read_cityscapes
from cgsa.data.formats.kitti import read_kitti
from cgsa.data.formats.voc import read_voc, voc_images
from cgsa.data.images import find_images
from cgsa.data.records import Dataset
from cgsa.errors import UserError

logger = logging.getLogger(__name__)

FOG_DENSITIES = ("0.005", "0.01", "0.02")
BDD_LABELS = {"2018": "bdd100k_labels_images_{}.json", "2020": "det_20/det_{}.json"}
BDD_TIMES = {"daytime": "daytime", "night": "night", "dawn_dusk": "dawn/dusk", "all": None}
BDD_COUNTS = {"2018_train_daytime": 36_728, "2018_val_daytime": 5_258, "2018_val_all": 10_000}


def register_benchmarks() -> None:
    _register_cityscapes()
    _register_bdd()
    kitti = ["kitti/training/image_2", "kitti/training/label_2"]
    _add("kitti_train", ["car"], 7_481, kitti, read_kitti, find_images, unlabelled_needs=1)
    _add_voc("sim10k_train", "sim10k/VOC2012", None, 10_000, ["car"])
    _add_voc("pascal_voc_2007_trainval", "VOC2007", "trainval", 5_011)
    _add_voc("pascal_voc_2007_test", "VOC2007", "test", 4_952)
    _add_voc("pascal_voc_2012_trainval", "VOC2012", "trainval", 11_540)
    _add_voc("clipart1k_train", "clipart", "train", 500)
    _add_voc("clipart1k_test", "clipart", "test", 500)
    _add_voc("clipart1k_all", "clipart", None, 1_000)
    _add("coco_train2017_images", [], 118_287, ["coco/train2017"], read_bare, find_images)


def _register_cityscapes() -> None:
    fogs = {density: [density] for density in FOG_DENSITIES} | {"all": list(FOG_DENSITIES)}
    for split, count in [("train", 2_975), ("val", 500)]:
        variants = [(f"cityscapes_{split}", "leftImg8bit", list[str]())]
        variants += [
            (f"foggy_cityscapes_{split}_{name}", "leftImg8bit_foggy", fog)
            for name, fog in fogs.items()
        ]
        for name, folder, fog in variants:
            _add(
                name,
                CLASSES,
                count * max(len(fog), 1),
                [f"cityscapes/{folder}/{split}", f"cityscapes/gtFine/{split}"],
                partial(read_cityscapes, fog=fog),
                partial(cityscapes_images, fog=fog),
                unlabelled_needs=1,
            )


def _register_bdd() -> None:
    for (year, labels), split, (name, time) in product(
        BDD_LABELS.items(), ["train", "val"], BDD_TIMES.items()
    ):
        _add(
            f"bdd100k_{year}_{split}_{name}",
            CLASSES,
            BDD_COUNTS.get(f"{year}_{split}_{name}"),
            [f"bdd100k/images/100k/{split}", f"bdd100k/labels/{labels.format(split)}"],
            partial(read_bdd, time_of_day=time),
            partial(bdd_images, time_of_day=time),
        )


def _add_voc(
    name: str, folder: str, split: str | None, count: int, classes: Sequence[str] = VOC_CLASSES
) -> None:
    parts = [f"{folder}/JPEGImages", *([f"{folder}/ImageSets/Main/{split}.txt"] if split else [])]

    def read(images: Path, *rest: Path) -> Dataset:
        return read_voc(images.parent, split=rest[0] if split else None, class_names=classes)

    def list_images(images: Path, ids: Path | None = None) -> list[str]:
        return voc_images(images.parent, split=ids)

    _add(
        name,
        classes,
        count,
        [*parts, f"{folder}/Annotations"],
        read,
        list_images,
        unlabelled_needs=len(parts),
    )


def _add(
    name: str,
    classes: Sequence[str],
    official_count: int | None,
    parts: Sequence[str],
    read: Callable[..., Dataset],
    list_images: Callable[..., list[str]],
    *,
    unlabelled_needs: int | None = None,
) -> None:
    """`read` is given the paths of all `parts`, and `list_images` the first `unlabelled_needs`."""

    def locate(needed: Sequence[str]) -> list[Path]:
        root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
        if missing := [part for part in needed if not (root / part).exists()]:
            raise UserError(
                f"{name} expects {' and '.join(parts)} under $DETECTRON2_DATASETS "
                f"(now {root.absolute()}), and {missing[0]} is not there"
            )
        return [root / part for part in needed]

    def check_count(count: int) -> None:
        if official_count not in (None, count):
            logger.warning("%s has %d images; the official set has %d", name, count, official_count)

    def labelled() -> Dataset:
        dataset = read(*locate(parts))
        check_count(len(dataset.records))
        return dataset

    def images() -> list[str]:
        files = list_images(*locate(parts[:unlabelled_needs]))
        check_count(len(files))
        return files

    register(name, Reader(labelled, images))
    MetadataCatalog.get(name).set(thing_classes=list(classes))
