import os

import pytest
import torch

import cgsa
from cgsa.checkpoint.initialise import StartingWeights
from cgsa.checkpoint.loading import load_strictly
from cgsa.errors import UserError
from tests.helpers import TINY, assert_same_tensors, config, tiny_model


class RunsCode:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    torch.save({"model": RunsCode(tmp_path / "ran")}, tmp_path / "a.pth")
    with pytest.raises(UserError, match="could run code"):
        cgsa.load(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["model_final.pth", "model.safetensors"])
@pytest.mark.parametrize("length", [0, 5000])
def test_a_truncated_file_is_named(source, tmp_path, name, length):
    (tmp_path / name).write_bytes((source / name).read_bytes()[:length])
    with pytest.raises(UserError, match=f"{name} is .*(cut short|damaged)"):
        cgsa.load(tmp_path / name)


def test_a_later_format_version_is_refused(source, tmp_path):
    torch.save(torch.load(source / "model_final.pth") | {"format_version": 2}, tmp_path / "a.pth")
    with pytest.raises(UserError, match="format version 2, and this cgsa reads 1"):
        cgsa.load(tmp_path / "a.pth")


def test_a_misfit_names_its_keys_and_loads_nothing():
    model = tiny_model()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    state = {key: value + 1 for key, value in before.items()} | {"stray": torch.zeros(1)}
    state["fusion.mapper.0.bias"] = torch.zeros(3)
    del state["fusion.mapper.1.bias"]
    with pytest.raises(
        UserError, match=r"stray.*lacks: fusion.mapper.1.bias.*0.bias is \[3\], not \[16\]"
    ):
        load_strictly(model, state, "the file")
    assert_same_tensors(model.state_dict(), before)


def test_class_rows_move_by_name_and_unknown_names_need_training(source):
    cfg = config(TINY, {"MODEL.WEIGHTS": source, "MODEL.CLASS_NAMES": ["Bus", "tram", "car"]})
    weights = StartingWeights.from_config(cfg)
    with pytest.raises(UserError, match="not trained on tram: it has car, person, bus"):
        weights.build(cfg)
    state = weights.build(cfg, new_classes=True).state_dict()
    for key in ("decoder.layers.1.class_head.weight", "denoiser.class_embedding.weight"):
        assert torch.equal(
            state[f"detector.{key}"][[0, 2]], weights.model.state[f"detector.{key}"][[2, 0]]
        )


def test_the_shareable_file_is_the_checkpoints_model_and_holds_no_path(source):
    shared, checkpoint = (
        cgsa.load(source / "model.safetensors"),
        cgsa.load(source / "model_final.pth"),
    )
    assert_same_tensors(shared.model.state_dict(), checkpoint.model.state_dict())
    assert shared.class_names == ["car", "person", "bus"]
    assert str(source.parent).encode() not in (source / "model.safetensors").read_bytes()
