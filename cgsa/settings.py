"""Reading, overriding and writing configs, with errors that name the key."""

import ast
import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from cgsa.config import add_cgsa_config
from cgsa.errors import UserError

Settings = Mapping[str, Any]  # by dotted key

# These follow the machine, so a saved config leaves them out.
MACHINE_KEYS = ("MODEL.DEVICE", "DATALOADER.NUM_WORKERS")
# Stock keys are saved only where they differ from stock, since Detectron2's builds differ in them.
_STOCK_KEYS_ALWAYS_SAVED = ("VERSION", "MODEL.RESNETS.DEPTH", "MODEL.BACKBONE.FREEZE_AT")


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_cgsa_config(cfg)
    return cfg


def shipped_config(name: str) -> Path:
    """A file of `configs/`, which a wheel carries inside the package."""
    package = Path(__file__).parent
    inside = package / "configs" / name
    return inside if inside.exists() else package.parent / "configs" / name


def shipped_settings(name: str) -> Settings:
    """What one shipped file sets, to lay over another config."""
    return dict(flatten(yaml.safe_load(shipped_config(name).read_bytes())))


def load_config(path: str | Path, options: Sequence[str] = ()) -> CfgNode:
    """A config file, then `KEY VALUE` pairs over it. `cgsa://NAME` is a shipped one."""
    if str(path).startswith("cgsa://"):
        path = shipped_config(str(path).removeprefix("cgsa://"))
    if not Path(path).is_file():
        raise UserError(f"there is no config file '{path}'")
    cfg = default_config()
    try:
        settings = dict(flatten(CfgNode.load_yaml_with_base(str(path), allow_unsafe=False)))
    except (TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a config: it holds no 'KEY: value' lines") from error
    except (yaml.YAMLError, OSError, UnicodeDecodeError) as error:
        raise UserError(
            f"{path} is not a readable config: {' '.join(str(error).split())}"
        ) from error
    check_format_version(settings.get("FORMAT_VERSION", cfg.FORMAT_VERSION), path)
    apply(cfg, settings)
    apply(cfg, pairs(options))
    return cfg


def check_format_version(version: object, source: str | Path) -> None:
    known = default_config().FORMAT_VERSION
    if version != known:
        raise UserError(
            f"{source} has format version {version}, and this cgsa reads {known}: upgrade cgsa"
        )


def pairs(options: Sequence[Any]) -> Settings:
    if len(options) % 2:
        raise UserError(f"settings come as KEY VALUE pairs, and '{options[-1]}' is left over")
    return dict(zip(options[::2], options[1::2], strict=True))


def apply(cfg: CfgNode, settings: Settings) -> None:
    known = dict(flatten(cfg))
    for key, value in settings.items():
        if key not in known:
            close = difflib.get_close_matches(key.upper(), known, 1)
            raise UserError(f"unknown setting {key}" + (f"; try {close[0]}" if close else ""))
        *parents, leaf = key.split(".")
        reduce(getattr, parents, cfg)[leaf] = _like(known[key], value, key)


def _like(current: Any, given: Any, key: str) -> Any:
    """`given`, which may be text from a command line, in the type of `current`."""
    value = str(given) if isinstance(given, Path) else given
    if isinstance(value, str) and not isinstance(current, str):
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value.capitalize() if isinstance(current, bool) else value)
    if isinstance(current, tuple | list):
        if isinstance(value, str) and value.startswith(("(", "[")):
            raise UserError(f"{key}: put each text in quotes, as in \"('a', 'b')\", not {given}")
        value = type(current)(value if isinstance(value, tuple | list) else [value])
    elif isinstance(current, float) and type(value) is int:
        value = float(value)
    if current is not None and type(value) is not type(current):
        raise UserError(f"{key} takes a value like {current!r}, not {given!r}")
    return value


def flatten(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def saved_settings(cfg: CfgNode) -> dict[str, Any]:
    stock, ours = dict(flatten(get_cfg())), dict(flatten(default_config()))
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in flatten(cfg)
        if key not in MACHINE_KEYS
        and (
            key in _STOCK_KEYS_ALWAYS_SAVED
            or key not in stock
            or not value == stock[key] == ours[key]
        )
    }


def model_settings(cfg: CfgNode) -> dict[str, Any]:
    """The settings that say what a model is, and nothing of where or how it was run."""
    of_model = ("MODEL.", "INPUT.SIZE", "INPUT.KEEP_ASPECT", "TEST.DETECTIONS_PER_IMAGE")
    of_run = ("WEIGHTS", "PRECISION", "PRETRAINED", "FINE_TOKEN_SHARE")
    return {
        key: value
        for key, value in saved_settings(cfg).items()
        if key.startswith(of_model) and not key.endswith(of_run)
    }


def dump_config(cfg: CfgNode) -> str:
    tree: dict[str, Any] = {}
    for key, value in saved_settings(cfg).items():
        *parents, leaf = key.split(".")
        reduce(lambda node, name: node.setdefault(name, {}), parents, tree)[leaf] = value
    return yaml.safe_dump(tree)
