"""A whole run, from a config to a folder with a trained and scored model."""

import logging
import secrets
import time

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from cgsa.checkpoint.initialise import StartingWeights
from cgsa.checkpoint.reading import read_model
from cgsa.checkpoint.stored import StoredModel, read_torch_file
from cgsa.console import log_to_console, log_to_file
from cgsa.data.samples import spread
from cgsa.engine.budget import steps_until
from cgsa.engine.checks import check_training_config
from cgsa.engine.folder import RunFolder
from cgsa.engine.hooks import (
    CheckHealth,
    Every,
    Finish,
    SaveCheckpoints,
    ShowProgress,
    metrics_writer,
)
from cgsa.engine.inputs import kept_class_names, load_training_data
from cgsa.engine.length import set_length, steps_for_epochs
from cgsa.engine.sync_norm import synchronise_norms
from cgsa.engine.testing import TestSets
from cgsa.engine.trainer import Trainer
from cgsa.evaluation.scoring import Scores
from cgsa.health.verdict import verdict
from cgsa.memory import keep_freed_memory
from cgsa.methods import METHODS, build_method
from cgsa.visualization.pictures import has_slots, save_jpeg, slot_sheet

logger = logging.getLogger(__name__)


class Run:
    """Constructing one does the reading and checking; `train` does the long work."""

    trainer: Trainer

    def __init__(
        self,
        cfg: CfgNode,
        *,
        resume: bool = False,
        may_extend: bool = False,
        stored: StoredModel | None = None,
        started: float | None = None,
    ) -> None:
        """`may_extend` lets a resumed run have more steps than it was given at first.

        `stored` is MODEL.WEIGHTS, where the caller has read that already, and `started` the
        moment from which SOLVER.MINUTES count.
        """
        self.started = started or time.perf_counter()
        log_to_console()
        keep_freed_memory()
        self.cfg = cfg = cfg.clone()
        cfg.defrost()
        check_training_config(cfg)
        self.folder = RunFolder(cfg.OUTPUT_DIR)
        earlier = self.folder.earlier_config(resume)
        self.checkpoint = self.folder.last_checkpoint()
        if cfg.SEED < 0:
            cfg.SEED = earlier.SEED if earlier else comm.all_gather(secrets.randbits(31))[0]
        if self.checkpoint is not None:
            stored = read_model(str(self.checkpoint))
        self.weights = StartingWeights.from_config(cfg, stored)
        self.data = load_training_data(cfg, self.weights)
        self.tests = TestSets(cfg, kept_class_names(cfg))

        solver = cfg.SOLVER
        steps = solver.MAX_ITER or (
            0 if solver.MINUTES else steps_for_epochs(cfg, self.data.epoch_size)
        )
        if earlier is not None:
            extended = may_extend and steps > earlier.SOLVER.MAX_ITER
            set_length(cfg, earlier.SOLVER.MAX_ITER if extended or not steps else steps)
            self.folder.check_same_run(cfg, earlier)
        if steps:
            set_length(cfg, steps)

    def train(
        self,
        *,
        how_to_go_on: str = "run the same command with --resume to go on",
        reserved_seconds: float = 0.0,
    ) -> list[Scores]:
        """`reserved_seconds` is the part of SOLVER.MINUTES that the caller needs afterwards."""
        cfg = self.cfg
        with self.folder.claimed(), log_to_file(self.folder.path):
            if not cfg.SOLVER.MAX_ITER:
                deadline = self.started + 60 * cfg.SOLVER.MINUTES - reserved_seconds
                set_length(cfg, steps_until(deadline, cfg, self.build_trainer))
            self.trainer = trainer = self.build_trainer(cfg)
            self.weights = StartingWeights()  # frees them
            method, scores = trainer.method, []
            if self.checkpoint is not None:
                trainer.load_state_dict(read_torch_file(self.checkpoint))
                logger.info("Resuming from %s", self.checkpoint)
            else:
                self.folder.start()
                if cfg.TEST.AT_START:
                    scores += self.tests.score(method.deployed, "source", "inference_start")
            self.folder.save_config(cfg)
            if trainer.start_iter < cfg.SOLVER.MAX_ITER and not trainer.has_given_up:
                self._register_hooks(how_to_go_on)
                logger.info(
                    "Training for %d steps of %d, on %d images",
                    *(cfg.SOLVER.MAX_ITER, cfg.SOLVER.IMS_PER_BATCH, self.data.epoch_size),
                )
                trainer.train(trainer.start_iter, cfg.SOLVER.MAX_ITER)
                trainer.batches = None  # ends the loader's workers
            if trainer.monitor is not None:
                trainer.monitor.deliver()
                outcome = verdict(trainer.monitor)
                logger.info("%s", " ".join([outcome.headline, *outcome.reasons]))
            if cfg.TEST.STUDENT:
                scores += self.tests.score(method.student, "student", "inference_student")
            final = self.tests.score(method.deployed, method.role)
            self.tests.append_to_metrics(final, cfg.SOLVER.MAX_ITER)
            return scores + final

    def build_trainer(self, cfg: CfgNode) -> Trainer:
        """At its start, which is the same on every call and every rank."""
        torch.manual_seed(cfg.SEED)
        model = self.weights.build(cfg, new_classes=METHODS[cfg.METHOD].reads_train_labels)
        if cfg.SOLVER.SYNC_NORM and comm.get_world_size() > 1:
            synchronise_norms(model)
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
        return Trainer(cfg, build_method(cfg, model, self.data))

    def _register_hooks(self, how_to_go_on: str) -> None:
        cfg, trainer = self.cfg, self.trainer

        def score() -> None:
            results = self.tests.score(trainer.method.deployed, trainer.method.role)
            trainer.storage.put_scalars(**self.tests.as_metrics(results), smoothing_hint=False)

        trainer.register_hooks([ShowProgress(), Every(cfg.TEST.EVAL_PERIOD, score)])
        if trainer.monitor is not None:
            on_check = score if cfg.TEST.CANDIDATES else lambda: None
            trainer.register_hooks([CheckHealth(trainer.monitor, on_check)])
        if comm.is_main_process():
            trainer.register_hooks([metrics_writer(self.folder.path, cfg.SOLVER.MAX_ITER)])
            if has_slots(trainer.method.student):
                trainer.register_hooks([Every(cfg.VIS_PERIOD, self._draw_slots)])
        trainer.register_hooks([Finish(), SaveCheckpoints(self.folder, how_to_go_on)])

    def _draw_slots(self) -> None:
        files = self.data.unlabelled or [sample.file for sample in self.data.labelled]
        sheet = slot_sheet(self.trainer.method.student, spread(files, 3))
        save_jpeg(self.folder.path / "slots" / f"{self.trainer.iter + 1:07d}.jpg", sheet)
