import json

import numpy as np
import onnxruntime
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import cgsa
from tests.helpers import ROOT


def assert_onnx_matches(model, path):
    cgsa.export(model, path)
    session, predictor = onnxruntime.InferenceSession(path), cgsa.load(model, precision="fp32")
    assert (
        json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
        == predictor.class_names
    )
    assert str(ROOT).encode() not in path.read_bytes()
    for shape in [(1, 130, 200, 3), (3, 60, 45, 3)]:
        images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        for image, *theirs in zip(images, *session.run(None, {"images": images}), strict=True):
            ours = predictor(image[:, :, ::-1])
            expected = np.column_stack(
                [ours.pred_boxes.tensor, 100 * ours.scores, ours.pred_classes]
            )
            found = np.column_stack([theirs[0], 100 * theirs[1], theirs[2]])
            rows, columns = linear_sum_assignment(cdist(found, expected))
            np.testing.assert_allclose(found[rows], expected[columns], atol=0.02)


def test_onnx_matches_pytorch_at_any_batch_and_size(source, tmp_path):
    assert_onnx_matches(source, tmp_path / "model.onnx")


def test_an_adapted_model_merges_duplicates_when_loaded_and_in_onnx(
    source, scenes, tmp_path, monkeypatch
):
    monkeypatch.setattr("cgsa.methods.cgsa.committee_teacher.CALIBRATION_STEPS", 1)
    merging = {"MODEL.DUPLICATE_IOU": 0.01, "ADAPT.THRESHOLD.LOW": 0.01}
    last_student = {"HEALTH.ENABLED": False, "EMA.MOMENTUM": 0, "ADAPT.KEEP_NORMS": True}
    out = cgsa.adapt(
        source, scenes.fog_images, tmp_path / "out", steps=2, settings=merging | last_student
    )
    assert cgsa.load(out).model.duplicate_share == 1
    picture = np.zeros((64, 96, 3), np.uint8)
    assert cgsa.load(source)(picture).scores.all() and not cgsa.load(out)(picture).scores.all()
    assert_onnx_matches(out, tmp_path / "model.onnx")
