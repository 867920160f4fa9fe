"""Turning minutes into steps by timing a rehearsal."""

import bisect
import logging
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from cgsa.committee.polling import look
from cgsa.data.samples import spread
from cgsa.engine.length import set_length
from cgsa.engine.trainer import Trainer

logger = logging.getLogger(__name__)

REHEARSAL_SHARE = 0.06
MAX_REHEARSAL_SECONDS = 30
REHEARSAL_IMAGES = 12
NEGLIGIBLE_PHASE = 0.01
SLACK = 1.03  # a real run also saves, logs and finds more objects as it goes
FINISHING_PASSES = 1.5  # one through the model, and a half for the fit and its check
ENDLESS = 10**8  # steps, so that no phase ends while it is being timed


def steps_until(deadline: float, cfg: CfgNode, build: Callable[[CfgNode], Trainer]) -> int:
    """How many steps a new trainer can take before `time.perf_counter()` reaches `deadline`."""
    logger.info("Timing a few steps to fit %g minutes", cfg.SOLVER.MINUTES)
    endless, started = cfg.clone(), time.perf_counter()
    set_length(endless, ENDLESS)
    trainer = build(endless)
    building = time.perf_counter() - started
    seconds_of = _rehearse(trainer, 60 * cfg.SOLVER.MINUTES)
    left = deadline - time.perf_counter() - building
    steps = bisect.bisect(
        range(1, (cfg.SOLVER.MAX_TIMED_ITER or ENDLESS) + 1), left, key=seconds_of
    )
    if steps < 1:
        logger.warning("The time is used up before training starts; taking one step")
    return comm.all_gather(max(steps, 1))[0]


def _rehearse(trainer: Trainer, budget_seconds: float) -> Callable[[int], float]:
    """From a number of steps to the seconds that such a run takes. The trainer is spent."""
    method, monitor = trainer.method, trainer.monitor
    allowed = min(REHEARSAL_SHARE * budget_seconds, MAX_REHEARSAL_SECONDS)
    whole = method.data
    few = replace(whole, unlabelled=spread(whole.unlabelled, REHEARSAL_IMAGES))
    per_step = per_phase_image = per_pass = 0.0
    logging.disable(logging.INFO)
    try:
        with EventStorage() as trainer.storage:
            for start, end in pairwise([*method.phase_starts, ENDLESS]):
                share = (end - start) / ENDLESS
                if share < NEGLIGIBLE_PHASE:
                    continue
                trainer.iter, method.data = start, few
                if start == 0:
                    trainer.begin_phase()  # the first call's extra cost must not be scaled up
                images = max(method.images_to_begin_phase(ENDLESS), 1)
                per_phase_image += _timed(trainer.begin_phase) / images
                method.data = whole
                per_step += share * _seconds_per_step(trainer, share * allowed)
        if monitor is not None or method.images_to_finish(ENDLESS):
            per_pass = _timed(lambda: look(method.deployed, few.unlabelled)) / len(few.unlabelled)
    finally:
        logging.disable(logging.NOTSET)
    return lambda steps: (
        SLACK * per_step * steps
        + per_phase_image * method.images_to_begin_phase(steps)
        + per_pass * FINISHING_PASSES * method.images_to_finish(steps)
        + per_pass * (monitor.passes(steps) if monitor else 0)
    )


def _seconds_per_step(trainer: Trainer, allowed: float) -> float:
    seconds: list[float] = []
    while not all(comm.all_gather(len(seconds) >= 4 and sum(seconds[2:]) >= allowed)):
        trainer.iter += 1
        seconds.append(_timed(trainer.run_step))
    # The first two steps also allocate memory and choose kernels.
    return statistics.mean(seconds[2:])


def _timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started
