"""Turning minutes into steps by timing a rehearsal."""

import statistics
import time

from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from cgsa.engine.trainer import Trainer

REHEARSAL_SHARE = 0.04
MAX_REHEARSAL_SECONDS = 40


def seconds_per_step(rehearsal: Trainer, budget_seconds: float) -> tuple[float, float]:
    """The time of a step, and of the one-off work before the first. The trainer is spent."""
    allowed = min(REHEARSAL_SHARE * budget_seconds, MAX_REHEARSAL_SECONDS)
    seconds: list[float] = []
    with EventStorage() as rehearsal.storage:
        while not all(comm.all_gather(len(seconds) >= 4 and sum(seconds[2:]) >= allowed)):
            rehearsal.iter, started = len(seconds), time.perf_counter()
            rehearsal.run_step()
            seconds.append(time.perf_counter() - started)
    # The first two steps also allocate memory and choose kernels.
    step = statistics.mean(seconds[2:])
    return comm.all_gather((step, max(seconds[0] - step, 0)))[0]
