"""Cityscapes and Foggy Cityscapes, with boxes taken from the instance masks."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import find_objects

from cgsa.data.cache import cached
from cgsa.data.images import find_images, open_image
from cgsa.data.records import Annotation, Dataset, parsing
from cgsa.errors import UserError

CLASS_IDS = {
    "person": 24,
    "rider": 25,
    "car": 26,
    "truck": 27,
    "bus": 28,
    "train": 31,
    "motorcycle": 32,
    "bicycle": 33,
}
CLASSES = list(CLASS_IDS)
_LABELS = {class_id: label for label, class_id in enumerate(CLASS_IDS.values())}


def cityscapes_images(folder: Path, fog: Sequence[str] = ()) -> list[str]:
    """`fog` lists densities as the file names spell them."""
    endings = tuple(f"_leftImg8bit_foggy_beta_{one}.png" for one in fog) or ("_leftImg8bit.png",)
    files = [file for file in find_images(folder) if file.endswith(endings)]
    if not files:
        raise UserError(f"there is no *{endings[0]} in {folder}")
    return files


def read_cityscapes(images: Path, masks: Path, fog: Sequence[str] = ()) -> Dataset:
    files = [Path(file) for file in cityscapes_images(images, fog)]
    scenes = [file.name.partition("_leftImg8bit")[0] for file in files]
    mask_files = {
        scene: masks / file.parent.name / f"{scene}_gtFine_instanceIds.png"
        for scene, file in zip(scenes, files, strict=True)
    }

    def scan() -> dict[str, Any]:
        with ThreadPoolExecutor() as pool:
            return dict(zip(mask_files, pool.map(_read_mask, mask_files.values()), strict=True))

    with parsing(masks, "a Cityscapes gtFine folder"):
        scanned = cached("cityscapes", list(mask_files.values()), scan)
    dataset = Dataset(CLASSES)
    for scene, file in zip(scenes, files, strict=True):
        size, objects = scanned[scene]
        dataset.add_checked(file, file.stem, tuple(size), (Annotation(*one) for one in objects))
    return dataset


def _read_mask(path: Path) -> tuple[tuple[int, int], list[Annotation]]:
    with open_image(path) as image:
        ids, size = np.asarray(image), image.size
    objects = []
    for instance, extent in enumerate(find_objects(ids), 1):
        # An id under 1000 is a class alone: a crowd whose members are not told apart.
        label = _LABELS.get(instance // 1000 or instance) if extent else None
        if label is not None:
            rows, columns = extent
            corners = (columns.start, rows.start, columns.stop, rows.stop)
            area = int(np.count_nonzero(ids[extent] == instance))
            objects.append(Annotation(label, corners, instance < 1000, area=area))
    return size, objects
