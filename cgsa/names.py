"""Classes meet by name, never by position."""

import unicodedata
from collections.abc import Sequence

from cgsa.errors import UserError, some


def canonical(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


def match_names(names: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """For each name, its position in `known`. Case, underscores and spacing do not count."""
    positions = {canonical(name): index for index, name in reversed(list(enumerate(known)))}
    return [positions.get(canonical(name)) for name in names]


def kept_rows(head_names: Sequence[str], keep: Sequence[str]) -> list[int]:
    """The rows of a class head that `keep` names; all of them if it is empty."""
    if not head_names:
        raise UserError("the model's classes have no names: give --names or MODEL.CLASS_NAMES")
    if not keep:
        return list(range(len(head_names)))
    rows = match_names(keep, head_names)
    if unknown := [name for name, row in zip(keep, rows, strict=True) if row is None]:
        raise UserError(f"the model has no class {some(unknown)}; it has {some(head_names, 100)}")
    return list(dict.fromkeys(row for row in rows if row is not None))
