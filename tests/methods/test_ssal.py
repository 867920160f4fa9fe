import json
import math

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from torchvision.ops import box_iou

from cgsa.data.framing import Window
from cgsa.engine.run import Run
from cgsa.methods.ssal.discriminator import Discriminators, ReverseGradient
from cgsa.methods.ssal.mining import Miner
from cgsa.methods.ssal.selection import Selection
from cgsa.methods.ssal.tiles import TileView
from cgsa.methods.ssal.uncertainty import Uncertainty, measure_uncertainty
from cgsa.modeling.base import Found
from cgsa.modeling.fcos.head import DensePredictions
from cgsa.modeling.fcos.loss import BACKGROUND, assign, fcos_losses
from cgsa.modeling.fcos.model import DropoutFCOS
from cgsa.precision import autocast
from tests.helpers import (
    ROOT,
    SHORT,
    TINY_FCOS,
    assert_same_tensors,
    config,
    python,
    succeed,
    tiny_model,
)

DAGGER = Selection(variance_test=True, extended_tiles=True)


@pytest.mark.parametrize(
    ("confidences", "mean", "variance", "plain", "dagger"),
    [
        ([0.6, 0.7, 0.8, 0.7, 0.7], 0.7, 0.004, "label", "label"),
        ([0.3, 0.9, 0.5, 0.9, 0.4], 0.6, 0.064, "label", "unused"),
        ([0.3] * 6, 0.3, 0, "unused", "tile"),
        ([0.3] * 2, 0.3, 0, "tile", "tile"),
        ([0.8] * 2, 0.8, 0, "unused", "unused"),
    ],
)
def test_check_cases(confidences, mean, variance, plain, dagger):
    box, label = torch.tensor([[0.1, 0.1, 0.5, 0.5]]), torch.tensor([0])
    passes = [Found(box, torch.tensor([score]), label) for score in [0.99, *confidences]]
    first = Uncertainty(*(values[:1] for values in measure_uncertainty(passes)))
    assert first.overlaps == len(confidences)
    assert (first.mean.item(), first.variance.item()) == pytest.approx((mean, variance), abs=1e-6)
    for selection, expected in [(Selection(), plain), (DAGGER, dagger)]:
        selected = selection(first)
        assert (len(selected.labels), len(selected.anchors)) == (
            expected == "label",
            expected == "tile",
        )


