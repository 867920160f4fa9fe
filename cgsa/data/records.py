"""The one place where any format's annotations become Detectron2 dicts."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.structures import BoxMode

from cgsa.data.images import read_header
from cgsa.errors import UserError, first_line

logger = logging.getLogger(__name__)

Record = dict[str, Any]
Corners = tuple[float, float, float, float]


class Annotation(NamedTuple):
    label: int
    corners: Corners  # x1, y1, x2, y2 in pixels
    crowd: bool = False  # neither learned nor scored
    difficult: bool = False  # not scored by the VOC protocols
    area: float | None = None  # for AP by size; the box's if there is none


@dataclass
class Dataset:
    class_names: Sequence[str]
    records: list[Record] = field(default_factory=list)
    category_ids: Sequence[int] = ()  # of result files; empty: 1, 2, ...
    unscored: Sequence[str] = ()  # classes that a benchmark leaves out of its mean
    repairs: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.class_names = [str("" if name is None else name).strip() for name in self.class_names]
        if "" in self.class_names:
            raise ValueError("a class has no name")
        self.category_ids = self.category_ids or range(1, len(self.class_names) + 1)

    def add(
        self,
        file: str | Path,
        image_id: int | str,
        size: tuple[int, int],
        annotations: Iterable[Annotation],
    ) -> None:
        """Add an image whose upright (width, height) is known."""
        width, height = size
        objects = []
        for label, corners, crowd, difficult, area in annotations:
            x1, y1, x2, y2 = corners
            if not (0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height):
                x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
                if not (x1 < x2 and y1 < y2 and math.isfinite(sum(corners))):
                    self.repairs["dropped, being empty or outside the image"] += 1
                    continue
                # Rounding in the file is not worth a report.
                if max(-corners[0], -corners[1], corners[2] - width, corners[3] - height) > 0.1:
                    self.repairs["clipped to the image"] += 1
            objects.append(
                {
                    "bbox": [x1, y1, x2, y2],
                    "bbox_mode": BoxMode.XYXY_ABS,
                    "category_id": label,
                    "iscrowd": int(crowd),
                    "difficult": difficult,
                    "area": area or (x2 - x1) * (y2 - y1),
                }
            )
        self.records.append(
            {
                "file_name": str(file),
                "image_id": image_id,
                "width": width,
                "height": height,
                "annotations": objects,
            }
        )

    def add_checked(
        self,
        file: str | Path,
        image_id: int | str,
        declared_size: tuple[int, int] | None,
        annotations: Iterable[Annotation],
    ) -> None:
        """Add an image after comparing it with the size that its boxes were drawn on."""
        width, height, orientation = read_header(file)
        if declared_size not in (None, (width, height)):
            if orientation < 5 or declared_size != (height, width):
                raise UserError(
                    f"{file} is {width}x{height} but was annotated at "
                    f"{'x'.join(map(str, declared_size or ()))}: use the original images"
                )
            annotations = [
                one._replace(corners=_turn_upright(one.corners, orientation, width, height))
                for one in annotations
            ]
        self.add(file, image_id, (width, height), annotations)

    def report_repairs(self, name: str) -> None:
        for repair, count in self.repairs.items():
            logger.warning("%s: %d boxes %s", name, count, repair)


def _turn_upright(corners: Corners, orientation: int, width: int, height: int) -> Corners:
    """For boxes drawn by a tool that ignored a quarter turn in EXIF."""
    y1, x1, y2, x2 = corners
    if orientation in (6, 7):
        x1, x2 = width - x2, width - x1
    if orientation in (7, 8):
        y1, y2 = height - y2, height - y1
    return x1, y1, x2, y2


@contextmanager
def parsing(path: str | Path, expected: str) -> Iterator[None]:
    """Name the file, and what it should have been, when reading it fails."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot read {error.filename or path}: {error.strerror}") from error
    except KeyError as error:
        raise UserError(f"{path} is not {expected}: {error} is missing") from error
    except (ValueError, TypeError, IndexError, AttributeError, SyntaxError, OverflowError) as error:
        raise UserError(f"{path} is not {expected}: {first_line(error)}") from error
