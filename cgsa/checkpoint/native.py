"""Our own files: Detectron2 checkpoints for training, safetensors for sharing."""

import json
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from cgsa.checkpoint.stored import State, StoredModel
from cgsa.errors import UserError, first_line
from cgsa.files import replacing
from cgsa.settings import check_format_version, model_settings

SHAREABLE_NAME = "model.safetensors"


def save_checkpoint(path: Path, model: nn.Module, cfg: CfgNode, role: str, **training: Any) -> None:
    """`model` is the one to deploy. Tensors that `training` shares with it are stored once."""
    content = {"model": dict(model.state_dict()), **_header(cfg, role), **training}
    with replacing(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # how PyTorch reports a write that fell short
            raise OSError(f"is the disk full? ({first_line(error)})") from error


def save_shareable(path: Path, model: nn.Module, cfg: CfgNode, role: str) -> None:
    # Copies, because safetensors refuses tied weights and channels-last strides.
    state = {
        key: value.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, value in model.state_dict().items()
    }
    with replacing(path) as scratch:
        try:
            save_file(state, scratch, {"cgsa": json.dumps(_header(cfg, role))})
        except SafetensorError as error:
            raise OSError(first_line(error)) from error


def read_safetensors(path: Path) -> tuple[State, dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            keys = file.keys()
            return {key: file.get_tensor(key) for key in keys}, file.metadata() or {}
    except SafetensorError as error:
        raise UserError(f"{path} is damaged or cut short ({first_line(error)})") from error


def from_header(name: str, state: State, header: dict[str, Any]) -> StoredModel:
    check_format_version(header["format_version"], name)
    return StoredModel(name, state, header["settings"], header["role"])


def _header(cfg: CfgNode, role: str) -> dict[str, Any]:
    return {"format_version": cfg.FORMAT_VERSION, "settings": model_settings(cfg), "role": role}
