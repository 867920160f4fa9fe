"""Scoring on DATASETS.TEST. Nothing here feeds back into training."""

import json
from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from cgsa.checkpoint.initialise import build_trained_model
from cgsa.checkpoint.reading import read_model
from cgsa.console import log_to_console, log_to_file
from cgsa.engine.checks import check_model_config
from cgsa.engine.folder import RunFolder
from cgsa.errors import UserError
from cgsa.evaluation.scoring import Scorer, Scores
from cgsa.memory import keep_freed_memory
from cgsa.modeling import DetectionModel
from cgsa.modeling.inference import freeze_for_inference


class TestSets:
    def __init__(self, cfg: CfgNode, class_names: Sequence[str]) -> None:
        self.folder, self.batch_size = Path(cfg.OUTPUT_DIR), cfg.TEST.IMS_PER_BATCH
        self.scorers = [Scorer(name, class_names, cfg.TEST.PROTOCOL) for name in cfg.DATASETS.TEST]

    def score(self, model: DetectionModel, role: str, subfolder: str = "inference") -> list[Scores]:
        return [
            scorer.run(model, role, self.batch_size, self.folder / subfolder / self._prefix(index))
            for index, scorer in enumerate(self.scorers)
        ]

    def as_metrics(self, results: Sequence[Scores]) -> dict[str, float]:
        return {
            f"{self._prefix(index)}bbox/{name}": value
            for index, scores in enumerate(results)
            for name, value in (
                scores.summary | {f"AP50-{k}": v for k, v in scores.per_class_ap50.items()}
            ).items()
            if value is not None
        }

    def append_to_metrics(self, results: Sequence[Scores], step: int) -> None:
        if results and comm.is_main_process():
            with (self.folder / "metrics.json").open("a") as file:
                print(json.dumps(self.as_metrics(results) | {"iteration": step}), file=file)

    def _prefix(self, index: int) -> str:
        return f"{index}/" if len(self.scorers) > 1 else ""


def load_for_inference(cfg: CfgNode) -> tuple[DetectionModel, str]:
    """The model of a config with MODEL.WEIGHTS in it, and what results should call it."""
    log_to_console()
    keep_freed_memory()
    cfg = cfg.clone()
    check_model_config(cfg)
    if not cfg.MODEL.WEIGHTS:
        raise UserError("MODEL.WEIGHTS is empty: name the model to run")
    stored = read_model(cfg.MODEL.WEIGHTS)
    # Slots that were never trained add nothing, so a model without them runs as it is.
    cfg.MODEL.HSA.ENABLED &= stored.has("hsa.")
    return freeze_for_inference(build_trained_model(cfg, stored)), stored.role


def evaluate_only(cfg: CfgNode, *, resume: bool = False) -> list[Scores]:
    """Score MODEL.WEIGHTS or, with `resume`, the last checkpoint in OUTPUT_DIR."""
    if not cfg.DATASETS.TEST:
        raise UserError("--eval-only needs DATASETS.TEST")
    cfg, folder = cfg.clone(), RunFolder(cfg.OUTPUT_DIR)
    cfg.MODEL.WEIGHTS = str((resume and folder.last_checkpoint()) or cfg.MODEL.WEIGHTS)
    model, role = load_for_inference(cfg)
    tests = TestSets(cfg, model.class_names)
    folder.path.mkdir(parents=True, exist_ok=True)
    with log_to_file(folder.path):
        return tests.score(model, role)
