"""A box refiner from the command that attaches it to the files that carry it."""

import pytest
import torch

import cgsa
from cgsa.checkpoint.initialise import StartingWeights
from cgsa.checkpoint.reading import read_model
from cgsa.errors import UserError
from cgsa.modeling.detector import Targets
from cgsa.predictor import config_for
from tests.checkpoint.test_hub_models import assert_same_output, save_hub_model
from tests.commands.test_export import assert_onnx_matches
from tests.helpers import EAGER_TEACHER

SETTINGS = EAGER_TEACHER | {"HEALTH.ENABLED": False, "EMA.MOMENTUM": 0}
LAST_LAYER = "detector.refiner.head.1.weight"


def with_refiner(folder):
    stored = read_model(str(folder))
    return StartingWeights(stored).build(config_for(stored, settings={"MODEL.REFINE_BOXES": True}))


@pytest.mark.parametrize("family", ["detr", "conditional_detr"])
def test_a_new_refiner_changes_no_output_and_learns_from_labels(family, tmp_path):
    theirs, model = save_hub_model(family, tmp_path), with_refiner(tmp_path)
    assert_same_output(theirs, model)

    images = model.prepare([torch.rand(3, 60, 90) * 255, torch.rand(3, 80, 50) * 255])
    near = 1.1 * model.run(images)[0].boxes.detach()[:, :1]
    with torch.autocast("cpu", torch.bfloat16):
        output, _ = model.train().run(images, [Targets(one, torch.tensor([1])) for one in near])
    output.losses["loss_refine"].backward()
    assert model.get_parameter(LAST_LAYER).grad.any()
    assert all(parameter.grad is None for parameter in model.detector.model.parameters())
    assert not torch.equal(output.boxes, output.boxes.bfloat16().float())


@pytest.mark.parametrize("family", ["deformable_detr", "rt_detr"])
def test_a_detector_that_sees_fine_maps_takes_no_refiner(family, tmp_path):
    save_hub_model(family, tmp_path)
    with pytest.raises(UserError, match="REFINE_BOXES needs DETR"):
        with_refiner(tmp_path)


@pytest.mark.parametrize(
    ("size", "method", "settings", "refined"),
    [
        (40, "cgsa", {}, True),
        (None, "cgsa", {}, False),
        (40, "committee", {}, False),
        (40, "cgsa", {"MODEL.REFINE_BOXES": False}, False),
        (40, "cgsa", {"ADAPT.COMMITTEE_SCALES": "[1.0]"}, False),
        (None, "cgsa", {"ADAPT.COMMITTEE_SCALES": "[1.5]"}, True),
    ],
)
def test_the_default_refines_a_detr_whose_committee_sees_much_more(
    size, method, settings, refined, scenes, tmp_path
):
    save_hub_model("detr", tmp_path / "hub")
    job = {"steps": 2, "size": size, "method": method, "settings": SETTINGS | settings}
    out = cgsa.adapt(tmp_path / "hub", scenes.fog_images, tmp_path / "out", **job)
    state = read_model(str(out)).state
    assert (LAST_LAYER in state and bool(state[LAST_LAYER].any())) == refined


def test_a_refiner_stays_with_its_model(scenes, tmp_path):
    save_hub_model("detr", tmp_path / "hub")
    bold = SETTINGS | {"MODEL.REFINE_BOXES": True, "SOLVER.REFINER_LR_FACTOR": 100}
    job = {"steps": 2, "method": "committee", "settings": bold}
    out = cgsa.adapt(tmp_path / "hub", scenes.fog_images, tmp_path / "out", **job)
    output = cgsa.load(out, precision="fp32", device="cpu").model.run(torch.rand(1, 3, 64, 96))[0]
    assert not torch.allclose(output.boxes, output.heads.boxes[-1], atol=1e-3)
    assert_onnx_matches(out, tmp_path / "a.onnx")
    with pytest.raises(UserError, match="has a box refiner"):
        cgsa.export(out, tmp_path / "back", format="transformers")

    job = {"steps": 2, "method": "mean-teacher", "settings": SETTINGS}
    again = cgsa.adapt(out, scenes.fog_images, tmp_path / "again", **job)
    assert read_model(str(again)).state[LAST_LAYER].any()
