"""Two label-free surveys, compared in plain words."""

from typing import NamedTuple

from cgsa.errors import some
from cgsa.evaluation.survey import Survey

NOISE = 0.02  # smaller changes of agreement mean nothing on a few dozen images
ENOUGH_OBJECTS = 10
FADED, FLOODED = 0.5, 3.0  # ratios of counts, after to before


class Verdict(NamedTuple):
    level: str  # good, unclear or bad
    headline: str
    reasons: list[str]


def compare(before: Survey, after: Survey) -> Verdict:
    then, now = before.counts.sum(), after.counts.sum()
    steadier = after.agreement - before.agreement
    images = len(after.files)
    reasons = [
        f"It finds {now / images:.1f} objects an image; the source model, {then / images:.1f}.",
        f"{after.agreement:.0%} of its detections are found again in the mirrored image; "
        f"for the source model, {before.agreement:.0%}.",
    ]
    faded = [
        name
        for name, old, new in zip(before.class_names, before.counts, after.counts, strict=True)
        if old >= ENOUGH_OBJECTS and new < FADED * old
    ]
    if faded:
        reasons.append(f"It finds less than half as many of: {some(faded)}.")
    if now == 0 or now < FADED * then or steadier < -3 * NOISE:
        return Verdict("bad", "The adapted model looks worse. Keep the source model.", reasons)
    if faded or now > FLOODED * max(then, ENOUGH_OBJECTS) or steadier < -NOISE:
        return Verdict("unclear", "The signs are mixed. Check the pictures before use.", reasons)
    if steadier > NOISE and now >= ENOUGH_OBJECTS:
        return Verdict("good", "The adapted model looks better than the source model.", reasons)
    return Verdict("unclear", "There is no clear sign of a change for better or worse.", reasons)
