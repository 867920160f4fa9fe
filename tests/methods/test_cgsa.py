import math
from itertools import permutations

import pytest
import torch
import torch.nn.functional as F
from detectron2.utils.events import EventStorage

from cgsa.engine.run import Run
from cgsa.methods.average import ModelAverage
from cgsa.methods.base import Schedule
from cgsa.methods.cgsa.contrast import NO_CLASS, SlotContrast, match_slots, weighted_slots
from cgsa.methods.cgsa.pseudo_labels import select_pseudo_labels
from cgsa.methods.cgsa.thresholds import Threshold
from cgsa.modeling.detector import DetectorOutput
from cgsa.modeling.slots.hierarchy import Reconstruction
from tests.helpers import TINY_VIT, assert_same_tensors, config, tiny_model


def cos(first, second):
    return first @ second / (first.norm() * second.norm())


def contrast(classes=3):
    module = SlotContrast(classes=classes, token_width=6, query_width=4)
    module.prototypes.normal_()
    module.seen.fill_(True)
    return module


def test_prototypes_start_at_the_first_mean_then_follow_it_slowly():
    """Eq. 5 and 6."""
    module = SlotContrast(classes=3, token_width=6, query_width=4)
    first, second = torch.randn(2, 1, 4, 4)
    module.update_prototypes(first, torch.tensor([[0, 0, 1, NO_CLASS]]))
    module.update_prototypes(second, torch.tensor([[0, NO_CLASS, NO_CLASS, 0]]))
    expected = 0.9 * (first[0, 0] + first[0, 1]) / 2 + 0.1 * (second[0, 0] + second[0, 3]) / 2
    torch.testing.assert_close(
        module.prototypes, torch.stack([expected, first[0, 2], torch.zeros(4)])
    )
    assert module.seen.tolist() == [True, True, False]


def test_each_weighted_slot_is_the_mean_token_under_its_own_mask():
    """Eq. 7. Summing masks and tokens over separate indices would make all slots one vector."""
    tokens, masks = torch.randn(1, 7, 6), (3 * torch.randn(1, 4, 7)).softmax(1)
    slots = weighted_slots(Reconstruction(tokens, tokens, masks))[0]
    for slot, mask in zip(slots, masks[0], strict=True):
        torch.testing.assert_close(slot, sum(mask[i] / mask.sum() * tokens[0, i] for i in range(7)))
    assert torch.pdist(slots).min() > 0.05


def test_slots_pair_with_confident_queries_as_brute_force_does():
    slots, queries = torch.randn(1, 5, 4), torch.randn(1, 6, 4)
    classes, counted = torch.tensor([[2, NO_CLASS, 0, NO_CLASS, 1, NO_CLASS]]), [0, 2, 4]
    best = max(
        permutations(range(5), 3),
        key=lambda p: sum(cos(slots[0, s], queries[0, q]) for s, q in zip(p, counted, strict=True)),
    )
    expected = torch.full((1, 5), NO_CLASS)
    expected[0, list(best)] = classes[0, counted]
    assert torch.equal(match_slots(slots, queries, classes), expected)


def test_the_contrast_has_the_temperature_above_and_below_the_line():
    """Eq. 8 and 9, over the classes that are present."""
    module, slots = contrast(4), torch.randn(1, 6, 4)
    classes = torch.tensor([[0, 3, 0, NO_CLASS, 1, 3]])
    means = {c: slots[classes == c].mean(0) for c in (0, 1, 3)}

    def literal(denominator_temperature):
        terms = []
        for c in means:
            others = sum(
                (cos(module.prototypes[c], m) / denominator_temperature).exp()
                for m in means.values()
            )
            terms.append(-((cos(module.prototypes[c], means[c]) / 0.07).exp() / others).log())
        return sum(terms) / 3

    torch.testing.assert_close(module.loss(slots, classes), literal(0.07))
    assert not torch.isclose(literal(0.07), literal(1))


def test_one_class_uses_the_negative_cosine():
    """Eq. D.5."""
    module, slots = contrast(1), torch.randn(1, 3, 4)
    loss = module.loss(slots, torch.tensor([[0, NO_CLASS, 0]]))
    torch.testing.assert_close(loss, -cos(module.prototypes[0], slots[0, [0, 2]].mean(0)))


