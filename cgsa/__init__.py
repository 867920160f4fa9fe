"""Adapt an object detector to a new domain with unlabelled images."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cgsa.commands.adapt import adapt
    from cgsa.commands.evaluate import evaluate
    from cgsa.commands.export import export
    from cgsa.commands.predict import predict
    from cgsa.commands.train import train
    from cgsa.config import add_cgsa_config
    from cgsa.predictor import load

__version__ = "0.1.0"
__all__ = ["adapt", "add_cgsa_config", "evaluate", "export", "load", "predict", "train"]

# Importing Detectron2 scripts two functions of fvcore that we never call.
warnings.filterwarnings("ignore", "`torch.jit.script` is", FutureWarning)

_HOMES = {"add_cgsa_config": "cgsa.config", "load": "cgsa.predictor"}


def __getattr__(name: str) -> Any:
    # Importing PyTorch takes seconds, which `cgsa --help` should not pay.
    if name not in __all__:
        raise AttributeError(f"module 'cgsa' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, f"cgsa.commands.{name}")), name)
