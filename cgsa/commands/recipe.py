"""The settings that follow from the model, the images and the machine."""

import logging
import math
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import yaml
from detectron2.config import CfgNode

from cgsa.data.catalog import IMAGE_ROOT_MARK
from cgsa.engine.checks import check_model_config
from cgsa.errors import UserError
from cgsa.modeling.hub import can_refine
from cgsa.settings import Settings, apply, default_config, shipped_settings

logger = logging.getLogger(__name__)

Location = str | PathLike[str]

HOW_TO_GO_ON = "run the same command to go on"
LARGE_INPUT = 500 * 500  # pixels
# The paper's slots have 20M weights to learn, which takes many images and hours on a GPU.
PAPER_SLOTS_IMAGES, PAPER_SLOTS_MINUTES = 2500, 120
LARGEST_TEACHER_SCALE = 1.5
LEAST_STEPS = 200
FULL_RATE_BATCH = 4
CPU_HEALTH_IMAGES = 48
FROZEN_BACKBONE_RATE = 6e-5
MILD_SHIFT = 25.0  # points of AP50
COMMITTEE_EPOCHS = 16  # by then the student has learned its fixed labels
MILD_EPOCHS = 3  # after that, rare classes fade and the others gain little
REDUCED_VIEW = 0.75
DUPLICATE_IOU = 0.7


def absolute(location: Location) -> str:
    """So that a saved config works from any folder. Registered and hub names stay as they are."""
    path = Path(location).expanduser()
    return str(path.resolve()) if str(location) and path.exists() else str(location)


def data_name(data: Location, images: Location | None) -> str:
    return absolute(data) + ("" if images is None else IMAGE_ROOT_MARK + absolute(images))


def set_locations(
    cfg: CfgNode, data: str, output: Location, val: Location | None, val_images: Location | None
) -> None:
    cfg.OUTPUT_DIR = str(Path(output).expanduser().resolve())
    cfg.DATASETS.TRAIN = (data,)
    cfg.DATASETS.TEST = () if val is None else (data_name(val, val_images),)


def take_settings(cfg: CfgNode, settings: Settings) -> None:
    """The user's, before the recipe, which follows them. Apply them again to overrule it."""
    apply(cfg, settings)
    check_model_config(cfg)


def on_gpu(cfg: CfgNode) -> bool:
    return cfg.MODEL.DEVICE.startswith("cuda")


def _is_large(cfg: CfgNode) -> bool:
    return cfg.MODEL.DETECTOR == "hub" or cfg.MODEL.BACKBONE.FREEZE_NORM


def _must_economise(cfg: CfgNode) -> bool:
    """With a large pretrained model on a CPU, seeing more images is worth more than all else."""
    return _is_large(cfg) and cfg.ADAPT.TEACHER == "committee" and not on_gpu(cfg)


def fit_batch(cfg: CfgNode, images: int, settings: Settings) -> None:
    """Unless `settings` give one: the rate and the length follow the batch that will be used."""
    if "SOLVER.IMS_PER_BATCH" in settings:
        return
    large = math.prod(cfg.INPUT.SIZE) > LARGE_INPUT and not _must_economise(cfg)
    wanted = (4 if on_gpu(cfg) else 2) * (1 if large else 2)
    cfg.SOLVER.IMS_PER_BATCH = max(min(wanted, images), 2)


def fit_length(cfg: CfgNode, images: int, minutes: float | None, steps: int | None) -> None:
    """With neither given: SOLVER.EPOCHS, within what the device does in reasonable time."""
    if minutes is not None and steps is not None:
        raise UserError("give --minutes or --steps, not both")
    if any(length is not None and not 0 < length < math.inf for length in (minutes, steps)):
        raise UserError("--minutes and --steps must be over 0")
    if minutes is None and steps is None:
        steps = min(_steps_for(cfg, cfg.SOLVER.EPOCHS, images), 20_000 if on_gpu(cfg) else 1500)
    cfg.SOLVER.MINUTES, cfg.SOLVER.MAX_ITER = float(minutes or 0), steps or 0


def attach_slots(cfg: CfgNode, images: int, minutes: float | None) -> None:
    cfg.MODEL.HSA.ENABLED = True
    long_run = minutes is None or minutes >= PAPER_SLOTS_MINUTES
    if on_gpu(cfg) and images >= PAPER_SLOTS_IMAGES and long_run:
        share = cfg.MODEL.HSA.FINE_TOKEN_SHARE
        cfg.MODEL.HSA = default_config().MODEL.HSA
        cfg.MODEL.HSA.FINE_TOKEN_SHARE = share
    else:
        apply(cfg, shipped_settings("fast_slots.yaml"))


