from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.utils.events import EventStorage
from torchvision.ops import box_convert, box_iou, generalized_box_iou_loss

from cgsa.committee.opinion import Opinion
from cgsa.data.samples import Sample
from cgsa.engine.run import Run
from cgsa.errors import UserError
from cgsa.methods.cgsa.distillation import SoftLabels, distillation_losses
from cgsa.methods.cgsa.rare_classes import class_weights, repeat_rare
from cgsa.modeling.detector import Predictions
from tests.helpers import COMMITTEE, config, final


def random_boxes(*shape):
    return 0.2 + 0.3 * torch.rand(*shape, 4)


def literal_loss(logits, boxes, labels, weights):
    """Of one head on one image, trying every pairing."""

    def parts(queries):
        wanted, found = torch.zeros_like(logits), boxes[list(queries)]
        wanted[list(queries)] = labels.probabilities
        corners = [box_convert(one, "cxcywh", "xyxy") for one in (found, labels.boxes)]
        earned = wanted.clone()
        for query, iou in zip(queries, box_iou(*corners).diagonal().tolist(), strict=True):
            earned[query] *= min(max(2 * iou - 0.4, 0), 1)
        error = 5 * (found - labels.boxes).abs().sum(1) + 2 * generalized_box_iou_loss(*corners)
        entropy = F.binary_cross_entropy_with_logits(logits, earned, reduction="none")
        return wanted, earned, entropy, labels.probabilities.amax(1) @ error

    pairings = map(parts, permutations(range(len(logits)), len(labels.boxes)))
    _, earned, entropy, box_loss = min(
        pairings, key=lambda one: one[3] - 2 * (one[0] * logits.sigmoid()).sum()
    )
    return (earned.maximum(logits.detach().sigmoid()) * entropy).sum(0) @ weights + box_loss


@pytest.mark.parametrize("counts", [(3, 1), (0, 2), (0, 0)])
def test_the_loss_and_its_gradient_equal_a_literal_search(counts):
    logits, boxes = torch.randn(2, 2, 4, 3).requires_grad_(), random_boxes(2, 2, 4).requires_grad_()
    labels = [SoftLabels(random_boxes(count), torch.rand(count, 3)) for count in counts]
    weights = torch.tensor([0.5, 1, 4])
    ours = sum(distillation_losses(Predictions(logits, boxes), labels, weights).values())
    literal = sum(
        literal_loss(logits[head, image], boxes[head, image], labels[image], weights)
        for head in range(2)
        for image in range(2)
    ) / max(sum(one.probabilities.amax(1).sum() for one in labels), 1)
    torch.testing.assert_close(ours, literal)
    torch.testing.assert_close(*(torch.autograd.grad(x, [logits, boxes]) for x in (ours, literal)))


def test_a_doubtful_label_is_learned_as_doubtful_whatever_its_class_weighs():
    logits, boxes = torch.zeros(1, 1, 2, 2, requires_grad=True), random_boxes(1, 1, 2)
    labels = [SoftLabels(boxes[0, 0, :1], torch.tensor([[0.3, 0.15]]))]
    optimizer = torch.optim.Adam([logits], 0.1)
    for _ in range(300):
        optimizer.zero_grad()
        heads = Predictions(logits, boxes)
        distillation_losses(heads, labels, torch.tensor([1.0, 4]))["loss_class"].backward()
        optimizer.step()
    expected = torch.tensor([[0.3, 0.15], [0, 0]])
    torch.testing.assert_close(logits[0, 0].sigmoid(), expected, atol=0.03, rtol=0)


@pytest.mark.parametrize(("width", "score"), [(0.4, 0.8), (0.18, 0.4), (0.04, 0)])
def test_a_query_earns_its_score_by_placing_the_box(width, score):
    logits, boxes = (
        torch.zeros(1, 1, 1, 1, requires_grad=True),
        torch.tensor([0.5, 0.5, width, 0.4]),
    )
    labels = [SoftLabels(torch.tensor([[0.5, 0.5, 0.4, 0.4]]), torch.tensor([[0.8]]))]
    optimizer = torch.optim.Adam([logits], 0.1)
    for _ in range(300):
        optimizer.zero_grad()
        heads = Predictions(logits, boxes.view(1, 1, 1, 4))
        distillation_losses(heads, labels, torch.ones(1))["loss_class"].backward()
        optimizer.step()
    assert logits.sigmoid().item() == pytest.approx(score, abs=0.03)


@pytest.mark.parametrize(("steps", "labelled"), [(2, 2), (40, 5)])
def test_a_short_run_labels_only_what_it_will_see_three_times(adaptation, steps, labelled):
    run = Run(config(adaptation, COMMITTEE, {"SOLVER.MAX_ITER": steps}))
    trainer = run.build_trainer(run.cfg)
    with EventStorage() as trainer.storage:
        trainer.run_step()
    assert len(trainer.method.labels) == labelled
    assert {"loss_class", "loss_box", "loss_rec", "loss_con"} <= trainer.storage.latest().keys()


