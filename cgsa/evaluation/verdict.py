"""Two label-free surveys, compared in plain words."""

import math
from typing import NamedTuple

from cgsa.errors import some
from cgsa.evaluation.survey import Survey

LEAST_NOISE, CLEAR_DROP = 0.02, 0.04  # changes of agreement
BLIND, STEADY = 0.5, 0.75  # objects an image, and agreement
ENOUGH_OBJECTS = 10
FADED, FLOODED = 0.5, 1.5  # ratios of counts, after to before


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
    noise = max(LEAST_NOISE, 2 * math.hypot(_standard_error(before), _standard_error(after)))
    better = "The adapted model looks better than the source model."
    if now == 0 or now < FADED * then or steadier < -noise - CLEAR_DROP:
        return Verdict("bad", "The adapted model looks worse. Keep the source model.", reasons)
    if then < BLIND * images and now >= images and after.agreement >= STEADY and not faded:
        return Verdict("good", better, reasons)
    if faded or now > FLOODED * max(then, ENOUGH_OBJECTS) or steadier < -noise:
        return Verdict("unclear", "The signs are mixed. Check the pictures before use.", reasons)
    if steadier > noise:
        return Verdict("good", better, reasons)
    return Verdict("unclear", "There is no clear sign of a change for better or worse.", reasons)


def _standard_error(one: Survey) -> float:
    """Of the agreement. One hit and one miss are added, or a few detections would look certain."""
    share = (one.agreeing + 1) / (one.compared + 2)
    return math.sqrt(share * (1 - share) / (one.compared + 2))
