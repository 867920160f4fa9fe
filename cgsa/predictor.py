"""A trained model, ready for pictures."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from PIL import Image
from torch import Tensor

from cgsa.checkpoint.initialise import build_trained_model
from cgsa.checkpoint.reading import read_model
from cgsa.checkpoint.stored import StoredModel
from cgsa.console import log_to_console
from cgsa.data.images import from_pil, from_rgb, read_image
from cgsa.engine.checks import check_model_config
from cgsa.errors import UserError
from cgsa.memory import keep_freed_memory
from cgsa.modeling import DetectionModel
from cgsa.modeling.inference import freeze_for_inference
from cgsa.settings import Settings, apply, default_config

Picture = str | PathLike[str] | Image.Image | np.ndarray


class Predictor:
    def __init__(self, model: DetectionModel, role: str = "source") -> None:
        self.model = freeze_for_inference(model)
        self.role = role
        self.class_names = model.class_names

    def __call__(self, picture: Picture) -> Instances:
        """Detections, best first, in a file, a PIL image or a BGR array as OpenCV reads it."""
        return self.batch([picture])[0]

    @torch.no_grad()
    def batch(self, pictures: Sequence[Picture]) -> list[Instances]:
        outputs = self.model([{"image": _to_tensor(picture)} for picture in pictures])
        return [output["instances"].to("cpu") for output in outputs]


def load(
    model: str | PathLike[str],
    *,
    classes: Sequence[str] = (),
    names: Sequence[str] = (),
    size: int | None = None,
    variant: str | None = None,
    min_score: float = 0.0,
    device: str | None = None,
    precision: str = "auto",
) -> Predictor:
    """Open a run's folder, a published checkpoint, or a hub name or folder.

    `classes` keeps some of the model's classes; `names` names them for a file that does not.
    """
    log_to_console()
    keep_freed_memory()
    stored = read_model(str(model), variant)
    settings: dict[str, Any] = {"TEST.MIN_SCORE": min_score, "MODEL.PRECISION": precision}
    if device is not None:
        settings["MODEL.DEVICE"] = device
    cfg = config_for(stored, classes=classes, names=names, size=size, settings=settings)
    return Predictor(build_trained_model(cfg, stored), stored.role)


def config_for(
    stored: StoredModel,
    *,
    classes: Sequence[str] = (),
    names: Sequence[str] = (),
    size: int | None = None,
    settings: Settings | None = None,
    base: CfgNode | None = None,
) -> CfgNode:
    """`base` with the architecture of `stored`, and the user's choices over that."""
    cfg = base or default_config()
    if names:
        stored.settings["MODEL.CLASS_NAMES"] = list(names)
    apply(cfg, stored.settings)
    if classes:
        cfg.MODEL.KEEP_CLASSES = list(classes)
    if size is not None:
        set_size(cfg, size)
    apply(cfg, settings or {})
    check_model_config(cfg)
    return cfg


def set_size(cfg: CfgNode, size: int) -> None:
    """The short side of a model that keeps aspect, and the side of one that stretches."""
    cfg.INPUT.SIZE = (size, max(cfg.INPUT.SIZE[1], 2 * size) if cfg.INPUT.KEEP_ASPECT else size)


def _to_tensor(picture: Picture) -> Tensor:
    if isinstance(picture, Image.Image):
        return from_pil(picture)
    if not isinstance(picture, np.ndarray):
        return read_image(picture)  # type: ignore[arg-type]
    if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != 3:
        raise UserError(
            f"an array must be (H, W, 3) uint8 BGR, not {picture.shape} {picture.dtype}"
        )
    return from_rgb(picture[:, :, ::-1])
