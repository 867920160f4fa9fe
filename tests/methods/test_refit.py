import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cgsa.committee.opinion import Opinion
from cgsa.committee.polling import look
from cgsa.data.catalog import image_files
from cgsa.engine.run import Run
from cgsa.methods.cgsa import committee_teacher
from cgsa.methods.cgsa.refit import Evidence, fit_head, group_queries, refit
from cgsa.modeling.base import Found
from cgsa.modeling.duplicates import merge_duplicates
from tests.helpers import COMMITTEE, config, final, tiny_model

MILD = {"ADAPT.KEEP_NORMS": True, "ADAPT.REFIT_IMAGES": 9, "HEALTH.ENABLED": False}
LAST_HEAD = {f"detector.decoder.layers.1.class_head.{part}" for part in ("weight", "bias")}
# The second repeats the first. The third is on that object too, but is no duplicate.
BOXES = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 9], [0, 0, 10, 6], [20, 20, 30, 30], [5.0] * 4])


def changed(before, after):
    return {key for key in before if not torch.equal(before[key], after[key])}


@pytest.mark.parametrize(("iou", "leaders"), [(0.7, [0, 0, 2, 3, 4]), (1.0, [0, 1, 2, 3, 4])])
def test_a_label_goes_to_the_surest_box_on_it_and_to_no_other(iou, leaders):
    label = Opinion(np.float32([[50, 50, 60, 60], [0, 0, 10, 9]]), np.float32([[1, 0], [0.25, 1]]))
    found, wanted = group_queries(BOXES, label, iou)
    assert found.tolist() == leaders
    assert wanted.tolist() == [[0.25, 1], *[[0, 0]] * 4]


def test_an_image_without_labels_wants_nothing():
    empty = Opinion(np.zeros((0, 4), np.float32), np.zeros((0, 2), np.float32))
    assert group_queries(BOXES, empty, 0.7)[1].tolist() == [[0, 0]] * 5


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_the_fit_reaches_the_wanted_scores_as_a_model_merges_them(share):
    def merged(weight, bias, pairs):
        scores = F.linear(pairs, weight, bias).sigmoid()[..., 0]
        found = Found(BOXES[:2].expand(len(pairs), -1, -1), scores, torch.zeros_like(scores))
        return merge_duplicates(found, 0.7, torch.tensor(share)).scores[:, 0]

    seen, unseen = torch.randn(2, 300, 2, 8)
    true, start = ((0.4 * torch.randn(1, 8), torch.zeros(1)) for _ in range(2))
    wanted = F.pad(merged(*true, seen)[:, None], (0, 1)).view(-1, 1)
    fitted = fit_head(*start, Evidence(seen.view(-1, 8), torch.arange(600) // 2 * 2, wanted), share)
    assert (merged(*start, unseen) - merged(*true, unseen)).abs().max() > 0.3
    torch.testing.assert_close(merged(*fitted, unseen), merged(*true, unseen), atol=0.02, rtol=0)


def test_a_model_comes_to_score_as_its_labels_and_only_its_kept_rows_change(scenes):
    def found(model):
        return look(model, files).values()

    def tell_apart(layer, inputs, queries):  # an untrained model's queries are all alike
        return 3 * torch.eye(*queries.shape[1:]).expand_as(queries)

    files = image_files(str(scenes.fog_images))[:3]
    model = tiny_model({"MODEL.KEEP_CLASSES": ["bus", "car"]})
    model.detector.class_head.bias.data.zero_()
    model.detector.decoder.layers[-1].register_forward_hook(tell_apart)
    labels = [Opinion(one.boxes[:1], np.float32([[0.9, 0]])) for one in found(model)]
    before = {key: value.clone() for key, value in model.state_dict().items()}
    dropped_row = model.detector.class_head.weight[1].clone()
    refit(model, dict(zip(files, labels, strict=True)))
    assert changed(before, model.state_dict()) == LAST_HEAD
    assert torch.equal(model.detector.class_head.weight[1], dropped_row)
    for one in found(model):
        assert one.probabilities[0, 0] == pytest.approx(0.9, abs=0.1)
        assert one.probabilities[1:, 0].max(initial=0) < 0.5
        assert one.probabilities[:, 1].max() < 0.3


@pytest.mark.parametrize(
    ("least", "settings", "expected"),
    [(3, {}, LAST_HEAD), (4, {}, set()), (3, {"ADAPT.KEEP_NORMS": False}, set())],
)
def test_a_run_ends_with_a_refit_given_a_mild_shift_and_enough_images(
    adaptation, monkeypatch, tmp_path, least, settings, expected
):
    def result(name, *more):
        Run(config(adaptation, COMMITTEE, MILD, settings, {"OUTPUT_DIR": name}, *more)).train()
        return final(name)["model"]

    monkeypatch.setattr(committee_teacher, "LEAST_REFIT_IMAGES", least)  # these runs label 3
    without = result(tmp_path / "without", {"ADAPT.REFIT_IMAGES": 0})
    assert changed(without, result(tmp_path / "with")) == expected


@pytest.mark.parametrize(
    ("healths", "step", "refitted"),
    [([60, 70, 70, 69.5], 4, True), ([70, 60, 70, 70], 1, True), ([60, 70, 70, 68], 4, False)],
)
def test_the_chosen_candidate_is_refitted_unless_that_costs_health(
    adaptation, monkeypatch, tmp_path, healths, step, refitted
):
    """After the source's 50: two candidates, then the chosen one before and after its refit."""

    def result(folder, images):
        remaining = iter([50, *healths])
        monkeypatch.setattr("cgsa.health.monitor.agreement", lambda *_: np.full(3, next(remaining)))
        own = {"HEALTH.CHECKS": 1, "ADAPT.REFIT_IMAGES": images, "OUTPUT_DIR": folder}
        cfg = config(adaptation, MILD, COMMITTEE, own)
        Run(cfg).train()
        return cfg, final(folder)

    monkeypatch.setattr(committee_teacher, "LEAST_REFIT_IMAGES", 1)
    (_, chosen), (cfg, saved) = result(tmp_path / "without", 0), result(tmp_path / "with", 9)
    assert saved["health"]["kept_step"] == step
    assert changed(chosen["model"], saved["model"]) == (LAST_HEAD if refitted else set())
    again = Run(cfg, resume=True)
    again.train()
    assert not changed(saved["model"], again.trainer.method.deployed.state_dict())


def test_a_source_model_that_is_handed_back_is_not_refitted(adaptation, monkeypatch, source):
    monkeypatch.setattr("cgsa.health.monitor.agreement", lambda *_: np.full(3, 50))
    monkeypatch.setattr(committee_teacher, "LEAST_REFIT_IMAGES", 1)
    Run(config(adaptation, MILD, COMMITTEE)).train()
    assert not changed(final(source)["model"], final(adaptation["OUTPUT_DIR"])["model"])
