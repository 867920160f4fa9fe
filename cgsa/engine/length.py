"""How long a run is, and the settings that follow from that."""

import math

from detectron2.config import CfgNode

WARMUP_SHARE = 0.1


def steps_for_epochs(cfg: CfgNode, epoch_size: int) -> int:
    return math.ceil(cfg.SOLVER.EPOCHS * epoch_size / cfg.SOLVER.IMS_PER_BATCH)


def set_length(cfg: CfgNode, steps: int) -> None:
    """Fix the step count, and scale to it the warm-up and average that were left open."""
    cfg.SOLVER.MAX_ITER = steps
    if cfg.SOLVER.WARMUP_ITERS < 0:
        cfg.SOLVER.WARMUP_ITERS = round(WARMUP_SHARE * steps)
    if cfg.EMA.MOMENTUM < 0:
        cfg.EMA.MOMENTUM = 1 - 1 / max(cfg.EMA.HORIZON * steps, cfg.EMA.MIN_HORIZON_STEPS)
