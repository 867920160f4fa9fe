"""Putting stored weights into a model: all of them, or an error and none."""

import logging
import re
from collections.abc import Sequence

from torch import nn

from cgsa.checkpoint.stored import State, StoredModel
from cgsa.errors import UserError, some
from cgsa.names import match_names

logger = logging.getLogger(__name__)

SLOT_PREFIXES = ("hsa.", "fusion.")
REFINER_PREFIX, LENS_PREFIX = "detector.refiner.", "lens."
# Parts that a trained model can gain, by the setting that adds each.
ADD_ONS = {"REFINE_BOXES": REFINER_PREFIX, "LENS": LENS_PREFIX}
# Published files lack these, and a new model's values are right.
_DERIVED = ("num_batches_tracked", "start_noise", "duplicate_share")
# Tensors with a row for each class, and perhaps a last one for background or padding.
_PER_CLASS = re.compile(r"class_head|class_embed|score_head|class_labels_classifier")


def load_strictly(
    model: nn.Module, state: State, source: str, may_lack: Sequence[str] = ()
) -> None:
    """`may_lack` names, by prefix, the parts of the model that may keep the values they have."""
    expected = model.state_dict()
    problems = {
        "has keys that the model lacks": [key for key in state if key not in expected],
        "lacks": [
            key
            for key in expected
            if key not in state
            and not key.startswith(tuple(may_lack))
            and not key.endswith(_DERIVED)
        ],
        "has other shapes": [
            f"{key} is {list(value.shape)}, not {list(expected[key].shape)}"
            for key, value in state.items()
            if key in expected and value.shape != expected[key].shape
        ],
    }
    if found := [f"it {what}: {some(keys, 3)}" for what, keys in problems.items() if keys]:
        raise UserError(f"{source} does not fit the configured model; " + "; ".join(found))
    model.load_state_dict(expected | state)


def with_classes(
    stored: StoredModel, model: nn.Module, class_names: Sequence[str], *, allow_new: bool
) -> State:
    """The stored state with its class rows rearranged, by name, into `class_names`."""
    stored_names = stored.settings.get("MODEL.CLASS_NAMES", [])
    rows = match_names(class_names, stored_names)
    fresh = {key: value for key, value in model.state_dict().items() if _PER_CLASS.search(key)}
    same_shapes = all(
        key in stored.state and stored.state[key].shape == fresh[key].shape for key in fresh
    )
    # A file that names no classes is taken at the user's word, if the count fits.
    if list(stored_names) == list(class_names) or (not stored_names and same_shapes):
        return stored.state
    if new := [name for name, row in zip(class_names, rows, strict=True) if row is None]:
        if not allow_new:
            has = some(stored_names, 20) or "another number of classes"
            raise UserError(f"{stored.name} was not trained on {some(new)}: it has {has}")
        logger.info("Classes that start untrained: %s", some(new, 20))
    state = dict(stored.state)
    for key in fresh.keys() & state.keys():
        old, rearranged = state[key], fresh[key].cpu().clone()
        if old.shape[1:] != rearranged.shape[1:]:
            continue  # left for the strict load to report
        for position, row in enumerate(rows):
            if row is not None:
                rearranged[position] = old[row]
        if len(rearranged) > len(class_names):
            rearranged[-1] = old[-1]
        state[key] = rearranged
    return state
