"""Scoring a run's model on held-out images now and then, and keeping the one to deliver."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode

from cgsa.committee.opinion import Opinion, pack, unpack
from cgsa.committee.polling import committee, look, poll
from cgsa.health.agreement import agreement
from cgsa.health.choice import Candidate, deserves_keeping, has_collapsed
from cgsa.methods import Method
from cgsa.methods.norm_statistics import renews_norms, with_renewed_norms
from cgsa.modeling import DetectionModel

logger = logging.getLogger(__name__)

LEAST_IMAGES = 12
TRAINED_PER_PROBE = 25  # images; keeps the checks near a tenth of a run's time


class HealthMonitor:
    def __init__(self, cfg: CfgNode, method: Method) -> None:
        self.method, self.checks = method, cfg.HEALTH.CHECKS
        self.scales, self.batch = cfg.HEALTH.SCALES, cfg.SOLVER.IMS_PER_BATCH
        self.norm_images = cfg.ADAPT.NORM_IMAGES
        self.renews_norms = renews_norms(method.student, self.norm_images)
        self.kept = copy.deepcopy(method.deployed).requires_grad_(False).eval()
        self.kept_step = 0
        self.reference: dict[int, Opinion] = {}  # by index in the held-out files
        self.candidates: list[Candidate] = []
        self.stop_reason = ""

    def is_due(self, done: int) -> bool:
        """After the first step, which shows what new norm statistics bring, then evenly."""
        steps = self.method.schedule.steps
        return done == 1 or done * self.checks // steps > (done - 1) * self.checks // steps

    def passes(self, steps: int) -> float:
        """What the checks of a run of this length cost, in plain passes over one image."""
        members = (1 + self.renews_norms) * sum(scale**2 for scale in self.scales)
        renewal = self.renews_norms * min(self.norm_images, len(self.method.data.unlabelled))
        return renewal + len(self._probes(steps)) * (members + 2 + self.checks)

    def check(self, done: int) -> Candidate:
        if not self.candidates:
            self._judge_source()
        candidate = self._judge(self.method.deployed, done)
        if deserves_keeping(self.candidates):
            self.kept.load_state_dict(self.method.deployed.state_dict())
            self.kept_step = done
        source = self.candidates[0]
        logger.info("Health %.1f after step %d; source %.1f", candidate.health, done, source.health)
        if has_collapsed(self.candidates):
            self.stop(f"its health collapsed by step {done}")
        return candidate

    def stop(self, reason: str) -> None:
        self.stop_reason = reason
        logger.warning("Stopping the run: %s", reason)

    def finish(self) -> None:
        """Let the method finish the kept candidate, unless that clearly costs health."""
        if not (self.kept_step and self.method.images_to_finish(self.method.schedule.steps)):
            return
        finished = copy.deepcopy(self.kept)
        self.method.finish(finished)
        # With duplicates merged, since that is how the finished scores are meant to be read.
        before, after = (
            self._measure(model, self.kept_step, raw=False) for model in (self.kept, finished)
        )
        if before.leads(after):
            logger.info("The refit is undone: it cost %.1f of health", before.health - after.health)
        else:
            logger.info("The refit is kept: health moves by %+.1f", after.health - before.health)
            self.kept = finished

    def deliver(self) -> None:
        """Make the kept candidate the method's result."""
        self.method.deployed.load_state_dict(self.kept.state_dict())
        if not self.kept_step:
            self.method.role = "source"

    def _probes(self, steps: int) -> Sequence[str]:
        count = max(steps * self.batch // TRAINED_PER_PROBE, LEAST_IMAGES)
        return self.method.data.held_out[:count]

    def _judge_source(self) -> None:
        models, unlabelled = [self.kept], self.method.data.unlabelled
        if self.renews_norms:
            models.append(with_renewed_norms(self.kept, unlabelled, self.norm_images))
        files = self._probes(self.method.schedule.steps)
        self.reference = poll(committee(models, self.scales), files)
        self._judge(self.kept, 0)

    def _judge(self, model: DetectionModel, step: int) -> Candidate:
        self.candidates.append(self._measure(model, step))
        return self.candidates[-1]

    def _measure(self, model: DetectionModel, step: int, raw: bool = True) -> Candidate:
        files = [self.method.data.held_out[index] for index in self.reference]
        found, reference = look(model, files, raw), [*self.reference.values()]
        health = agreement([*found.values()], [reference[index] for index in found])
        return Candidate(step, health.tolist())

    def state_dict(self) -> dict[str, Any]:
        return {
            "kept": dict(self.kept.state_dict()),
            "kept_step": self.kept_step,
            "reference": pack(self.reference),
            "candidates": [list(one) for one in self.candidates],
            "stop_reason": self.stop_reason,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.kept.load_state_dict(state["kept"])
        self.kept_step, self.stop_reason = state["kept_step"], state["stop_reason"]
        self.reference = unpack(state["reference"])
        self.candidates = [Candidate(*one) for one in state["candidates"]]
