import copy

import pytest
import torch
import torch.nn.functional as F
from transformers import RTDetrConfig
from transformers.loss.loss_rt_detr import RTDetrLoss

from cgsa.modeling.detector import Targets
from cgsa.modeling.inference import freeze_for_inference
from cgsa.modeling.layers import ConvNorm, SelfAttention
from cgsa.modeling.rtdetr.criterion import Criterion
from cgsa.modeling.rtdetr.decoder import Predictions
from cgsa.modeling.rtdetr.deformable import DeformableAttention
from cgsa.modeling.rtdetr.denoising import Denoiser, PaddedTargets
from cgsa.modeling.rtdetr.encoder import RepVGGBlock
from tests.helpers import TINY_VIT, random_image, tiny_model


def random_targets(*counts):
    return [Targets(torch.rand(n, 4) * 0.4 + 0.2, torch.randint(3, (n,))) for n in counts]


def random_predictions(layers, images, queries):
    return Predictions(
        torch.randn(layers, images, queries, 3, requires_grad=True),
        (torch.rand(layers, images, queries, 4) * 0.5 + 0.1).requires_grad_(),
    )


@pytest.mark.parametrize("counts", [(4, 0, 2), (1, 1, 1), (25, 3, 0)])
def test_loss_and_gradients_equal_those_of_transformers(counts):
    targets, groups, most = random_targets(*counts), 2, max(counts)
    matched, denoised = random_predictions(4, 3, 20), random_predictions(3, 3, 2 * groups * most)
    ours = sum(Criterion()(matched, denoised, groups, PaddedTargets.stack(targets)).values())

    def layers(predictions):
        pairs = zip(predictions.logits, predictions.boxes, strict=True)
        return [{"logits": logits, "pred_boxes": boxes} for logits, boxes in pairs]

    positives = [
        torch.tensor([g * 2 * most + t for g in range(groups) for t in range(n)]) for n in counts
    ]
    outputs = layers(matched)[-1] | {
        "auxiliary_outputs": layers(matched)[:-1],
        "dn_auxiliary_outputs": layers(denoised),
        "denoising_meta_values": {"dn_positive_idx": positives, "dn_num_group": groups},
    }
    labels = [{"class_labels": one.classes, "boxes": one.boxes} for one in targets]
    theirs = sum(RTDetrLoss(RTDetrConfig(num_labels=3))(outputs, labels).values())

    torch.testing.assert_close(ours, theirs)
    leaves = [matched.logits, matched.boxes, denoised.logits, denoised.boxes]
    torch.testing.assert_close(
        torch.autograd.grad(ours, leaves), torch.autograd.grad(theirs, leaves)
    )


def test_focal_loss_equals_its_formula():
    target = Targets(torch.tensor([[0.5, 0.5, 0.2, 0.2]]), torch.tensor([1]))
    predictions = random_predictions(1, 1, 1)
    nothing, padded = predictions.queries(slice(0)), PaddedTargets.stack([target])
    loss = Criterion(class_loss="focal")(predictions, nothing, 1, padded)["loss_class"]
    p = predictions.logits.flatten().sigmoid()
    background = sum(-0.75 * p[c] ** 2 * (1 - p[c]).log() for c in (0, 2))
    torch.testing.assert_close(loss, -0.25 * (1 - p[1]) ** 2 * p[1].log() + background)


def test_denoising_copies_are_near_then_far_and_cannot_see_other_groups():
    box = torch.tensor([[0.5, 0.5, 0.2, 0.1]])
    denoiser = Denoiser(classes=3, width=4, queries=30, label_noise=0.5, box_noise=1.0)
    noised = denoiser(PaddedTargets.stack([Targets(box, torch.tensor([2]))]))
    centre, size = noised.boxes[0, :, :2], noised.boxes[0, :, 2:]
    moved = ((centre - size / 2) - torch.tensor([0.4, 0.45])).abs() / (box[:, 2:] / 2)
    assert noised.groups == 30
    assert (moved[0::2] < 1).all() and (moved[1::2] >= 1 - 1e-5).all()
    visible = noised.visibility(5)
    assert visible[:, 60:].all() and not visible[60:, :60].any()
    assert torch.equal(visible[:60, :60], torch.block_diag(*[torch.ones(2, 2)] * 30).bool())


@pytest.mark.parametrize("make", [lambda: ConvNorm(4, 4, 3, stride=2), lambda: RepVGGBlock(4)])
def test_folding_keeps_outputs_and_gradients(make):
    module, features = make(), torch.randn(2, 4, 7, 9)
    module(features * 3 + 1)  # moves the statistics off their start
    folded = module.eval()(features)
    literal = module.activation(module.unfolded(features))
    torch.testing.assert_close(folded, literal)
    gradients = [
        torch.autograd.grad(one.square().mean(), module.parameters()) for one in (folded, literal)
    ]
    torch.testing.assert_close(*gradients)


