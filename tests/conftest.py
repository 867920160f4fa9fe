import logging
from types import SimpleNamespace

import pytest
import torch

from cgsa.demo.scenes import write_scenes
from cgsa.engine.run import Run
from tests.helpers import EAGER_TEACHER, SHORT, TINY, TINY_FCOS, config

torch.set_num_threads(1)  # the tests run in two processes


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    torch.manual_seed(0)


@pytest.fixture
def log(caplog):
    logger = logging.getLogger("cgsa")
    logger.addHandler(caplog.handler)
    caplog.set_level(logging.INFO, "cgsa")
    yield caplog
    logger.removeHandler(caplog.handler)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    return SimpleNamespace(
        clear=write_scenes(root / "clear", 8, foggy=False, seed=1),
        fog=write_scenes(root / "fog", 7, foggy=True, seed=2),
        fog_images=root / "fog",
    )


def _trained(folder, scenes, *layers):
    Run(config(SHORT, *layers, {"DATASETS.TRAIN": scenes.clear, "OUTPUT_DIR": folder})).train()
    return folder


@pytest.fixture(scope="session")
def source(tmp_path_factory, scenes):
    """The folder of a tiny source model with slots, trained enough to score above zero."""
    longer = {"SOLVER.MAX_ITER": 60, "SOLVER.BASE_LR": 3e-3, "INPUT.SOURCE.ZOOM_OUT": 0}
    return _trained(tmp_path_factory.mktemp("source"), scenes, TINY, longer)


@pytest.fixture(scope="session")
def fcos_source(tmp_path_factory, scenes):
    longer = {"SOLVER.MAX_ITER": 30, "SOLVER.BASE_LR": 3e-3, "INPUT.SOURCE.ZOOM_OUT": 0}
    return _trained(tmp_path_factory.mktemp("fcos"), scenes, TINY_FCOS, longer)


@pytest.fixture
def adaptation(source, scenes, tmp_path):
    """The settings of a short adaptation of `source`."""
    places = {
        "MODEL.WEIGHTS": source / "model_final.pth",
        "DATASETS.TRAIN": scenes.fog_images,
        "OUTPUT_DIR": tmp_path / "out",
    }
    return TINY | SHORT | EAGER_TEACHER | places
