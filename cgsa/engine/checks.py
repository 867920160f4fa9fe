"""Settings that have the right type and still make no sense."""

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY
from detectron2.utils import comm

from cgsa.errors import UserError, check_choice, first_line
from cgsa.methods import METHODS
from cgsa.precision import compute_dtype
from cgsa.settings import flatten

_POSITIVE = (
    "SOLVER.IMS_PER_BATCH SOLVER.ACCUMULATE SOLVER.EPOCHS TEST.IMS_PER_BATCH "
    "TEST.DETECTIONS_PER_IMAGE MODEL.HSA.SLOTS MODEL.HSA.DEPTH MODEL.HSA.GRID MODEL.HSA.WIDTH "
    "MODEL.HSA.FINE_TOKEN_SHARE MODEL.RTDETR.QUERIES MODEL.RTDETR.LAYERS ADAPT.TEACHER_SCALE "
    "ADAPT.CONTRAST.TEMPERATURE EMA.HORIZON EMA.MIN_HORIZON_STEPS SSAL.PASSES "
    "HEALTH.CHECKS HEALTH.IMAGES ADAPT.MAX_REPEATS MODEL.DUPLICATE_IOU"
)
_NOT_NEGATIVE = (
    "SOLVER.MAX_ITER SOLVER.MINUTES SOLVER.BASE_LR SOLVER.CLIP_NORM SOLVER.CHECKPOINTS_KEPT "
    "DATALOADER.NUM_WORKERS ADAPT.NORM_IMAGES ADAPT.TEACHER_PERIOD ADAPT.REFIT_IMAGES "
    "ADAPT.THRESHOLD.HIGH ADAPT.THRESHOLD.LOW SOLVER.MAX_TIMED_ITER"
)
_AT_MOST_ONE = (
    "EMA.MOMENTUM ADAPT.THRESHOLD.HIGH ADAPT.THRESHOLD.LOW ADAPT.CONTRAST.MOMENTUM ADAPT.NMS "
    "MODEL.HSA.FINE_TOKEN_SHARE MODEL.DUPLICATE_IOU INPUT.FLIP"
)
_TRAINING_CHOICES = {
    "METHOD": list(METHODS),
    "SOLVER.OPTIMIZER": ["adamw", "sgd"],
    "SOLVER.WARMUP_METHOD": ["linear", "constant"],
    "ADAPT.TEACHER": ["ema", "periodic", "committee"],
    "ADAPT.THRESHOLD.SCHEDULE": ["cosine", "fixed", "exponential", "sigmoid"],
    "SSAL.ANCHORS": ["uncertain", "unlabelled", "certain"],
}


def check_model_config(cfg: CfgNode) -> None:
    values = dict(flatten(cfg))
    for keys, holds, rule in [
        (_POSITIVE, lambda value: value > 0, "over 0"),
        (_NOT_NEGATIVE, lambda value: value >= 0, "at least 0"),
        (_AT_MOST_ONE, lambda value: value <= 1, "at most 1"),
    ]:
        for key in keys.split():
            if not holds(values[key]):
                raise UserError(f"{key} is {values[key]}, and must be {rule}")
    for key in ("INPUT.TRAIN_SCALES", "ADAPT.COMMITTEE_SCALES", "HEALTH.SCALES"):
        scales = values[key]
        if not scales or not all(type(scale) in (int, float) and scale > 0 for scale in scales):
            raise UserError(f"{key} is {scales}, and must be numbers over 0")
    size = cfg.INPUT.SIZE
    if len(size) != 2 or not all(type(side) is int and side >= 32 for side in size):
        raise UserError(f"INPUT.SIZE is {size}, and must be two whole numbers of at least 32")
    if cfg.INPUT.KEEP_ASPECT and cfg.MODEL.DETECTOR == "rtdetr" and _is_slot_aware(cfg):
        raise UserError("RT-DETR has no padding mask: leave INPUT.KEEP_ASPECT False")
    if cfg.MODEL.LENS and not (cfg.INPUT.KEEP_ASPECT and _is_slot_aware(cfg)):
        raise UserError("MODEL.LENS needs a query-based detector with INPUT.KEEP_ASPECT")
    check_choice("INPUT.FORMAT", cfg.INPUT.FORMAT, ["RGB"])
    for key, registry in [
        ("MODEL.META_ARCHITECTURE", META_ARCH_REGISTRY),
        ("MODEL.BACKBONE.NAME", BACKBONE_REGISTRY),
    ]:
        check_choice(key, values[key], [name for name, _ in registry])
    try:
        device = torch.empty(0, device=cfg.MODEL.DEVICE).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"MODEL.DEVICE {cfg.MODEL.DEVICE} is not usable: {first_line(error)}"
        ) from error
    compute_dtype(cfg.MODEL.PRECISION, device)


def check_training_config(cfg: CfgNode) -> None:
    check_model_config(cfg)
    values = dict(flatten(cfg))
    for key, choices in _TRAINING_CHOICES.items():
        check_choice(key, values[key], choices)
    _check_method_suits_model(cfg)
    if not cfg.DATASETS.TRAIN:
        raise UserError("DATASETS.TRAIN is empty: give a registered name or a path")
    solver, ranks = cfg.SOLVER, comm.get_world_size()
    if solver.IMS_PER_BATCH % (solver.ACCUMULATE * ranks):
        raise UserError(
            f"SOLVER.IMS_PER_BATCH {solver.IMS_PER_BATCH} does not divide among {ranks} "
            f"processes and SOLVER.ACCUMULATE {solver.ACCUMULATE} passes"
        )


def _check_method_suits_model(cfg: CfgNode) -> None:
    if cfg.METHOD == "cgsa" and not _is_slot_aware(cfg):
        raise UserError("CGSA needs a query-based detector: adapt FCOS with --method ssal")
    if cfg.METHOD == "hsa_pretraining" and not cfg.MODEL.HSA.ENABLED:
        raise UserError("METHOD hsa_pretraining needs MODEL.HSA.ENABLED True")
    if cfg.HEALTH.ENABLED and cfg.METHOD not in ("cgsa", "ssal"):
        raise UserError(f"HEALTH.ENABLED judges an adaptation, and METHOD is {cfg.METHOD}")
    if cfg.METHOD != "ssal":
        return
    if _is_slot_aware(cfg):
        raise UserError("SSAL adapts FCOS: make the source model with `cgsa train --model fcos`")
    if not cfg.DATASETS.SOURCE:
        raise UserError("SSAL needs labelled source data in DATASETS.SOURCE")
    if len(cfg.SSAL.ROUNDS) != len(cfg.SSAL.ROUND_LR_FACTORS) or sum(cfg.SSAL.ROUNDS) <= 0:
        raise UserError("SSAL.ROUNDS and SSAL.ROUND_LR_FACTORS need one entry for each round")


def _is_slot_aware(cfg: CfgNode) -> bool:
    return cfg.MODEL.META_ARCHITECTURE == "SlotAwareDetector"
