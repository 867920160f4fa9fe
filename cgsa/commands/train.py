"""`cgsa train`: a source model from labelled images."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from cgsa.checkpoint.reading import read_model
from cgsa.commands import recipe
from cgsa.commands.recipe import Location
from cgsa.console import log_to_console
from cgsa.data.catalog import image_files
from cgsa.engine.run import Run
from cgsa.predictor import config_for, set_size
from cgsa.settings import Settings, apply, load_config, shipped_config

logger = logging.getLogger(__name__)

NEW_MODELS = {"rtdetr": "command/train.yaml", "fcos": "command/train_fcos.yaml"}
GPU_SIDE = 640
SAVING_SECONDS = 1


def train(
    data: Location,
    output: Location,
    *,
    images: Location | None = None,
    model: Location = "rtdetr",
    minutes: float | None = None,
    steps: int | None = None,
    val: Location | None = None,
    val_images: Location | None = None,
    names: Sequence[str] = (),
    size: int | None = None,
    variant: str | None = None,
    settings: Settings | None = None,
    started: float | None = None,
) -> Path:
    """Train on `data` and return the output folder. The same call again resumes.

    `model` is `rtdetr` or `fcos` for a new one, or a trained one to fine-tune.
    """
    started = started or time.perf_counter()
    log_to_console()
    name = recipe.data_name(data, images)
    count, stored = len(image_files(name)), None
    if str(model) in NEW_MODELS:
        cfg = load_config(shipped_config(NEW_MODELS[str(model)]))
        set_size(cfg, size or (GPU_SIDE if recipe.on_gpu(cfg) else cfg.INPUT.SIZE[0]))
    else:
        stored = read_model(recipe.absolute(model), variant)
        base = load_config(shipped_config("command/finetune.yaml"))
        cfg = config_for(stored, names=names, size=size, base=base)
        cfg.MODEL.WEIGHTS, cfg.MODEL.CLASS_NAMES, cfg.MODEL.KEEP_CLASSES = stored.name, [], []
    recipe.set_locations(cfg, name, output, val, val_images)
    settings = settings or {}
    recipe.take_settings(cfg, settings)
    recipe.fit_batch(cfg, count, settings)
    recipe.fit_length(cfg, count, minutes, steps)
    apply(cfg, settings)

    run = Run(cfg, resume=True, stored=stored, started=started)
    run.train(how_to_go_on=recipe.HOW_TO_GO_ON, reserved_seconds=SAVING_SECONDS)
    logger.info("The model is in %s", run.folder.path)
    return run.folder.path
