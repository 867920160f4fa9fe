"""Detections and slot masks, drawn on their image."""

import io
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from cgsa.data.images import to_rgb
from cgsa.data.inference import image_batches
from cgsa.errors import UserError
from cgsa.evaluation.detections import Detections
from cgsa.files import write_bytes
from cgsa.modeling import DetectionModel, SlotAwareDetector
from cgsa.modeling.base import evaluating
from cgsa.precision import autocast

MASK_OPACITY = 0.6
GAP = 4


def colours(count: int) -> np.ndarray:
    """(count, 3) uint8, the same for a class in every picture."""
    names = ("tab10", "Set3", "Dark2")
    table = np.concatenate([matplotlib.colormaps[name].colors for name in names])  # type: ignore[attr-defined]
    return (255 * table[np.arange(count) % len(table)]).astype(np.uint8)


def to_picture(image: Tensor, width: int | None = None) -> Image.Image:
    """At `width`, unless that would make a tall image absurdly so."""
    picture = Image.fromarray(to_rgb(image))
    if width is None:
        return picture
    factor = min(width / picture.width, 2 * width / picture.height)
    return picture.resize([max(round(side * factor), 1) for side in picture.size])  # type: ignore[arg-type]


def draw_detections(
    image: Tensor, found: Detections, class_names: Sequence[str], width: int | None = None
) -> Image.Image:
    picture = to_picture(image, width)
    factor = picture.width / image.shape[2]
    unit = max(round(max(picture.size) / 450), 1)
    draw, font, palette = ImageDraw.Draw(picture), _font(6 + 3 * unit), colours(len(class_names))
    for box, score, label in reversed(list(zip(*found, strict=True))):
        x1, y1, x2, y2 = (box * factor).tolist()
        colour = tuple(palette[label].tolist())
        draw.rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=colour, width=unit + 1)
        text = f"{' '.join(class_names[label].split())} {score:.0%}"
        place = (x1 + 1, max(y1 - font.size - 2, 0))
        draw.rectangle(draw.textbbox(place, text, font), fill=colour)
        draw.text(place, text, "black" if sum(colour) > 380 else "white", font)
    return picture


def has_slots(model: DetectionModel) -> bool:
    return isinstance(model, SlotAwareDetector) and model.hsa is not None


def slot_masks(model: DetectionModel, image: Tensor) -> list[Tensor]:
    """(slots, grid, grid) for each level, from coarse to fine."""
    if not has_slots(model):
        raise UserError("this model has no slots to show")
    assert isinstance(model, SlotAwareDetector) and model.hsa is not None
    with evaluating(model), autocast(model.precision, model.device):
        _, slots = model.run(model.prepare([image]), reconstruct=True)
    grid = model.hsa.tokens.grid
    masks = [level.masks[0].unflatten(1, (grid, grid)) for level in slots.reconstructions]
    return [(model.lens.undo_maps(one) if model.lens else one).cpu() for one in masks]


def draw_slots(image: Tensor, masks: Sequence[Tensor], width: int | None = None) -> Image.Image:
    """The image, then each level with every pixel in the colour of the slot that owns it."""
    picture = to_picture(image, width or min(image.shape[2], 640))
    panels = [picture]
    for level in masks:
        smooth = F.interpolate(level[None], (picture.height, picture.width), mode="bilinear")
        owners = Image.fromarray(colours(len(level))[torch.max(smooth[0], 0).indices.numpy()])
        panels.append(Image.blend(picture, owners, MASK_OPACITY))
    return side_by_side(panels)


def slot_sheet(model: DetectionModel, files: Sequence[str], width: int = 320) -> Image.Image:
    """A row of `draw_slots` for each file."""
    images = [entry["image"] for (entry,) in image_batches(files, 1, skip_unreadable=True)]
    return stacked([draw_slots(image, slot_masks(model, image), width) for image in images])


def side_by_side(pictures: Sequence[Image.Image]) -> Image.Image:
    width = sum(picture.width + GAP for picture in pictures) - GAP
    sheet, left = Image.new("RGB", (width, max(one.height for one in pictures)), "white"), 0
    for picture in pictures:
        sheet.paste(picture, (left, 0))
        left += picture.width + GAP
    return sheet


def stacked(pictures: Sequence[Image.Image]) -> Image.Image:
    turned = [picture.transpose(Image.Transpose.TRANSPOSE) for picture in pictures]
    return side_by_side(turned).transpose(Image.Transpose.TRANSPOSE)


def jpeg(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=88)
    return buffer.getvalue()


def save_jpeg(path: Path, picture: Image.Image) -> None:
    write_bytes(path, jpeg(picture))


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
