"""Telling which kind of model a name or path stands for."""

import json
import re
from pathlib import Path
from typing import Any

from detectron2.utils.file_io import PathManager

from cgsa.checkpoint.native import SHAREABLE_NAME, from_header, read_safetensors
from cgsa.checkpoint.original_cgsa import add_slots, import_hsa
from cgsa.checkpoint.original_rtdetr import import_rtdetr
from cgsa.checkpoint.stored import StoredModel, read_torch_file, tensors_of
from cgsa.errors import UserError, some
from cgsa.hub import fetching

_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_FILE_SUFFIXES = (".pth", ".pt", ".safetensors", ".ckpt", ".bin", ".pkl")


def read_model(name: str, variant: str | None = None) -> StoredModel:
    """A run's folder or file, a published checkpoint or its URL, or a hub name or folder."""
    if "://" in name:
        with fetching(name):
            return read_model(PathManager.get_local_path(name), variant)
    path = Path(name).expanduser()
    if (path / "config.json").is_file() or _is_hub_name(name, path):
        from cgsa.checkpoint.hub_models import import_hub_model

        return import_hub_model(str(path))
    if path.is_dir():
        if not (path / SHAREABLE_NAME).is_file():
            raise UserError(f"{name} has no {SHAREABLE_NAME}: finish the run, or name a .pth in it")
        path /= SHAREABLE_NAME
    if not path.is_file():
        raise UserError(f"there is no model at '{name}'")
    if path.suffix != ".safetensors":
        return _from_torch_file(name, read_torch_file(path), variant)
    state, metadata = read_safetensors(path)
    if "cgsa" not in metadata:
        raise UserError(f"{path} was not saved by cgsa: for a hub model, name its whole folder")
    return from_header(name, state, json.loads(metadata["cgsa"]))


def _is_hub_name(name: str, path: Path) -> bool:
    looks_local = path.exists() or path.parent.is_dir() or path.suffix in _FILE_SUFFIXES
    return not looks_local and bool(_HUB_NAME.fullmatch(name))


def _from_torch_file(name: str, content: dict[str, Any], variant: str | None) -> StoredModel:
    if "format_version" in content:
        return from_header(name, content["model"], content)
    inner = (content.get("ema") or {}).get("module") or content.get("model") or content
    weights = tensors_of(inner)
    if "pos_dec" in weights:
        return import_hsa(name, weights)
    if not any(key.startswith("backbone.res_layers") for key in weights):
        raise UserError(f"{name} is no RT-DETR or CGSA checkpoint; its keys: {some(inner)}")
    detector = import_rtdetr(name, weights, variant)
    return add_slots(detector, content) if detector.has("fusion.") else detector
