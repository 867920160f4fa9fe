"""Against outputs of the authors' own code. Runs where CGSA_SHARED, or ../shared, has them."""

import json
import runpy

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

import cgsa
from cgsa.checkpoint.initialise import StartingWeights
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
