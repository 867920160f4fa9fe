"""Small random models, saved by `transformers` itself, against their own forward pass."""

import json

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from scipy.optimize import linear_sum_assignment

import cgsa
from cgsa.checkpoint.initialise import StartingWeights
from cgsa.checkpoint.reading import read_model
from cgsa.errors import UserError
from cgsa.modeling.detector import Targets
from cgsa.modeling.layers import switch_off_dropout
from cgsa.modeling.rtdetr.model import RTDETR
from cgsa.predictor import config_for
from cgsa.settings import shipped_settings
from tests.commands.test_export import assert_onnx_matches
from tests.helpers import EAGER_TEACHER, TINY_VIT

COMMON = {
    "id2label": {0: "car", 1: "N/A", 2: "person"},
    "d_model": 32,
    "num_queries": 12,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
}
HYBRID = {"encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3, "num_denoising": 6}


def hub_config(family):
    if family.startswith("rt_detr"):
        backbone = hf.RTDetrResNetConfig(
            depths=[2] * 4,
            hidden_sizes=[64, 128, 256, 512],
            layer_type="basic",
            out_indices=[2, 3, 4],
        )
        extra = HYBRID | {"encoder_in_channels": [128, 256, 512], "hidden_expansion": 0.5}
    else:
        backbone = hf.ResNetConfig(
            embedding_size=8, depths=[1] * 4, hidden_sizes=[16, 16, 32, 32], out_indices=[2, 3, 4]
        )
        extra = HYBRID | {"encoder_in_channels": [16, 32, 32]} if family == "d_fine" else {}
    return hf.AutoConfig.for_model(family, backbone_config=backbone, **COMMON, **extra)


def save_hub_model(family, folder):
    model = hf.AutoModelForObjectDetection.from_config(hub_config(family))
    for parameter in model.parameters():  # or many would be zero, and hide a wrong name
        parameter.data += 0.02 * torch.randn_like(parameter)
    for module in model.modules():
        if "FrozenBatchNorm" in type(module).__name__:
            for statistic in module.buffers():
                statistic += 0.2 * torch.rand_like(statistic)
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0  # or the features fade, and all queries tie
    model(pixel_values=torch.rand(2, 3, 96, 96))
    model.eval().save_pretrained(folder)
    stretches = hasattr(model.config, "num_denoising")
    size = {"height": 96, "width": 96} if stretches else {"shortest_edge": 64, "longest_edge": 128}
    preprocessor = {
        "size": size,
        "image_mean": [0.5] * 3,
        "image_std": [0.25] * 3,
        "do_normalize": not stretches,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return model


def assert_same_output(theirs, ours):
    images = torch.rand(1, 3, 96, 96)
    normalised = images if hasattr(theirs.config, "num_denoising") else (images - 0.5) / 0.25
    with torch.no_grad():
        expected, output = theirs(pixel_values=normalised), ours.cpu().eval().run(images)[0]
    scores = (
        expected.logits.softmax(-1)
        if theirs.config.model_type == "detr"
        else expected.logits.sigmoid()
    )
    expected = torch.cat([scores[..., [0, 2]], expected.pred_boxes], -1)[0]
    found = torch.cat([output.probabilities, output.boxes], -1)[0]
    rows, columns = linear_sum_assignment(torch.cdist(found, expected))
    torch.testing.assert_close(found[rows], expected[columns], atol=1e-4, rtol=0)


FAMILIES = ["detr", "conditional_detr", "deformable_detr", "d_fine", "rt_detr", "rt_detr_v2"]


@pytest.mark.parametrize("family", FAMILIES)
def test_loading_and_attaching_slots_leave_the_output_as_it_was(family, tmp_path):
    theirs = save_hub_model(family, tmp_path)
    predictor = cgsa.load(tmp_path, precision="fp32")
    assert predictor.class_names == ["car", "person"]
    assert isinstance(predictor.model.detector, RTDETR) == family.startswith("rt_detr")
    assert_same_output(theirs, predictor.model)

    stored = read_model(str(tmp_path))
    cfg = config_for(stored, settings=shipped_settings("fast_slots.yaml"))
    model = StartingWeights(stored).build(cfg)
    assert_same_output(theirs, model)

    images = model.train().prepare([torch.rand(3, 60, 90) * 255, torch.rand(3, 80, 50) * 255])
    targets = [Targets(torch.tensor([[0.5, 0.5, 0.2, 0.3]]), torch.tensor([1]))] * 2
    with torch.autocast("cpu", torch.bfloat16):
        output, _ = model.run(images, targets)
    sum(output.losses.values()).backward()
    assert output.boxes.shape == (2, 12, 4) and not torch.equal(
        output.boxes, output.boxes.bfloat16().float()
    )
    assert model.fusion.mapper[1].weight.grad.any()


@pytest.mark.parametrize("family", FAMILIES[:4])
def test_without_dropout_two_training_passes_agree(family, tmp_path):
    save_hub_model(family, tmp_path)
    stored = read_model(str(tmp_path))
    model = StartingWeights(stored).build(config_for(stored)).train()
    images = torch.rand(2, 3, 96, 96, device=model.device)
    if family != "d_fine":  # whose rate is 0 as it comes
        assert not torch.equal(*(model.run(images)[0].queries for _ in range(2)))
    switch_off_dropout(model)
    assert torch.equal(*(model.run(images)[0].queries for _ in range(2)))


def test_detr_in_training_also_answers_as_it_would_with_fewer_layers(tmp_path):
    save_hub_model("detr", tmp_path)
    stored = read_model(str(tmp_path))
    model = StartingWeights(stored).build(config_for(stored)).train()
    switch_off_dropout(model)
    images = torch.rand(2, 3, 96, 96, device=model.device)
    heads = model.run(images)[0].heads
    del model.detector.model.model.decoder.layers[-1]
    shallow = model.eval().run(images)[0].heads
    assert (len(heads.logits), len(shallow.logits)) == (2, 1)
    torch.testing.assert_close((heads.logits[:1], heads.boxes[:1]), (shallow.logits, shallow.boxes))


@pytest.mark.parametrize("method", ["committee", "mean-teacher"])
@pytest.mark.parametrize("family", ["detr", "deformable_detr", "d_fine", "rt_detr_v2"])
def test_an_adapted_model_goes_back_into_its_own_format(family, method, scenes, tmp_path):
    save_hub_model(family, tmp_path / "hub")
    out = cgsa.adapt(
        tmp_path / "hub",
        scenes.fog_images,
        tmp_path / "out",
        steps=2,
        method=method,
        settings=EAGER_TEACHER | {"HEALTH.ENABLED": False},
    )
    cgsa.export(out, tmp_path / "back", format="transformers")
    theirs = hf.AutoModelForObjectDetection.from_pretrained(tmp_path / "back")
    assert_same_output(theirs, cgsa.load(out, precision="fp32").model)
    before, after = (load_file(tmp_path / name / "model.safetensors") for name in ("hub", "back"))
    assert any(not torch.equal(before[key], after[key]) for key in before)


def test_a_hub_model_with_slots_outlives_its_origin_and_exports(scenes, tmp_path):
    save_hub_model("detr", tmp_path / "hub")
    vit = hf.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=16, image_size=32
    )
    hf.AutoModel.from_config(vit).save_pretrained(tmp_path / "vit")
    (tmp_path / "hub/preprocessor_config.json").rename(tmp_path / "vit/preprocessor_config.json")
    settings = (
        EAGER_TEACHER | TINY_VIT | {"MODEL.HSA.ENCODER": tmp_path / "vit", "ADAPT.TEACHER_SCALE": 1}
    )
    out = cgsa.adapt(
        tmp_path / "hub", scenes.fog_images, tmp_path / "out", steps=2, size=64, settings=settings
    )
    for name in ("hub", "vit"):
        (tmp_path / name).rename(tmp_path / f"gone_{name}")
    with pytest.raises(UserError, match="has slots"):
        cgsa.export(out, tmp_path / "back", format="transformers")
    assert_onnx_matches(out, tmp_path / "a.onnx")


def test_stray_and_missing_hub_keys_are_named(tmp_path):
    save_hub_model("detr", tmp_path)
    state = load_file(tmp_path / "model.safetensors")
    save_file(state | {"surprise": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="unexpected keys: surprise"):
        cgsa.load(tmp_path)
    del state["class_labels_classifier.bias"]
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="missing keys: class_labels_classifier"):
        cgsa.load(tmp_path)
