"""`cgsa adapt`: a detector and a folder of images in, an adapted model and a report out."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode

from cgsa.checkpoint.initialise import build_trained_model
from cgsa.checkpoint.reading import read_model
from cgsa.checkpoint.stored import StoredModel
from cgsa.commands import recipe
from cgsa.commands.recipe import Location
from cgsa.console import log_to_console
from cgsa.data.catalog import image_files
from cgsa.data.samples import spread
from cgsa.engine.run import Run
from cgsa.errors import UserError, check_choice
from cgsa.evaluation.survey import Survey, survey
from cgsa.health.shift import norm_shift
from cgsa.health.verdict import verdict
from cgsa.modeling import DetectionModel
from cgsa.modeling.inference import freeze_for_inference
from cgsa.predictor import config_for
from cgsa.settings import Settings, apply, load_config, shipped_config
from cgsa.visualization.report import Report

logger = logging.getLogger(__name__)

METHODS = ("cgsa", "committee", "mean-teacher", "ssal")
SURVEY_IMAGES = 48
SHOWN_SCORE = 0.4
SURVEY_SHARE = 0.015  # of the time budget, once before training and once after
REPORT_SECONDS = 4


def adapt(
    model: Location,
    images: Location,
    output: Location,
    *,
    classes: Sequence[str] = (),
    minutes: float | None = None,
    steps: int | None = None,
    method: str = "cgsa",
    val: Location | None = None,
    val_images: Location | None = None,
    source: Location | None = None,
    source_images: Location | None = None,
    names: Sequence[str] = (),
    size: int | None = None,
    variant: str | None = None,
    settings: Settings | None = None,
    started: float | None = None,
) -> Path:
    """Adapt `model` to `images` and return the output folder. The same call again resumes.

    `settings` are config values by dotted key. `started` is the `time.perf_counter()` from which
    `minutes` count, by default that of this call.
    """
    started = started or time.perf_counter()
    log_to_console()
    check_choice("--method", method, METHODS)
    if (method == "ssal") != (source is not None):
        raise UserError("--method ssal and --source go together")
    target = recipe.absolute(images)
    files = image_files(target)
    stored = read_model(recipe.absolute(model), variant)
    base = load_config(shipped_config(f"command/{'ssal' if source else 'adapt'}.yaml"))
    cfg = config_for(stored, classes=classes, names=names, size=size, base=base)
    cfg.MODEL.WEIGHTS = stored.name
    recipe.set_locations(cfg, target, output, val, val_images)
    cfg.DATASETS.SOURCE = () if source is None else (recipe.data_name(source, source_images),)
    cfg.ADAPT.CONTRAST.ENABLED = method == "cgsa"
    if method == "mean-teacher":
        cfg.ADAPT.TEACHER = "ema"
    settings = settings or {}
    recipe.take_settings(cfg, settings)
    recipe.fit_batch(cfg, len(files), settings)
    recipe.fit_teacher(cfg, len(files), stored.settings.get("INPUT.SIZE", cfg.INPUT.SIZE)[0])
    recipe.fit_shift(
        cfg, len(files), lambda: norm_shift(_source_model(cfg, stored), files), settings
    )
    recipe.fit_length(cfg, len(files), minutes, steps)
    if method == "cgsa" and not stored.has("hsa."):
        recipe.attach_slots(cfg, len(files), minutes)
    apply(cfg, settings)
    if method == "cgsa":  # last, since they follow the committee that will really teach
        recipe.attach_add_ons(cfg, settings)

    run = Run(cfg, resume=True, stored=stored, started=started)
    allowed = 60 * SURVEY_SHARE * (minutes or 20)
    before, seconds = _survey_source(run.cfg, stored, spread(files, SURVEY_IMAGES), allowed)
    run.train(how_to_go_on=recipe.HOW_TO_GO_ON, reserved_seconds=seconds + REPORT_SECONDS)
    _write_report(run, before, method)
    return run.folder.path


def _source_model(cfg: CfgNode, stored: StoredModel) -> DetectionModel:
    cfg = cfg.clone()
    cfg.MODEL.HSA.ENABLED = stored.has("hsa.")
    return build_trained_model(cfg, stored)


def _survey_source(
    cfg: CfgNode, stored: StoredModel, files: Sequence[str], allowed_seconds: float
) -> tuple[Survey, float]:
    model = freeze_for_inference(_source_model(cfg, stored))
    started = time.perf_counter()
    result = survey(model, files, SHOWN_SCORE, allowed_seconds)
    if not result.files:
        raise UserError(f"no image in {cfg.DATASETS.TRAIN[0]} can be read")
    return result, time.perf_counter() - started


def _write_report(run: Run, before: Survey, method: str) -> None:
    cfg, model = run.cfg, freeze_for_inference(run.trainer.method.deployed)
    after = survey(model, before.files, SHOWN_SCORE)
    facts: dict[str, object] = {
        "model": Path(cfg.MODEL.WEIGHTS).name,
        "images": f"{run.data.epoch_size} trained on, in {Path(cfg.DATASETS.TRAIN[0]).name}",
        "method": method,
        "steps": f"{cfg.SOLVER.MAX_ITER}, of {cfg.SOLVER.IMS_PER_BATCH} images",
        "classes": ", ".join(model.class_names),
        "detections count from": f"a score of {SHOWN_SCORE:g}",
    }
    outcome = verdict(run.trainer.monitor)
    report = Report(facts=facts, before=before, after=after, verdict=outcome, model=model)
    logger.info("%s See %s", outcome.headline, report.write(run.folder.path))
