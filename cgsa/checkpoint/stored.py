"""A model as read from a file, whatever the file's layout was."""

import argparse
import pickle
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PosixPath
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgsa.errors import UserError, first_line, some

State = dict[str, Tensor]
# Their key, as a pattern for its start, and what replaces that; None for a key with no effect.
Renames = Sequence[tuple[str, str | None]]

_numpy_scalar = np.float64(0).__reduce__()[0]
_HARMLESS: list[Any] = [
    argparse.Namespace,
    SimpleNamespace,
    PosixPath,
    defaultdict,
    dict,
    list,
    np.dtype,
    np.dtypes.Float32DType,
    np.dtypes.Float64DType,
    np.dtypes.Int64DType,
    (_numpy_scalar, "numpy.core.multiarray.scalar"),
    (_numpy_scalar, "numpy._core.multiarray.scalar"),
]


@dataclass
class StoredModel:
    name: str
    state: State  # under our keys
    settings: dict[str, Any] = field(default_factory=dict)  # config values that describe it
    role: str = "source"

    def has(self, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in self.state)


def read_torch_file(path: Path) -> dict[str, Any]:
    """Never runs code from the file."""
    try:
        with torch.serialization.safe_globals(_HARMLESS):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if culprit := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(
                f"{path} holds a Python object ({culprit[1]}) that could run code when loaded: "
                "save only its tensors"
            ) from error
        raise UserError(f"{path} is not a checkpoint, or is damaged") from error
    except (RuntimeError, EOFError, OSError, KeyError, IndexError, ValueError) as error:
        cause = first_line(error).split(". ")[0]
        raise UserError(f"{path} is not a checkpoint, or is cut short ({cause})") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} holds a {type(content).__name__}, not a checkpoint")
    return content


def tensors_of(content: Mapping[str, Any]) -> State:
    """Without the prefix that DistributedDataParallel adds."""
    return {
        str(key).removeprefix("module."): value
        for key, value in content.items()
        if isinstance(value, Tensor)
    }


def our_keys(keys: Iterable[str], renames: Renames, source: str) -> dict[str, str]:
    """Their keys to ours, by the first rule that fits. A key that no rule fits is an error."""
    rules = [(re.compile(pattern), replacement) for pattern, replacement in renames]
    renamed, unknown = {}, []
    for key in keys:
        for pattern, replacement in rules:
            if match := pattern.match(key):
                if replacement is not None:
                    renamed[key] = match.expand(replacement) + key[match.end() :]
                break
        else:
            unknown.append(key)
    if unknown:
        raise UserError(f"{source} has keys that belong to no known model: {some(unknown)}")
    return renamed


def rename(state: State, renames: Renames, source: str) -> State:
    return {ours: state[theirs] for theirs, ours in our_keys(state, renames, source).items()}


def count_numbered(state: State, prefix: str) -> int:
    """How many of `prefix.0`, `prefix.1`, ... there are."""
    return len({key[len(prefix) :].split(".")[1] for key in state if key.startswith(f"{prefix}.")})