@pytest.mark.parametrize("best_match_only", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_vectorised_uncertainty_equals_a_literal_loop(seed, best_match_only):
    torch.manual_seed(seed)
    passes = []
    for count in (9, 0, 7, 12):
        low = torch.rand(count, 2) * 0.3
        passes.append(
            Found(torch.cat([low, low + 0.4], 1), torch.rand(count), torch.randint(2, (count,)))
        )
    expected = []
    for number, own in enumerate(passes):
        for box, score, label in zip(*own, strict=True):
            members = []
            for other in passes[:number] + passes[number + 1 :]:
                near = [
                    (iou, s.item())
                    for b, s, c in zip(*other, strict=True)
                    if c == label and (iou := box_iou(box[None], b[None]).item()) > 0.5
                ]
                members += [s for _, s in (sorted(near)[-1:] if best_match_only else near)]
            expected.append((len(members), np.mean(members or [score]), np.var(members or [0])))
    found = measure_uncertainty(passes, best_match_only=best_match_only)
    np.testing.assert_allclose(np.stack(found[2:], 1), expected, atol=1e-6)
    assert (found.overlaps.max() > 2) != best_match_only  # two other passes have detections


def test_duplicates_and_anchors_on_a_label_are_dropped():
    boxes = torch.tensor([[0.0, 0, 1, 1]] * 4 + [[2.0, 2, 3, 3]])
    found = Uncertainty(
        boxes,
        classes=torch.tensor([0, 0, 0, 1, 0]),
        overlaps=torch.tensor([9, 9, 1, 1, 1]),
        mean=torch.tensor([0.7, 0.8, 0.2, 0.3, 0.6]),
        variance=torch.zeros(5),
    )
    selected = Selection()(found)
    assert (selected.labels.tolist(), selected.anchors.tolist()) == ([1], [3])
    assert Selection(anchor_rule="unlabelled")(found).anchors.tolist() == [4, 3]
    assert Selection(anchor_rule="certain")(found).anchors.tolist() == [1]
    assert Selection(localisation_test=False)(found).labels.tolist() == [1, 4]


@pytest.mark.parametrize(
    ("box", "window"),
    [
        ((100, 100, 140, 120), Window(20, 10, 200, 200)),
        ((2040, 0, 2046, 4), Window(1984, 0, 64, 64)),
        ((500, 100, 900, 500), Window(188, 0, 1024, 1024)),
    ],
)
def test_target_tiles(box, window):
    view = TileView(size=800, placement="centred")
    assert view.window(np.array(box), 2048, 1024, np.random.default_rng(0)) == window


def test_source_tiles_move_but_keep_their_box_inside():
    view, random = TileView(size=800, placement="around"), np.random.default_rng(0)
    windows = [view.window(np.array([100, 900, 140, 920]), 2048, 1024, random) for _ in range(50)]
    assert all(0 <= one.left <= 100 and 720 <= one.top <= 824 for one in windows)
    assert len({one.left for one in windows}) > 20


def test_the_gradient_is_reversed_for_the_features_only():
    features = torch.randn(3, requires_grad=True)
    passed = ReverseGradient.apply(features, 0.01)
    (passed * torch.tensor([1.0, 2, 3])).sum().backward()
    assert torch.equal(passed, features)
    torch.testing.assert_close(features.grad, torch.tensor([-0.01, -0.02, -0.03]))

    module = Discriminators(width=64, depth=1)
    source, target = (
        [torch.randn(2, 64, 3, 3, requires_grad=True) for _ in range(5)] for _ in "st"
    )
    literal = sum(
        -level(a).sigmoid().log().mean() - (1 - level(b).sigmoid()).log().mean()
        for level, a, b in zip(module.levels, source, target, strict=True)
    )
    leaves = [source[0], target[4], module.levels[0][0].weight]
    ours, plain = (torch.autograd.grad(loss, leaves) for loss in (module(source, target), literal))
    torch.testing.assert_close(
        ours, (-0.01 * plain[0], -0.01 * plain[1], plain[2]), atol=1e-7, rtol=1e-3
    )


def objects(boxes, classes):
    return Instances((1, 1), gt_boxes=Boxes(torch.tensor(boxes)), gt_classes=torch.tensor(classes))


def test_a_location_takes_the_smallest_box_of_its_level():
    locations = torch.tensor([[20.0, 20], [50, 50], [300, 300], [20, 20], [50, 50]])
    truth = objects([[0.0, 0, 100, 100], [10, 10, 30, 40]], [0, 1])
    classes, distances = assign(locations, [3, 2], truth)
    assert classes.tolist() == [1, 0, BACKGROUND, 0, BACKGROUND]
    assert distances[0].tolist() == [10, 10, 10, 20]


def test_losses_equal_their_formulas_and_pseudo_labels_have_no_background_term():
    dense = DensePredictions(
        logits=torch.tensor([[[0.5, -1.0], [2.0, 0.0]]]),
        distances=torch.full((1, 2, 4), 10.0),
        centerness=torch.tensor([[0.3, 0.0]]),
        locations=torch.tensor([[20.0, 20], [90, 90]]),
        level_sizes=[2],
    )
    truth, p = [objects([[10.0, 10, 30, 40]], [0])], dense.logits[0].sigmoid()
    as_background = -0.75 * p**2 * (1 - p).log()
    at_positive = -0.25 * (1 - p[0, 0]) ** 2 * p[0, 0].log() + as_background[0, 1]
    centre, guess = 0.5**0.5, 1 / (1 + math.exp(-0.3))
    losses = {name: value.item() for name, value in fcos_losses(dense, truth).items()}
    assert losses == pytest.approx(
        {
            "loss_class": (at_positive + as_background[1].sum()).item() / 2,
            "loss_iou": -math.log(400 / 600),
            "loss_centerness": -centre * math.log(guess) - (1 - centre) * math.log(1 - guess),
        }
    )
    torch.testing.assert_close(
        fcos_losses(dense, truth, positives_only=True)["loss_class"], at_positive / 2
    )
    assert sum(fcos_losses(dense, [objects([], [])], positives_only=True).values()) == 0


@pytest.mark.parametrize("backbone", ["build_timm_feature_backbone", "build_vgg16_backbone"])
def test_sampling_runs_the_backbone_once_and_equals_a_plain_pass_without_dropout(backbone):
    model = tiny_model(
        TINY_FCOS, {"MODEL.BACKBONE.NAME": backbone, "MODEL.FCOS.MIN_PROBABILITY": 0}
    )
    image, calls = torch.rand(3, 70, 90), []
    model.eval().pyramid.register_forward_pre_hook(lambda _, args: calls.append(len(args[0])))
    first, second, _ = model.sample(image, 3)
    assert calls == [1] and not torch.allclose(first.scores, second.scores)
    model.dropout = 0
    torch.testing.assert_close(
        model.sample(image, 3)[2].scores, model.detect(image[None])[0].scores
    )


@pytest.fixture
def ssal(fcos_source, scenes):
    return (
        TINY_FCOS
        | SHORT
        | {
            "METHOD": "ssal",
            "MODEL.WEIGHTS": fcos_source,
            "DATASETS.SOURCE": scenes.clear,
            "DATASETS.TRAIN": scenes.fog_images,
            "SOLVER.MAX_ITER": 10,
            "SOLVER.OPTIMIZER": "sgd",
            "SSAL.MIN_CONFIDENCE": 0.25,
            "SSAL.EXTENDED_TILES": True,
            "SSAL.WHOLE_IMAGE_SHARE": 0.5,
            "SSAL.DISCRIMINATOR_CONVS": 1,
        }
    )


def test_a_run_resumed_in_mid_round_equals_an_unbroken_one_and_can_be_analysed(
    ssal, scenes, tmp_path
):
    cfg = config(ssal, {"OUTPUT_DIR": tmp_path, "SOLVER.CHECKPOINT_PERIOD": 4})
    Run(cfg).train()
    unbroken = torch.load(tmp_path / "model_final.pth")["method"]
    (tmp_path / "last_checkpoint").write_text("model_0000003.pth")  # round 1 is steps 2 to 5
    (tmp_path / "model_final.pth").unlink()
    Run(cfg, resume=True).train()
    assert_same_tensors(torch.load(tmp_path / "model_final.pth")["method"], unbroken)

    script = ROOT / "projects/CGSA/analyse_rounds.py"
    rounds = [
        json.loads(line)
        for line in succeed(python(script, tmp_path, "--data", scenes.fog)).splitlines()
    ]
    assert [one["round"] for one in rounds] == [0, 1, 2]
    assert all(one["pseudo_labels"] > 0 and 0 <= one["precision"] <= 100 for one in rounds)


def test_mining_sees_the_image_enlarged_and_answers_in_its_own_pixels(monkeypatch):
    model, sizes = tiny_model(TINY_FCOS, {"INPUT.SIZE": [64, 128]}), []
    sure = Found(torch.tensor([[0.25, 0.5, 0.75, 1.0]]), torch.tensor([0.9]), torch.tensor([1]))
    monkeypatch.setattr(model, "sample", lambda image, n: sizes.append(image.shape) or [sure] * n)
    miner = Miner.from_config(config(TINY_FCOS, {"ADAPT.TEACHER_SCALE": 1.5}))
    mined = miner.mine_image(model, torch.zeros(3, 100, 200), 7)
    assert sizes == [(3, 96, 192)]
    assert mined["labels"].tolist() == [[7, 1, 50, 50, 150, 100]]


def test_every_stream_is_trained_on_at_the_drawn_size(ssal, tmp_path, monkeypatch):
    heights, features = set(), DropoutFCOS.features

    def watched(model, images):
        if model.training:
            heights.update(min(image.shape[1:]) for image in images)
        return features(model, images)

    monkeypatch.setattr(DropoutFCOS, "features", watched)
    sizes = {"INPUT.SIZE": [64, 512], "INPUT.TRAIN_SCALES": [0.5, 1.5]}
    Run(config(ssal, sizes, {"OUTPUT_DIR": tmp_path})).train()
    assert heights == {32, 96}


def test_a_short_run_mines_only_the_images_it_will_see_and_lowers_its_rate(ssal, tmp_path):
    short = {"SOLVER.MAX_ITER": 5, "SOLVER.IMS_PER_BATCH": 2, "SSAL.FULL_RATE_STEPS": 20}
    run = Run(config(ssal, short, {"OUTPUT_DIR": tmp_path}))
    run.train()
    method, files = run.trainer.method, run.data.unlabelled
    assert len(files) > 4
    for number, (step, images) in enumerate([(0, 2), (1, 4), (3, 4)]):
        rows = torch.cat([method.mined[number][key] for key in ("labels", "anchors")])
        mined = {files[int(index)] for index in rows[:, 0]}
        assert len(mined) == images
        assert {sample.file for sample in method.streams(step)["target"].items} == mined
    full = run.cfg.SSAL.ROUND_LR_FACTORS[2] * method.schedule.rate_factor(4)
    assert method.rate_factor(4) == pytest.approx(full / 4)


def test_bf16_gradients_are_right_where_the_pyramid_is_one_cell_wide():
    torch.manual_seed(0)
    model, images = tiny_model(TINY_FCOS), [torch.rand(3, 96, 64) for _ in range(4)]
    gradients = []
    for precision in ("fp32", "bf16"):
        with autocast(precision, model.device):
            coarsest = model.features(images)[-1].float()
        weight = model.pyramid.top_block.p7.weight
        gradients += torch.autograd.grad(coarsest.square().sum(), weight)
    exact, rounded = gradients
    assert (rounded - exact).norm() < 0.2 * exact.norm()