def attach_add_ons(cfg: CfgNode, settings: Settings) -> None:
    """A refiner and a lens. Only a much enlarged view shows what the model lacks without them."""
    enlarged = max(cfg.ADAPT.COMMITTEE_SCALES) >= LARGEST_TEACHER_SCALE
    if cfg.ADAPT.TEACHER == "committee" and enlarged and can_refine(cfg):
        wanted = {"MODEL.REFINE_BOXES": True, "MODEL.LENS": cfg.INPUT.KEEP_ASPECT}
        apply(cfg, {key: value for key, value in wanted.items() if key not in settings})


def fit_teacher(cfg: CfgNode, images: int, trained_size: int) -> None:
    """A model that runs under the size it came with sees more, and so teaches more, enlarged."""
    headroom = trained_size / cfg.INPUT.SIZE[0]
    largest = min(max(headroom, 1.25), 2.0)
    scales = [round(max(0.75 * largest, 1.0), 2), round(largest, 2)]
    if scales[0] == 1 and not _must_economise(cfg):  # objects may have grown as well as shrunk
        scales.insert(0, REDUCED_VIEW)
    cfg.ADAPT.COMMITTEE_SCALES = cfg.HEALTH.SCALES = scales
    if cfg.ADAPT.TEACHER == "committee":
        if _must_economise(cfg):
            _economise(cfg)
        _fit_committee(cfg, images)
    elif cfg.METHOD == "cgsa":
        _fit_mean_teacher(cfg, headroom)


def fit_shift(cfg: CfgNode, images: int, measure: Callable[[], float], settings: Settings) -> None:
    """Features that still serve are left alone: changing them costs rare classes the most."""
    if cfg.ADAPT.TEACHER != "committee" or not cfg.ADAPT.NORM_IMAGES or _is_large(cfg):
        return
    if "ADAPT.KEEP_NORMS" not in settings:
        shift = measure()
        cfg.ADAPT.KEEP_NORMS = shift < MILD_SHIFT
        fate = "stay as they are" if cfg.ADAPT.KEEP_NORMS else "are adapted too"
        logger.info("The shift is %.0f of 100, so the backbone and the norms %s", shift, fate)
    if cfg.ADAPT.KEEP_NORMS:
        cfg.SOLVER.BACKBONE_LR_FACTOR = 0.0
        if "SOLVER.EPOCHS" not in settings:
            cfg.SOLVER.EPOCHS = MILD_EPOCHS
        cfg.SOLVER.MAX_TIMED_ITER = _steps_for(cfg, cfg.SOLVER.EPOCHS, images)


def _steps_for(cfg: CfgNode, epochs: float, images: int) -> int:
    return max(round(epochs * images / cfg.SOLVER.IMS_PER_BATCH), LEAST_STEPS)


def _economise(cfg: CfgNode) -> None:
    cfg.SOLVER.BASE_LR, cfg.SOLVER.BACKBONE_LR_FACTOR = FROZEN_BACKBONE_RATE, 0.0
    cfg.HEALTH.IMAGES = CPU_HEALTH_IMAGES
    if (scale := cfg.ADAPT.COMMITTEE_SCALES[0]) >= LARGEST_TEACHER_SCALE:
        cfg.ADAPT.COMMITTEE_SCALES = [scale]


def _fit_committee(cfg: CfgNode, images: int) -> None:
    cfg.SOLVER.BASE_LR *= min(cfg.SOLVER.IMS_PER_BATCH / FULL_RATE_BATCH, 1)
    cfg.SOLVER.MAX_TIMED_ITER = _steps_for(cfg, COMMITTEE_EPOCHS, images)
    cfg.INPUT.STRONG.JITTER = 0.0  # the student is to learn the target's colours
    cfg.MODEL.EVERY_CLASS_OF_QUERY = True  # soft labels both need and teach second choices
    cfg.MODEL.DUPLICATE_IOU = DUPLICATE_IOU  # they also let two queries share an object
    if cfg.INPUT.KEEP_ASPECT:  # crops of all shapes would have to be padded to one
        cfg.INPUT.SOURCE.ZOOM_OUT = cfg.INPUT.SOURCE.IOU_CROP = 0.0
        cfg.INPUT.SOURCE.SHAKE = 1.0


def _fit_mean_teacher(cfg: CfgNode, headroom: float) -> None:
    apply(cfg, shipped_settings("command/mean_teacher.yaml"))
    hub = cfg.MODEL.HUB_CONFIG
    if hub and yaml.safe_load(hub)["config"]["model_type"] == "detr":
        apply(cfg, shipped_settings("command/softmax.yaml"))
    if cfg.INPUT.KEEP_ASPECT:
        larger = min(max(headroom, 1.0), LARGEST_TEACHER_SCALE)
        cfg.ADAPT.TEACHER_SCALE = larger
        cfg.INPUT.TRAIN_SCALES = sorted({round(larger / LARGEST_TEACHER_SCALE, 2), 1.0})
