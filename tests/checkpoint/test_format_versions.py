"""A model saved in any released format must open whole, and compute what it did.

`formats/` holds each version's header, keys and shapes, and the scores that the weights made by
`fill` gave at the time. Never regenerate these files: write a migration.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import cgsa


def fill(key, shape):
    values = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
    if len(shape) > 1:
        values = values / np.prod(shape[1:]) ** 0.5
    else:
        values = 0.1 * values + key.endswith(("running_var", "weight"))
    return torch.tensor(values, dtype=torch.float32)


def best_scores(saved, path):
    state = {key: fill(key, shape) for key, shape in saved["shapes"].items()}
    if path.suffix == ".pth":
        torch.save({"model": state, **saved["header"]}, path)
    else:
        save_file(state, path, {"cgsa": json.dumps(saved["header"])})
    image = np.random.RandomState(0).randint(256, size=(64, 96, 3)).astype(np.uint8)
    return cgsa.load(path, precision="fp32", device="cpu")(image).scores[:5].tolist()


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize(
    "file", sorted(Path(__file__).with_name("formats").glob("*.json")), ids=lambda file: file.stem
)
def test_saved_models_still_open(file, suffix, tmp_path):
    saved = json.loads(file.read_text())
    assert best_scores(saved, tmp_path / f"a{suffix}") == pytest.approx(saved["scores"], abs=1e-4)
