"""What happens around the steps: progress, metrics, checkpoints and signals."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from detectron2.engine import HookBase, PeriodicWriter
from detectron2.utils import comm
from detectron2.utils.events import JSONWriter, TensorboardXWriter

from cgsa.console import console, progress_bar
from cgsa.distributed import sum_over_ranks
from cgsa.engine.folder import RunFolder
from cgsa.errors import StoppedBySignalError
from cgsa.health.monitor import HealthMonitor

logger = logging.getLogger(__name__)


class Every(HookBase):
    """Call `action` each `period` steps, but not after the last."""

    def __init__(self, period: int, action: Callable[[], object]) -> None:
        self.period, self.action = period, action

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if self.period > 0 and done % self.period == 0 and done < self.trainer.max_iter:
            self.action()


class CheckHealth(HookBase):
    def __init__(self, monitor: HealthMonitor, on_check: Callable[[], object]) -> None:
        self.monitor, self.on_check = monitor, on_check

    def after_step(self) -> None:
        trainer, done = self.trainer, self.trainer.iter + 1
        if self.monitor.is_due(done):
            health = self.monitor.check(done).health
            trainer.storage.put_scalar("health", health, smoothing_hint=False)
            self.on_check()


class Finish(HookBase):
    """Goes after the last check, and before the last save."""

    def after_step(self) -> None:
        if self.trainer.is_last_step:
            self.trainer.finish()


class ShowProgress(HookBase):
    """A bar on a terminal; elsewhere, and in the log, a line now and then."""

    def before_train(self) -> None:
        self.bar = progress_bar()
        self.task = self.bar.add_task(
            "Training", total=self.trainer.max_iter, completed=self.trainer.start_iter
        )
        self.bar.start()
        self.step_started = time.perf_counter()

    def after_step(self) -> None:
        trainer, now = self.trainer, time.perf_counter()
        trainer.storage.put_scalar("time", now - self.step_started)
        self.step_started = now
        self.bar.advance(self.task)
        done = trainer.iter + 1
        if done % 20 == 0 or done == trainer.max_iter:
            left = trainer.storage.history("time").median(100) * (trainer.max_iter - done)
            figures = "  ".join(
                f"{name} {value:.4g}"
                for name, (value, _) in trainer.storage.latest_with_smoothing_hint().items()
                if "loss" in name or name in ("lr", "time", "pseudo_labels")
            )
            line = (
                f"step {done}/{trainer.max_iter}  eta {timedelta(seconds=round(left))}  {figures}"
            )
            logging.getLogger("detectron2" if console.is_terminal else __name__).info(line)

    def after_train(self) -> None:
        self.bar.stop()


class SaveCheckpoints(HookBase):
    """Periodically, at the end, and when SIGTERM or Ctrl-C asks the run to stop."""

    def __init__(self, folder: RunFolder, how_to_go_on: str) -> None:
        self.folder, self.how_to_go_on = folder, how_to_go_on
        self.stop_requested = False
        self.earlier_handlers: dict[int, Any] = {}

    def before_train(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.earlier_handlers[number] = signal.signal(number, self._request_stop)

    def _request_stop(self, *_: object) -> None:
        self.stop_requested = True

    def after_step(self) -> None:
        trainer = self.trainer
        done, period = trainer.iter + 1, trainer.cfg.SOLVER.CHECKPOINT_PERIOD
        stop = bool(sum_over_ranks(torch.tensor(int(self.stop_requested), device=trainer.device)))
        final = trainer.is_last_step
        if stop or final or (period > 0 and done % period == 0):
            self.folder.save(trainer.cfg, trainer.method, trainer.state_dict(), final=final)
        if stop:
            comm.synchronize()  # the first rank to exit ends the others, even while one saves
            raise StoppedBySignalError(
                f"stopped and saved after step {done} of {trainer.max_iter}; {self.how_to_go_on}"
            )

    def after_train(self) -> None:
        for number, handler in self.earlier_handlers.items():
            signal.signal(number, handler)


def metrics_writer(folder: Path, steps: int) -> HookBase:
    """`metrics.json` and TensorBoard. Short runs write more often, so that they draw a curve."""
    period = min(max(steps // 30, 1), 20)
    writers = [
        JSONWriter(str(folder / "metrics.json"), period),
        TensorboardXWriter(str(folder), period),
    ]
    return PeriodicWriter(writers, period)
