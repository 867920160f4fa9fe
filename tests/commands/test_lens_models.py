"""A lens from the command that aims it to the files that carry it."""

import pytest
import torch

import cgsa
from cgsa.checkpoint.reading import read_model
from cgsa.errors import UserError
from cgsa.modeling.detector import Targets
from cgsa.visualization.pictures import slot_masks
from tests.checkpoint.test_hub_models import save_hub_model
from tests.commands.test_export import assert_onnx_matches
from tests.commands.test_refined_models import SETTINGS
from tests.modeling.test_lens import bent

FP32 = {"precision": "fp32", "device": "cpu"}


@pytest.fixture
def adapt(scenes, tmp_path, monkeypatch):
    """So few images would leave the lens flat."""
    monkeypatch.setattr("cgsa.methods.cgsa.committee_teacher.fit_zoom", lambda *_: bent().zoom)
    save_hub_model("detr", tmp_path / "hub")

    def run(name="out", model=tmp_path / "hub", settings=None, **job):
        job = {"steps": 2, "size": 40, "settings": SETTINGS | (settings or {})} | job
        return cgsa.adapt(model, scenes.fog_images, tmp_path / name, **job)

    return run


def test_the_default_aims_a_lens_that_stays_with_its_model(adapt, tmp_path):
    out = adapt()
    assert torch.equal(cgsa.load(out).model.lens.zoom, bent().zoom)
    assert_onnx_matches(out, tmp_path / "a.onnx")
    again = adapt("again", out, method="mean-teacher")
    assert torch.equal(read_model(str(again)).state["lens.zoom"], bent().zoom)


def test_labels_boxes_and_slot_masks_are_those_of_the_image(adapt):
    out, lens = adapt(), bent()
    model, bare = (cgsa.load(out, **FP32).model for _ in range(2))
    bare.lens = None
    image, box = torch.rand(3, 40, 80), torch.tensor([[0.3, 0.6, 0.2, 0.2]])
    ours = model.run([image], [Targets(box, torch.tensor([1]))])[0]
    theirs = bare.run([lens(image)], [Targets(lens.to_canvas(box), torch.tensor([1]))])[0]
    torch.testing.assert_close(ours.boxes, lens.to_image(theirs.boxes))
    torch.testing.assert_close(ours.losses["loss_detection"], theirs.losses["loss_detection"])

    bare.prepare = lambda images: [lens(one) for one in model.prepare(images)]
    ours, theirs = (slot_masks(one, 255 * image)[-1] for one in (model, bare))
    torch.testing.assert_close(ours, lens.undo_maps(theirs))


def test_a_source_model_that_is_handed_back_sees_through_no_lens(adapt, tmp_path, monkeypatch):
    monkeypatch.setattr("cgsa.health.monitor.deserves_keeping", lambda _: False)
    out = adapt(settings={"HEALTH.ENABLED": True})
    image = torch.rand(1, 3, 40, 70)
    ours, theirs = (cgsa.load(one, **FP32).model.run(image)[0] for one in (out, tmp_path / "hub"))
    torch.testing.assert_close(ours.boxes, theirs.boxes)


def test_a_lens_can_be_declined_or_had_alone(adapt, tmp_path):
    assert not read_model(str(adapt("without", settings={"MODEL.LENS": False}))).has("lens.")
    alone = adapt(method="committee", settings={"MODEL.LENS": True})
    with pytest.raises(UserError, match="has a lens"):
        cgsa.export(alone, tmp_path / "back", format="transformers")


def test_a_model_of_one_input_shape_takes_no_lens(adapt, source):
    with pytest.raises(UserError, match=r"LENS needs .*KEEP_ASPECT"):
        adapt(model=source, settings={"MODEL.LENS": True})