def test_the_margin_is_own_cosine_minus_the_best_other():
    """Eq. A.4."""
    module, slots, classes = (
        contrast(),
        torch.randn(1, 5, 4),
        torch.tensor([[0, 0, 2, 2, NO_CLASS]]),
    )

    def mean_cosine(prototype, members):
        return sum(cos(module.prototypes[prototype], s) for s in slots[classes == members]) / 2

    margins = [
        mean_cosine(c, c) - max(mean_cosine(o, c) for o in range(3) if o != c) for c in (0, 2)
    ]
    torch.testing.assert_close(module.margin(slots, classes), sum(margins) / 2)


def test_with_no_confident_query_the_contrast_is_zero_and_still_in_the_graph():
    module, tokens = contrast(), torch.randn(1, 7, 6)
    output = DetectorOutput(
        torch.randn(1, 5, 4), torch.full((1, 5, 3), 0.1), torch.rand(1, 5, 4), None
    )
    before = module.prototypes.clone()
    loss, margin = module(output, Reconstruction(tokens, tokens, torch.rand(1, 4, 7)), 0.5)
    loss.backward()
    assert loss == 0 and margin.isnan() and module.projection.weight.grad.eq(0).all()
    assert torch.equal(module.prototypes, before)


@pytest.mark.parametrize(
    ("schedule", "formula"),
    [
        ("cosine", lambda s: 0.4 + 0.15 * (1 + math.cos(math.pi * s / 100)) / 2),
        ("fixed", lambda s: 0.55),
        ("exponential", lambda s: 0.4 + 0.15 * math.exp(-0.25 * s / 10)),
        ("sigmoid", lambda s: 0.4 + 0.15 / (1 + math.exp(10 * (s / 100 - 0.5)))),
    ],
)
def test_thresholds_follow_their_formulas_after_the_burn_in(schedule, formula):
    """Eq. C.2 and F.1-F.4."""
    delayed, run = (
        Threshold(schedule=schedule, burn_in_epochs=2),
        Schedule(steps=120, steps_per_epoch=10),
    )
    assert delayed.at(19, run) == 0.55
    for step in (0, 13, 50, 99):
        assert delayed.at(20 + step, run) == pytest.approx(formula(step))


def test_pseudo_labels_take_the_best_class_and_suppress_within_a_class():
    probabilities = torch.tensor([[[0.9, 0.6], [0.8, 0.1], [0.1, 0.7], [0.4, 0.3]]])
    boxes = torch.tensor([[[0.5, 0.5, 0.2, 0.2]] * 3 + [[0.1, 0.1, 0.1, 0.1]]])
    (labels,) = select_pseudo_labels(DetectorOutput(boxes, probabilities, boxes, None), 0.5, 0.5)
    assert labels.classes.tolist() == [0, 1]
    assert labels.scores.tolist() == pytest.approx([0.9, 0.7])


def test_the_average_covers_weights_buffers_and_slots_but_shares_the_vit():
    student = tiny_model(TINY_VIT)
    average = ModelAverage(student, momentum=0.9, ramp_steps=4)
    assert average.model.hsa.tokens is student.hsa.tokens
    assert not average.train().model.training
    before = {key: value.clone() for key, value in average.model.state_dict().items()}
    for key, value in student.state_dict().items():
        if value.is_floating_point() and not key.startswith("hsa.tokens"):
            value += 1
    average.update(student, step=1)
    momentum = 0.9 * (1 - math.exp(-2 / 4))
    for key, value in average.model.state_dict().items():
        if value.is_floating_point():
            expected = momentum * before[key] + (1 - momentum) * student.state_dict()[key]
            torch.testing.assert_close(value, expected)


def trainer_of(*layers):
    run = Run(config(*layers))
    return run.build_trainer(run.cfg)


def step(trainer, number):
    with EventStorage() as trainer.storage:
        trainer.iter = number
        trainer.run_step()
    return {name: value for name, (value, _) in trainer.storage.latest().items()}


def test_the_total_is_detection_plus_reconstruction_plus_a_twentieth_of_the_contrast(adaptation):
    """Eq. 10 and 11, with the mask contraction of Eq. A.1."""
    trainer, seen = trainer_of(adaptation), {}
    method = trainer.method
    method.contrast.register_forward_hook(lambda _, __, result: seen.update(contrast=result.loss))
    method.student.hsa.register_forward_hook(lambda _, __, slots: seen.update(slots=slots))
    figures = step(trainer, 0)
    levels = seen["slots"].reconstructions
    reconstruction = sum(F.mse_loss(level.rebuilt, level.tokens) for level in levels)
    detection = sum(figures[f"loss_{name}"] for name in ("class", "l1", "giou", "dn"))
    assert seen["contrast"] > 0 and figures["pseudo_labels"] > 0
    total = detection + reconstruction + 0.05 * seen["contrast"]
    assert figures["total_loss"] == pytest.approx(total.item(), rel=1e-5)
    contraction = sum(mask.norm() ** 2 for image in levels[-1].masks for mask in image) / (2 * 16)
    assert figures["mask_contraction"] == pytest.approx(contraction.item(), rel=1e-5)


