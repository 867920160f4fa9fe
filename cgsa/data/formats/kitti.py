"""KITTI's `label_2` text files. The benchmark has cars only, and vans are not cars."""

from pathlib import Path

from cgsa.data.images import find_images
from cgsa.data.records import Annotation, Dataset, parsing

FIELDS = 15


def read_kitti(images: Path, labels: Path) -> Dataset:
    dataset = Dataset(["car"])
    for file in map(Path, find_images(images)):
        dataset.add_checked(file, file.stem, None, read_cars(labels / f"{file.stem}.txt"))
    return dataset


def read_cars(path: Path) -> list[Annotation]:
    cars = []
    with parsing(path, "a KITTI label file"):
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            fields = line.split()
            if 0 < len(fields) < FIELDS:
                raise ValueError(f"line {number} has {len(fields)} fields, not {FIELDS}")
            if fields and fields[0].lower() == "car":
                x1, y1, x2, y2 = map(float, fields[4:8])
                cars.append(Annotation(0, (x1, y1, x2, y2)))
    return cars
