"""Whole runs. Where a test needs a certain course, it scripts the health and nothing else."""

import json

import numpy as np
import pytest
import torch

import cgsa
from cgsa.engine.run import Run
from cgsa.errors import UserError
from cgsa.health.verdict import verdict
from tests.helpers import COMMITTEE, assert_same_tensors, config, final


@pytest.fixture
def watched(adaptation):
    return adaptation | COMMITTEE | {"SOLVER.MAX_ITER": 8, "HEALTH.CHECKS": 4}


def scripted(monkeypatch, *healths):
    remaining = iter(healths)
    monkeypatch.setattr("cgsa.health.monitor.agreement", lambda *_: np.full(3, next(remaining)))


def test_the_best_candidate_is_delivered_and_not_the_last(watched, monkeypatch):
    scripted(monkeypatch, 50, 55, 60, 70, 65, 66)
    kept = {"SOLVER.CHECKPOINT_PERIOD": 1, "SOLVER.CHECKPOINTS_KEPT": 8}
    run, folder = Run(config(watched, kept)), watched["OUTPUT_DIR"]
    run.train()
    assert [one.step for one in run.trainer.monitor.candidates] == [0, 1, 2, 4, 6, 8]
    assert_same_tensors(final(folder)["model"], torch.load(folder / "model_0000003.pth")["model"])
    outcome = verdict(run.trainer.monitor)
    assert outcome.level == "good" and "after step 4" in outcome.reasons[0]


def test_a_real_collapse_is_stopped_for_good_and_the_source_handed_back(watched, source, scenes):
    ruin = {"SOLVER.BASE_LR": 0.3, "SOLVER.MAX_ITER": 40, "HEALTH.CHECKS": 20, "EMA.MOMENTUM": 0}
    cfg = config(watched, ruin, {"DATASETS.TRAIN": scenes.clear, "DATASETS.TEST": scenes.clear})
    for _ in range(2):  # the second run resumes
        run = Run(cfg, resume=True)
        (scores,) = run.train()
        saved, outcome = final(watched["OUTPUT_DIR"]), verdict(run.trainer.monitor)
        assert saved["iteration"] < 10 and scores.model == saved["role"] == "source"
        assert outcome.level == "bad" and "stopped" in outcome.reasons[0]
        assert_same_tensors(saved["model"], final(source)["model"])
    assert cgsa.load(watched["OUTPUT_DIR"]).role == "source"


def test_a_run_that_cannot_go_on_delivers_what_it_has(watched, source):
    blind = {"ADAPT.THRESHOLD.HIGH": 1, "ADAPT.THRESHOLD.LOW": 1, "ADAPT.MAX_EMPTY_STEPS": 0}
    run = Run(config(watched, blind, {"ADAPT.TEACHER": "ema", "ADAPT.NORM_IMAGES": 0}))
    run.train()
    assert "found nothing" in verdict(run.trainer.monitor).reasons[0]
    assert final(watched["OUTPUT_DIR"])["iteration"] == 0


def test_held_out_images_are_not_trained_on_and_one_image_is_enough(watched, scenes, tmp_path):
    data = Run(config(watched)).data
    assert (len(data.unlabelled), len(data.held_out)) == (5, 2)
    assert len({*data.unlabelled, *data.held_out}) == 7
    (tmp_path / "one").mkdir()
    (tmp_path / "one/a.png").write_bytes((scenes.fog_images / "0000.png").read_bytes())
    run = Run(config(watched, {"DATASETS.TRAIN": tmp_path / "one"}))
    run.train()
    assert len(run.trainer.monitor.reference) == 1


def test_scoring_the_candidates_does_not_steer_the_choice(watched, scenes, tmp_path):
    scored = {"DATASETS.TEST": scenes.fog, "TEST.CANDIDATES": True, "OUTPUT_DIR": tmp_path / "b"}
    Run(config(watched)).train()
    Run(config(watched, scored)).train()
    blind, seeing = final(watched["OUTPUT_DIR"]), final(tmp_path / "b")
    assert blind["health"]["candidates"] == seeing["health"]["candidates"]
    assert_same_tensors(blind["model"], seeing["model"])
    entries = map(json.loads, (tmp_path / "b/metrics.json").read_text().splitlines())
    assert sum("bbox/AP50" in one and "health" in one for one in entries) == (
        len(seeing["health"]["candidates"]) - 1
    )


def test_the_same_committee_judges_whatever_the_student_does(watched, tmp_path):
    other = {"ADAPT.KEEP_NORMS": True, "SOLVER.BASE_LR": 0.01, "OUTPUT_DIR": tmp_path / "b"}
    Run(config(watched)).train()
    Run(config(watched, other)).train()
    first, second = final(watched["OUTPUT_DIR"]), final(tmp_path / "b")
    assert_same_tensors(first["health"]["reference"], second["health"]["reference"])


def test_a_resumed_run_ends_like_an_unbroken_one(watched, monkeypatch):
    monkeypatch.setattr("cgsa.health.monitor.has_collapsed", lambda _: False)  # to reach step 3
    cfg = config(watched, {"SOLVER.CHECKPOINT_PERIOD": 3})
    folder = watched["OUTPUT_DIR"]
    Run(cfg).train()
    unbroken = final(folder)
    (folder / "last_checkpoint").write_text("model_0000002.pth")
    (folder / "model_final.pth").unlink()
    Run(cfg, resume=True).train()
    assert final(folder)["health"]["candidates"] == unbroken["health"]["candidates"]
    assert_same_tensors(final(folder)["method"], unbroken["method"])


def test_health_is_refused_where_there_is_no_adaptation(watched):
    with pytest.raises(UserError, match="judges an adaptation"):
        Run(config(watched, {"METHOD": "supervised"}))
