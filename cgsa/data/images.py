"""Finding and reading pictures. A picture is always what a viewer shows: upright, 8-bit RGB."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from cgsa.errors import UserError, first_line

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
    ".gif",
    ".avif",
)
MAX_PIXELS = 80_000_000

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImageError(UserError):
    pass


def find_files(folder: str | Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[str]:
    """Sorted paths at any depth, without hidden files and the clutter that archives leave."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and os.path.realpath(os.path.join(parent, name)) not in visited
        ]
        found += [
            os.path.join(parent, name)
            for name in names
            if name.lower().endswith(suffixes) and not name.startswith(".")
        ]
    return sorted(found)


def find_images(folder: str | Path) -> list[str]:
    files = find_files(folder)
    if not files:
        raise UserError(f"there are no images in {folder} (looked for {' '.join(IMAGE_SUFFIXES)})")
    return files


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels; shrink or tile it")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise UnreadableImageError(f"cannot read image {path}: {cause}") from error


def read_header(path: str | Path) -> tuple[int, int, int]:
    """Upright width and height, and the EXIF orientation, without decoding."""
    with open_image(path) as image:
        orientation = _orientation(image)
        width, height = image.size[::-1] if orientation >= 5 else image.size
        return width, height, orientation


def read_image(path: str | Path) -> Tensor:
    with open_image(path) as image:
        return from_pil(image)


def from_pil(image: Image.Image) -> Tensor:
    """(3, H, W) uint8."""
    if (turn := _TO_UPRIGHT.get(_orientation(image))) is not None:
        image = image.transpose(turn)
    if image.mode == "F":
        raise UnreadableImageError("floating-point pixels have no fixed range: save 8 or 16 bits")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16 bits at 255, which turns most pictures white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return from_rgb(np.array(image if image.mode == "RGB" else image.convert("RGB")))


def from_rgb(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(pixels)).permute(2, 0, 1)


def to_rgb(image: Tensor) -> np.ndarray:
    return np.ascontiguousarray(image.permute(1, 2, 0).numpy())


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    # The base method reads only the header; PNG's override decodes the whole picture.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return orientation if orientation in _TO_UPRIGHT else 1
