"""The training step: precision, accumulation, clipping and skipped steps, for every method."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import SimpleTrainer, create_ddp_model
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import Tensor

from cgsa.data.loader import Batch, Batches, prefetch
from cgsa.distributed import mean_over_ranks
from cgsa.engine.optimizer import build_optimizer
from cgsa.errors import TrainingError, UserError, some
from cgsa.health.monitor import HealthMonitor
from cgsa.methods import Method
from cgsa.precision import autocast, compute_dtype

logger = logging.getLogger(__name__)


class Trainer(SimpleTrainer):
    def __init__(self, cfg: CfgNode, method: Method) -> None:
        self.cfg, self.method, self.device = cfg, method, method.student.device
        method.to(self.device)
        # Activations are always channels-last. The CPU's fused AdamW would copy such weights.
        if self.device.type == "cuda":
            method.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = build_optimizer(cfg, method)
        # Only now, so that an optimiser's saved state has the same groups at any rate.
        if not cfg.SOLVER.BACKBONE_LR_FACTOR:
            method.student.pretrained_backbone.requires_grad_(False)
        gpu = [self.device.index] if self.device.type == "cuda" else None
        parallel = create_ddp_model(method, device_ids=gpu, broadcast_buffers=False)
        super().__init__(parallel, [], optimizer)
        needs_scaling = compute_dtype(cfg.MODEL.PRECISION, self.device) == torch.float16
        self.scaler = torch.GradScaler(self.device.type, enabled=needs_scaling)
        self.batches: Iterator[Batch] | None = None
        self.skipped_in_a_row = 0
        self.monitor = HealthMonitor(cfg, method) if cfg.HEALTH.ENABLED else None

    @property
    def has_given_up(self) -> bool:
        return self.monitor is not None and bool(self.monitor.stop_reason)

    @property
    def is_last_step(self) -> bool:
        return self.has_given_up or self.iter + 1 == self.max_iter

    def train(self, start_iter: int, max_iter: int) -> None:
        """Detectron2's loop, with an early end."""
        self.start_iter, self.max_iter = start_iter, max_iter
        with EventStorage(start_iter) as self.storage:
            try:
                self.before_train()
                for self.iter in range(start_iter, max_iter):
                    self.before_step()
                    self._run_step_or_give_up()
                    self.after_step()
                    if self.has_given_up:
                        break
            except Exception:
                logging.getLogger("detectron2").exception("Training ended here:")
                raise
            finally:
                self.after_train()

    def _run_step_or_give_up(self) -> None:
        try:
            self.run_step()
        except TrainingError as error:
            if self.monitor is None:
                raise
            self.monitor.stop(str(error))

    def run_step(self) -> None:
        if self.iter in self.method.phase_starts:
            self.begin_phase()
        self.batches = self.batches or self._open_streams()
        started = time.perf_counter()
        passes = [next(self.batches) for _ in range(self.cfg.SOLVER.ACCUMULATE)]
        self.storage.put_scalar("data_time", time.perf_counter() - started)
        self.learn_from(passes)

    def finish(self) -> None:
        """Put the run's result in place."""
        if self.monitor is None:
            self.method.finish(self.method.deployed)
        else:
            self.monitor.finish()
            self.monitor.deliver()

    def begin_phase(self) -> None:
        self._seed()
        self.batches = None
        self.method.begin_phase(self.iter)
        if self.method.restarts_optimizer_each_phase:
            self.optimizer.state.clear()

    def learn_from(self, passes: Sequence[Batch]) -> None:
        self._seed()
        self._set_rates()
        buffers = list(self.method.buffers())
        buffers_before = [buffer.clone() for buffer in buffers]
        losses = self._accumulate_gradients(passes)
        self.scaler.unscale_(self.optimizer)
        parameters = [one for group in self.optimizer.param_groups for one in group["params"]]
        norm = torch.nn.utils.clip_grad_norm_(parameters, self.cfg.SOLVER.CLIP_NORM or torch.inf)
        # One reduction and one wait for the device; every rank then takes the same branch.
        *means, gradient_norm = mean_over_ranks(torch.stack([*losses.values(), norm])).tolist()
        finite = np.isfinite([*means, gradient_norm]).all()
        if finite:
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if finite:
            self.skipped_in_a_row = 0
            self.storage.put_scalars(**dict(zip(losses, means, strict=True)))
            self.storage.put_scalars(total_loss=sum(means), gradient_norm=gradient_norm)
            self.method.after_step(self.iter)
        else:
            torch._foreach_copy_(buffers, buffers_before)
            self._note_skipped(passes)

    def _accumulate_gradients(self, passes: Sequence[Batch]) -> dict[str, Tensor]:
        totals: dict[str, Tensor] = {}
        for batch in passes:
            local = batch is not passes[-1] and comm.get_world_size() > 1
            with self.model.no_sync() if local else nullcontext():
                with autocast(self.cfg.MODEL.PRECISION, self.device):
                    losses = self.model(batch, self.iter)
                losses = {name: loss.float() / len(passes) for name, loss in losses.items()}
                self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
            totals = {name: loss.detach() + totals.get(name, 0) for name, loss in losses.items()}
        return totals

    def _note_skipped(self, passes: Sequence[Batch]) -> None:
        self.skipped_in_a_row += 1
        files = some(e["file_name"] for batch in passes for part in batch.values() for e in part)
        problem = f"step {self.iter} gave a non-finite loss or gradient on {files}"
        if self.skipped_in_a_row >= self.cfg.SOLVER.MAX_SKIPPED_STEPS:
            raise TrainingError(
                f"{problem}, the last of {self.skipped_in_a_row} in a row: "
                "lower SOLVER.BASE_LR or set MODEL.PRECISION fp32"
            )
        logger.warning("Skipped: %s", problem)

    def _seed(self) -> None:
        """Randomness follows from the step, so a checkpoint needs no generator state."""
        sequence = np.random.SeedSequence([self.cfg.SEED, self.iter, comm.get_rank()])
        torch.manual_seed(int(sequence.generate_state(1)[0]))

    def _set_rates(self) -> None:
        factor = self.method.rate_factor(self.iter)
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * factor
        self.storage.put_scalar("lr", self.cfg.SOLVER.BASE_LR * factor, smoothing_hint=False)

    def _open_streams(self) -> Iterator[Batch]:
        solver = self.cfg.SOLVER
        size = solver.IMS_PER_BATCH // (solver.ACCUMULATE * comm.get_world_size())
        batches = Batches(self.method.streams(self.iter), seed=self.cfg.SEED, size=size)
        passes = range(self.iter * solver.ACCUMULATE, solver.MAX_ITER * solver.ACCUMULATE)
        return prefetch(batches, passes, self.cfg.DATALOADER.NUM_WORKERS)

    def state_dict(self) -> dict[str, Any]:
        return {
            "iteration": min(self.iter, self.cfg.SOLVER.MAX_ITER - 1),
            "method": dict(self.method.state_dict()),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "skipped_in_a_row": self.skipped_in_a_row,
            "images": self.method.data.fingerprint,
            "health": self.monitor and self.monitor.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["images"] != self.method.data.fingerprint:
            raise UserError(
                f"the training images are not those that the run in {self.cfg.OUTPUT_DIR} began "
                "with: restore them, or choose another output folder"
            )
        self.start_iter = state["iteration"] + 1
        self.method.load_state_dict(state["method"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.skipped_in_a_row = state["skipped_in_a_row"]
        if self.monitor is not None:
            self.monitor.load_state_dict(state["health"])
