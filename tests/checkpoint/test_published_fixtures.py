"""Against outputs of the authors' own code. Runs where CGSA_SHARED, or ../shared, has them."""

import argparse
import json
import runpy

import numpy as np
import pytest
import timm
import torch
from scipy.optimize import linear_sum_assignment

import cgsa
from cgsa.checkpoint.initialise import StartingWeights
from cgsa.checkpoint.reading import read_model
from cgsa.errors import UserError
from tests.helpers import SHARED, config

FIXTURES = SHARED / "checkpoints"
pytestmark = pytest.mark.skipif(not FIXTURES.is_dir(), reason="no published fixtures")


@pytest.fixture(scope="module")
def fill():
    return runpy.run_path(str(FIXTURES / "fill.py"))


def filled(fill, name):
    return fill["checkpoint"](json.loads((FIXTURES / f"{name}.json").read_text()))


@pytest.mark.parametrize("name", ["rtdetrv2_r18vd", "rtdetrv2_r50vd", "rtdetr_r50vd"])
def test_rtdetr_gives_the_authors_outputs(fill, name, tmp_path):
    torch.save(filled(fill, name), tmp_path / f"{name}.pth")
    model = cgsa.load(tmp_path / f"{name}.pth", precision="fp32", device="cpu").model
    output, _ = model.run(fill["noise"]("image", [1, 3, 640, 640]).sigmoid())

    expected = np.load(FIXTURES / f"{name}.npz")
    theirs = torch.from_numpy(np.concatenate([expected["logits"], expected["boxes"]], -1))[0]
    ours = torch.cat([output.probabilities.logit(), output.boxes], -1)[0]
    rows, columns = linear_sum_assignment(torch.cdist(ours, theirs))
    assert (ours[rows] - theirs[columns]).abs().max() < 1e-3
    assert model.class_names[:3] == ["person", "bicycle", "car"]


def test_hsa_gives_the_authors_outputs(fill, tmp_path):
    torch.save(filled(fill, "hsa"), tmp_path / "hsa.pt")
    cfg = config(
        {
            "MODEL.HSA.WEIGHTS": tmp_path / "hsa.pt",
            "MODEL.CLASS_NAMES": ["car"],
            "MODEL.RESNETS.DEPTH": 18,
            "MODEL.PRETRAINED": False,
        }
    )
    weights = StartingWeights.from_config(cfg)
    weights.complete(cfg)
    hsa = weights.build(cfg).hsa.eval()
    noise = fill["noise"]("slots", [6, 1, 5, 256])[:, 0]
    hsa.hierarchy.levels[0].start_noise, hsa.hierarchy.levels[1].start_noise = noise[:1], noise[1:]
    with torch.no_grad():
        slots = hsa.hierarchy(fill["noise"]("tokens", [1, 400, 768]), reconstruct=True)

    expected = np.load(FIXTURES / "hsa.npz")
    for name, vectors, level in zip(
        ["coarse", "fine"], slots.vectors, slots.reconstructions, strict=True
    ):
        np.testing.assert_allclose(vectors, expected[f"{name}_slots"], atol=1e-4)
        np.testing.assert_allclose(level.masks, expected[f"{name}_masks"], atol=1e-5)
        np.testing.assert_allclose(
            level.rebuilt[..., :8], expected[f"{name}_rebuilt_first8"], atol=1e-4
        )
    assert hsa.tokens.mean.eq(0).all() and hsa.tokens.std.eq(1).all()


@pytest.mark.parametrize(
    ("name", "variant", "layers", "discrete"),
    [
        ("rtdetrv2_r50vd_m_7x", None, 3, False),
        ("r50vd_dsp_1x", None, 6, True),
        ("a_m", "plain", 6, False),
    ],
)
def test_hidden_variants_come_from_the_name_or_the_option(
    fill, tmp_path, log, name, variant, layers, discrete
):
    weights = filled(fill, "rtdetrv2_r50vd")["ema"]["module"]
    torch.save(
        {"model": {f"module.{key}": value for key, value in weights.items()}},
        tmp_path / f"{name}.pth",
    )
    settings = read_model(str(tmp_path / f"{name}.pth"), variant).settings
    assert (settings["MODEL.RTDETR.LAYERS"], settings["MODEL.RTDETR.DISCRETE_SAMPLING"]) == (
        layers,
        discrete,
    )
    assert ("as RT-DETR variant" in log.text) == (variant is None)


def test_a_whole_checkpoint_of_cgsas_authors(fill, tmp_path):
    detector = filled(fill, "rtdetrv2_r18vd")["ema"]["module"]
    for key, value in detector.items():
        if "score_head" in key or "class_embed" in key:
            detector[key] = value[72:].clone()  # 8 classes
    for layer, outputs in [(0, 256), (2, 12 * 256)]:
        detector[f"decoder.slot_mapper.net.{layer}.weight"] = torch.randn(outputs, 256) / 16
        detector[f"decoder.slot_mapper.net.{layer}.bias"] = torch.randn(outputs)
    vit = timm.create_model("vit_base_patch16_224", num_classes=0).state_dict()
    content = {
        "ema": {"module": detector, "updates": 5},
        "dinosaur": filled(fill, "hsa")["model"],
        "vis_encoder": {f"model.{key}": value for key, value in vit.items()},
        "args": argparse.Namespace(seed=0),
    }
    torch.save(content, tmp_path / "best.pth")
    predictor = cgsa.load(tmp_path / "best.pth", names=list("abcdefgh"), size=128, precision="fp32")
    model = predictor.model
    assert torch.equal(
        model.hsa.tokens.vit.blocks[11].mlp.fc2.weight.cpu(), vit["blocks.11.mlp.fc2.weight"]
    )
    image = np.full((50, 60, 3), 99, np.uint8)
    with_slots = predictor(image).scores
    model.hsa = None
    assert not torch.allclose(with_slots, predictor(image).scores)

    torch.save({"model": detector | {"decoder.surprise": torch.zeros(1)}}, tmp_path / "odd.pth")
    with pytest.raises(UserError, match=r"decoder\.surprise"):
        cgsa.load(tmp_path / "odd.pth")