def test_renewed_norms_vote_whether_or_not_the_student_takes_them(adaptation):
    def statistics(model):
        return torch.cat([x for key, x in model.state_dict().items() if "running_" in key])

    labels = []
    for keep, images in [(True, 4), (False, 4), (True, 0)]:
        norms = {"ADAPT.KEEP_NORMS": keep, "ADAPT.NORM_IMAGES": images, "SEED": 0}
        run = Run(config(adaptation, COMMITTEE, norms))
        trainer = run.build_trainer(run.cfg)
        method, before = trainer.method, statistics(trainer.method.student)
        with EventStorage() as trainer.storage:
            for trainer.iter in range(2):
                method.train()  # as after a picture of the slots
                trainer.run_step()
        for model in (method.student, method.deployed):
            assert torch.equal(statistics(model), before) == keep
        labels.append(method.labels[0].probabilities.tolist())
    assert labels[0] == labels[1] != labels[2]


@pytest.mark.parametrize("sureness", [1.0, 0.3])
@pytest.mark.parametrize(("most", "repeats"), [(1, [1, 1]), (4, [3, 4]), (9, [3, 6])])
def test_an_image_is_repeated_by_the_rarest_class_that_it_surely_holds(sureness, most, repeats):
    def sample(name, *rows):
        return Sample(name, np.zeros((len(rows), 4)), sureness * np.reshape(rows, (-1, 4)))

    car, bus, tram = 0.9 * np.eye(4)[:3]
    samples = [sample(f"car{number}", car, 0.3 * tram) for number in range(32)]
    samples += [sample(f"bus{number}", car, bus) for number in range(4)]
    samples += [sample("tram", tram), sample("empty")]
    shown = Counter(one.file for one in repeat_rare(samples, most))
    assert [shown[name] for name in ("car0", "empty", "bus0", "tram")] == [1, 1, *repeats]


@pytest.mark.parametrize("sureness", [1.0, 0.3])
def test_a_rare_class_weighs_more_and_an_absent_one_no_more_than_four_times(sureness):
    def label(*classes):
        return Opinion(np.zeros((len(classes), 4)), sureness * np.eye(4)[list(classes)])

    labels = [label(*[0] * 30, 1, 2), label(), label(*[0] * 6, 1, 1, 1)]
    weights = class_weights(labels)
    assert weights / weights[0] == pytest.approx([1, 3, 4, 4])
    assert weights @ [36, 4, 1, 0] == pytest.approx(41)


@pytest.mark.parametrize("mild", [True, False])
def test_classes_are_weighed_only_under_a_mild_shift(adaptation, mild):
    run = Run(config(adaptation, COMMITTEE, {"ADAPT.KEEP_NORMS": mild}))
    run.train()
    method = run.trainer.method
    expected = 3 * class_weights(method.labels.values()) if mild else 1
    assert method.class_weights.numpy() == pytest.approx(expected)


def test_duplicates_count_only_as_far_as_a_model_has_learned_soft_labels(adaptation, tmp_path):
    def share_after(folder, *layers):
        last_student = {"HEALTH.ENABLED": False, "EMA.MOMENTUM": 0, "OUTPUT_DIR": folder}
        Run(config(adaptation, *layers, last_student)).train()
        return final(folder)["model"]["duplicate_share"].item()

    mild = {"ADAPT.KEEP_NORMS": True}
    assert share_after(tmp_path / "soft", COMMITTEE, mild) == pytest.approx(0.03)
    assert share_after(tmp_path / "far", COMMITTEE) == 0
    again = {"MODEL.WEIGHTS": tmp_path / "soft"}
    assert share_after(tmp_path / "hard", again) == 0
    assert share_after(tmp_path / "old_norms", COMMITTEE, again, {"ADAPT.NORM_IMAGES": 0}) == 0


def test_a_checkpoint_without_a_duplicate_share_resumes(adaptation, monkeypatch):
    def without_share(state):
        if not isinstance(state, dict):
            return state
        return {k: without_share(v) for k, v in state.items() if "duplicate_share" not in str(k)}

    # Real health, on two images, collapses on some CPUs and ends the run.
    monkeypatch.setattr("cgsa.health.monitor.agreement", lambda *_: np.full(3, 50))
    cfg, folder = config(adaptation, COMMITTEE), adaptation["OUTPUT_DIR"]
    Run(cfg).train()
    torch.save(without_share(final(folder)), folder / "model_final.pth")
    cfg.SOLVER.MAX_ITER += 1
    Run(cfg, resume=True, may_extend=True).train()
    assert final(folder)["iteration"] == 4


def test_a_model_that_finds_nothing_is_named_as_the_cause(adaptation):
    blind = {"ADAPT.THRESHOLD.HIGH": 1, "ADAPT.THRESHOLD.LOW": 1}
    with pytest.raises(UserError, match=r"finds nothing over 1\.00"):
        Run(config(adaptation, COMMITTEE, blind)).train()


def test_minutes_end_at_the_limit_of_steps(adaptation):
    timed = {"SOLVER.MAX_ITER": 0, "SOLVER.MINUTES": 0.3, "SOLVER.MAX_TIMED_ITER": 3}
    run = Run(config(adaptation, COMMITTEE, timed))
    run.train()
    assert run.cfg.SOLVER.MAX_ITER == 3