def test_the_contrast_trains_its_projection_and_reaches_the_slots(adaptation):
    trainer = trainer_of(adaptation, {"SOLVER.WEIGHT_DECAY": 0})
    method, gradients = trainer.method, []
    levels = method.student.hsa.hierarchy.levels
    watched = [levels[0].attention.key.weight, levels[1].attention.key.weight]
    method.contrast.register_forward_hook(
        lambda _, __, result: gradients.extend(
            torch.autograd.grad(result.loss, watched, retain_graph=True)
        )
    )
    before = method.contrast.projection.weight.clone()
    step(trainer, 0)
    assert (
        method.contrast.projection.weight - before
    ).abs().max() > 0.5 * trainer.cfg.SOLVER.BASE_LR
    assert len(gradients) == 2 and all(gradient.any() for gradient in gradients)


def test_adaptation_keeps_the_source_slots_even_when_pretrained_ones_are_named(
    adaptation, tmp_path
):
    pretraining = {"METHOD": "hsa_pretraining", "MODEL.WEIGHTS": "", "MODEL.CLASS_NAMES": ["x"]}
    Run(config(adaptation, pretraining, {"OUTPUT_DIR": tmp_path / "slots"})).train()
    trainer = trainer_of(adaptation, {"MODEL.HSA.WEIGHTS": tmp_path / "slots"})
    source = torch.load(adaptation["MODEL.WEIGHTS"])["model"]
    assert_same_tensors(trainer.method.student.state_dict(), source)
    assert_same_tensors(trainer.method.teacher.state_dict(), source)

    fresh = {
        "METHOD": "supervised",
        "MODEL.WEIGHTS": "",
        "MODEL.HSA.SLOTS": 2,
        "MODEL.HSA.DEPTH": 3,
    }
    labelled = {"DATASETS.TRAIN": f"{adaptation['DATASETS.TRAIN']}.json"}
    started = trainer_of(adaptation, fresh, labelled, {"MODEL.HSA.WEIGHTS": tmp_path / "slots"})
    key = "hsa.hierarchy.levels.1.attention.key.weight"
    pretrained = torch.load(tmp_path / "slots/model_final.pth")["model"]
    assert torch.equal(started.method.student.state_dict()[key], pretrained[key])


def test_the_periodic_teacher_stands_for_an_epoch_then_becomes_the_student(adaptation):
    trainer = trainer_of(adaptation, {"ADAPT.TEACHER": "periodic"})
    method = trainer.method
    teacher, student, deployed = (
        model.detector.selection.class_head.weight
        for model in (method.teacher, method.student, method.deployed)
    )
    start = teacher.clone()
    for number in range(3):
        step(trainer, number)
    assert torch.equal(teacher, start)
    step(trainer, 3)  # 7 images in batches of 2
    assert torch.equal(teacher, student)
    assert not torch.equal(deployed, student) and not torch.equal(deployed, start)


@pytest.mark.parametrize(
    ("settings", "extra"),
    [({"ADAPT.CONTRAST.ENABLED": False}, {"loss_rec"}), ({"MODEL.HSA.ENABLED": False}, set())],
)
def test_slots_and_contrast_switch_off(adaptation, settings, extra):
    losses = {
        name for name in step(trainer_of(adaptation, settings), 0) if name.startswith("loss_")
    }
    assert losses == {"loss_class", "loss_l1", "loss_giou", "loss_dn"} | extra


def test_norm_statistics_are_those_of_the_target_images(adaptation):
    trainer, inputs = trainer_of(adaptation, {"ADAPT.NORM_IMAGES": 100}), []
    norm = trainer.method.student.detector.backbone.body.bn1
    norm.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    trainer.begin_phase()
    teachers = trainer.method.teacher.detector.backbone.body.bn1
    assert sum(map(len, inputs)) == 7 and norm.momentum == 0.1
    torch.testing.assert_close(teachers.running_mean, torch.cat(inputs).mean((0, 2, 3)))
