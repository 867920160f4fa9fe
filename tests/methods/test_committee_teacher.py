from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.utils.events import EventStorage
from torchvision.ops import box_convert, box_iou, generalized_box_iou_loss

from cgsa.data.samples import Sample
from cgsa.engine.run import Run
from cgsa.errors import UserError
from cgsa.methods.cgsa.distillation import SoftLabels, distillation_losses
from cgsa.methods.cgsa.rare_classes import repeat_rare
from cgsa.modeling.detector import Predictions
from tests.helpers import COMMITTEE, config


def random_boxes(*shape):
    return 0.2 + 0.3 * torch.rand(*shape, 4)


def literal_loss(logits, boxes, labels):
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
    return (earned.maximum(logits.detach().sigmoid()) * entropy).sum() + box_loss


@pytest.mark.parametrize("counts", [(3, 1), (0, 2), (0, 0)])
def test_the_loss_and_its_gradient_equal_a_literal_search(counts):
    logits, boxes = torch.randn(2, 2, 4, 3).requires_grad_(), random_boxes(2, 2, 4).requires_grad_()
    labels = [SoftLabels(random_boxes(count), torch.rand(count, 3)) for count in counts]
    ours = sum(distillation_losses(Predictions(logits, boxes), labels).values())
    literal = sum(
        literal_loss(logits[head, image], boxes[head, image], labels[image])
        for head in range(2)
        for image in range(2)
    ) / max(sum(one.probabilities.amax(1).sum() for one in labels), 1)
    torch.testing.assert_close(ours, literal)
    torch.testing.assert_close(*(torch.autograd.grad(x, [logits, boxes]) for x in (ours, literal)))


def test_a_doubtful_label_is_learned_as_doubtful():
    logits, boxes = torch.zeros(1, 1, 2, 2, requires_grad=True), random_boxes(1, 1, 2)
    labels = [SoftLabels(boxes[0, 0, :1], torch.tensor([[0.3, 0.15]]))]
    optimizer = torch.optim.Adam([logits], 0.1)
    for _ in range(300):
        optimizer.zero_grad()
        distillation_losses(Predictions(logits, boxes), labels)["loss_class"].backward()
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
        distillation_losses(heads, labels)["loss_class"].backward()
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


def test_a_model_that_finds_nothing_is_named_as_the_cause(adaptation):
    blind = {"ADAPT.THRESHOLD.HIGH": 1, "ADAPT.THRESHOLD.LOW": 1}
    with pytest.raises(UserError, match=r"finds nothing over 1\.00"):
        Run(config(adaptation, COMMITTEE, blind)).train()


def test_minutes_end_at_the_limit_of_steps(adaptation):
    timed = {"SOLVER.MAX_ITER": 0, "SOLVER.MINUTES": 0.3, "SOLVER.MAX_TIMED_ITER": 3}
    run = Run(config(adaptation, COMMITTEE, timed))
    run.train()
    assert run.cfg.SOLVER.MAX_ITER == 3