def test_self_attention_equals_the_fused_kernel():
    module, tokens, positions = SelfAttention(8, 2), torch.randn(2, 5, 8), torch.randn(2, 5, 8)
    visible = (torch.rand(5, 5) < 0.5) | torch.eye(5).bool()
    parts = (module.query(tokens + positions), module.key(tokens + positions), module.value(tokens))
    mixed = F.scaled_dot_product_attention(
        *(p.view(2, 5, 2, 4).transpose(1, 2) for p in parts), visible
    )
    expected = module.output(mixed.transpose(1, 2).flatten(2))
    torch.testing.assert_close(module(tokens, positions, visible), expected)


def test_discrete_sampling_reads_whole_cells():
    module = DeformableAttention(width=2, heads=1, levels=1, points=1, discrete=True)
    module.offsets.bias.data.zero_()
    features = torch.randn(1, 4, 6, 2)
    boxes = torch.tensor([[[0.3, 0.55, 0.1, 0.1], [0.99, 0.0, 0.1, 0.1]]])
    expected = module.output(module.value(features[:, [2, 0], [2, 5]]))
    torch.testing.assert_close(module(torch.randn(1, 2, 2), boxes, [features]), expected)


def test_a_box_loss_reaches_the_layer_before_and_no_further():
    detector = tiny_model({"MODEL.RTDETR.LAYERS": 3}).detector
    maps = [torch.randn(1, side, side, 32) for side in (8, 4, 2)]
    _, predictions = detector.decoder(torch.randn(1, 5, 32), torch.rand(1, 5, 4), maps, None)
    predictions.boxes[2].sum().backward()
    reached = [bool(layer.box_head[-1].bias.grad.any()) for layer in detector.decoder.layers]
    assert reached == [False, True, True]


@pytest.mark.parametrize("counts", [(0, 0), (3, 0)])
@pytest.mark.parametrize("settings", [{}, TINY_VIT, {"MODEL.HSA.GUIDED": True}])
def test_every_parameter_gets_a_gradient_with_or_without_boxes(counts, settings):
    model = tiny_model(settings)
    output, _ = model.run(torch.rand(2, 3, 64, 96), random_targets(*counts))
    assert list(output.losses) == ["loss_class", "loss_l1", "loss_giou", "loss_dn", "loss_rec"]
    sum(output.losses.values()).backward()
    trained = {name: one.grad for name, one in model.named_parameters() if one.requires_grad}
    assert [
        name for name, grad in trained.items() if grad is None or not grad.isfinite().all()
    ] == []


@pytest.mark.parametrize(
    "backbone",
    [{}, {"MODEL.BACKBONE.NAME": "build_resnet_vd_backbone", "MODEL.RESNETS.DEPTH": 34}],
)
@pytest.mark.parametrize("size", [[33, 45], [70, 150]])
def test_any_size_works_and_results_repeat_whatever_the_batch(backbone, size):
    model = tiny_model(backbone, {"INPUT.SIZE": size})
    torch.nn.init.normal_(model.fusion.mapper[1].weight)
    model.run(torch.rand(4, 3, *size))
    batch = [{"image": random_image(*shape)} for shape in [(1, 1), (40, 60), (9, 900)]]
    with torch.no_grad():
        together, alone = model.eval()(batch)[1]["instances"], model(batch[1:2])[0]["instances"]
        frozen = freeze_for_inference(copy.deepcopy(model))(batch[1:2])[0]["instances"]
    assert together.image_size == (40, 60)
    for other in (alone, frozen):
        torch.testing.assert_close(together.scores, other.scores)


def test_coordinates_and_scores_stay_in_fp32_under_bf16():
    with torch.autocast("cpu", torch.bfloat16):
        output, _ = tiny_model().run(torch.rand(2, 3, 64, 96), random_targets(2, 1))
    for values in (output.boxes, output.probabilities, *output.losses.values()):
        assert values.dtype == torch.float32
    assert not torch.equal(output.boxes, output.boxes.bfloat16().float())


def test_frozen_parts_stay_frozen_in_train_mode():
    model = tiny_model(
        TINY_VIT, {"MODEL.BACKBONE.FREEZE_NORM": True, "MODEL.BACKBONE.FREEZE_AT": 1}
    )
    body = model.train().detector.backbone.body
    assert not body.bn1.training and not model.hsa.tokens.vit.training
    assert not any(one.requires_grad for one in body.conv1.parameters())
    assert body.layer1[0].conv1.weight.requires_grad
