"""Every shipped config loads, and each distinct one trains and scores on a miniature data set."""

import json
import shutil

import pytest
from detectron2.config import get_cfg

from cgsa import add_cgsa_config
from cgsa.engine.checks import check_model_config
from cgsa.engine.run import Run
from cgsa.settings import apply, flatten, load_config, saved_settings
from tests.data.trees import all_trees
from tests.helpers import ROOT, TINY_BACKBONE, TINY_DETECTOR, TINY_VIT

CONFIGS = sorted(
    str(path.relative_to(ROOT))
    for folder in ("configs", "projects/CGSA/configs")
    for path in (ROOT / folder).rglob("*.yaml")
)
WITH_DATA = [name for name in CONFIGS if load_config(ROOT / name).DATASETS.TRAIN]


@pytest.mark.parametrize("name", CONFIGS)
def test_loads_with_our_reader_and_with_detectron2s(name):
    ours, stock = load_config(ROOT / name), get_cfg()
    check_model_config(ours)
    add_cgsa_config(stock)
    stock.merge_from_file(str(ROOT / name))
    assert dict(flatten(stock)) == dict(flatten(ours))


@pytest.mark.parametrize(
    ("own", "main"), [("source", "source_cityscapes"), ("adapt", "adapt_foggy")]
)
def test_the_project_folder_stands_alone_and_agrees_with_the_main_configs(own, main, tmp_path):
    copy = shutil.copytree(ROOT / "projects/CGSA/configs", tmp_path / "configs")
    assert saved_settings(load_config(copy / f"{own}.yaml")) == saved_settings(
        load_config(f"cgsa://{main}.yaml")
    )


def test_every_starting_point_is_some_configs_output():
    loaded = [load_config(ROOT / name) for name in WITH_DATA]
    outputs = {f"{cfg.OUTPUT_DIR}/model_final.pth": cfg for cfg in loaded}
    for cfg in loaded:
        if cfg.METHOD in ("cgsa", "ssal"):
            source = outputs[cfg.MODEL.WEIGHTS]
            assert (source.MODEL.HSA, source.MODEL.CLASS_NAMES) == (
                cfg.MODEL.HSA,
                cfg.MODEL.CLASS_NAMES,
            )


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    return all_trees(tmp_path_factory.mktemp("datasets"))


@pytest.mark.parametrize("name", WITH_DATA)
def test_trains_and_scores(name, datasets, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(datasets))
    cfg = load_config(ROOT / name)
    ssal = cfg.METHOD == "ssal"
    apply(cfg, TINY_BACKBONE | TINY_DETECTOR | TINY_VIT)
    apply(
        cfg,
        {
            "MODEL.WEIGHTS": "",
            "MODEL.CLASS_NAMES": cfg.MODEL.CLASS_NAMES or ["car", "person"],
            "MODEL.FCOS.WIDTH": 64,
            "MODEL.FCOS.CONVS": 1,
            "MODEL.FCOS.MIN_PROBABILITY": 0,
            "SSAL.MIN_CONFIDENCE": 0.07,
            "SSAL.DISCRIMINATOR_CONVS": 1,
            "ADAPT.THRESHOLD.HIGH": cfg.ADAPT.THRESHOLD.HIGH / 50,
            "ADAPT.THRESHOLD.LOW": cfg.ADAPT.THRESHOLD.LOW / 50,
            "SOLVER.MAX_ITER": 3 if ssal else 2,
            "SOLVER.IMS_PER_BATCH": 2,
            "DATALOADER.NUM_WORKERS": 0,
            "OUTPUT_DIR": tmp_path / "out",
        },
    )
    run = Run(cfg)
    scores = run.train()
    assert run.trainer.skipped_in_a_row == 0
    assert [one.data for one in scores] == list(cfg.DATASETS.TEST)
    assert all("car" in one.per_class_ap50 and "train" not in one.per_class_ap50 for one in scores)
    lines = (tmp_path / "out/metrics.json").read_text().splitlines()
    figures = {key: value for line in lines for key, value in json.loads(line).items()}
    assert figures["total_loss"] > 0
    assert ("loss_rec" in figures) == cfg.MODEL.HSA.ENABLED
    assert ("loss_con" in figures) == (cfg.METHOD == "cgsa" and cfg.ADAPT.CONTRAST.ENABLED)
    assert ("loss_pseudo" in figures) == (ssal and cfg.SSAL.PSEUDO_LABELS)
    assert ("loss_adversarial" in figures) == (ssal and cfg.SSAL.ALIGNMENT)
