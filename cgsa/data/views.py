"""What a model is shown of an image. Colour draws from torch's generator, the rest from numpy's."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.transforms import v2

from cgsa.data.framing import Window
from cgsa.data.images import from_rgb, read_image, to_rgb
from cgsa.data.samples import Sample
from cgsa.geometry import ResizeRule


@dataclass(frozen=True, kw_only=True)
class LabelledView:
    """Gives Detectron2's training dicts. Each augmentation is named by its probability."""

    resize: ResizeRule
    flip: float = 0.0
    photometric: float = 0.0
    zoom_out: float = 0.0
    max_zoom_out: float = 4.0
    iou_crop: float = 0.0
    min_crop: float = 0.3
    shake: float = 0.0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "LabelledView":
        node = cfg.INPUT.SOURCE
        return cls(
            resize=ResizeRule.from_config(cfg),
            flip=cfg.INPUT.FLIP,
            photometric=node.PHOTOMETRIC,
            zoom_out=node.ZOOM_OUT,
            max_zoom_out=node.MAX_ZOOM_OUT,
            iou_crop=node.IOU_CROP,
            min_crop=node.MIN_CROP,
            shake=node.SHAKE,
        )

    def plain(self) -> "LabelledView":
        return LabelledView(resize=self.resize, flip=self.flip)

    def __call__(self, sample: Sample, random: np.random.Generator) -> dict[str, Any]:
        image = read_image(sample.file)
        window = Window.whole(image).maybe_flipped(self.flip, random)
        if random.random() < self.zoom_out:
            window = window.zoomed_out(self.max_zoom_out, random)
        if random.random() < self.iou_crop:
            window = window.cropped(sample.boxes, self.min_crop, random)
        size = self.resize.output_size(window.height, window.width)
        if self.shake and random.random() < self.shake:  # after `size`, which rounding would move
            window = window.shaken(random)
        image = window.render(image, size)
        if self.photometric:
            image = v2.RandomPhotometricDistort(p=self.photometric)(image.contiguous())
        boxes, shown = window.place(sample.boxes, size)
        instances = Instances(
            size,
            gt_boxes=Boxes(torch.from_numpy(boxes[shown])),
            gt_classes=torch.from_numpy(sample.classes[shown]),
        )
        return {"file_name": sample.file, "image": image, "instances": instances}


@dataclass(frozen=True, kw_only=True)
class WeakView:
    resize: ResizeRule
    flip: float = 0.0
    scale: float = 1.0

    def __call__(self, file: str, random: np.random.Generator) -> dict[str, Any]:
        image = read_image(file)
        window = Window.whole(image).maybe_flipped(self.flip, random)
        size = self.resize.output_size(window.height, window.width, self.scale)
        return {"file_name": file, "image": window.render(image, size)}


@dataclass(frozen=True, kw_only=True)
class StrongColour:
    jitter: float
    jitter_strength: tuple[float, float, float, float]
    grey: float
    blur: float
    blur_sigma: tuple[float, float]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "StrongColour":
        return cls(**{key.lower(): value for key, value in cfg.INPUT.STRONG.items()})

    def __call__(self, image: Tensor, random: np.random.Generator) -> Tensor:
        if random.random() < self.jitter:
            image = v2.ColorJitter(*self.jitter_strength)(image.contiguous())
        if random.random() < self.grey:
            image = v2.functional.rgb_to_grayscale(image, 3)
        if random.random() < self.blur:
            sigma = random.uniform(*self.blur_sigma)
            image = from_rgb(cv2.GaussianBlur(to_rgb(image), (0, 0), sigma))
        return image


@dataclass(frozen=True)
class WeakAndStrongViews:
    """The two share one geometry, so normalised boxes found in one hold in the other."""

    weak: WeakView
    colour: StrongColour

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "WeakAndStrongViews":
        scale = max(cfg.ADAPT.TEACHER_SCALE, 1.0)
        weak = WeakView(resize=ResizeRule.from_config(cfg), flip=cfg.INPUT.FLIP, scale=scale)
        return cls(weak, StrongColour.from_config(cfg))

    def __call__(self, file: str, random: np.random.Generator) -> dict[str, Any]:
        entry = self.weak(file, random)
        return entry | {"strong": self.colour(self.weak.resize(entry["image"]), random)}


@dataclass(frozen=True)
class StudentView:
    """Of an image that has its pseudo-labels already, which may therefore be cropped and shrunk."""

    framing: LabelledView
    colour: StrongColour

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "StudentView":
        framing = replace(LabelledView.from_config(cfg), photometric=0.0)
        return cls(framing, StrongColour.from_config(cfg))

    def __call__(self, sample: Sample, random: np.random.Generator) -> dict[str, Any]:
        entry = self.framing(sample, random)
        return entry | {"image": self.colour(entry["image"], random)}
