"""How far the target lies from the source, as a model's batch norms see it."""

from collections.abc import Sequence

from cgsa.committee.polling import look
from cgsa.data.samples import spread
from cgsa.health.agreement import agreement
from cgsa.methods.norm_statistics import with_renewed_norms
from cgsa.modeling import DetectionModel

IMAGES = 48


def norm_shift(model: DetectionModel, files: Sequence[str]) -> float:
    """The points of AP50 that a model lacks, if what it finds with renewed norms is right."""
    files = spread(files, IMAGES)
    found, renewed = (
        [*look(one, files).values()] for one in (model, with_renewed_norms(model, files, IMAGES))
    )
    return 100 - (float(agreement(found, renewed)[0]) if found else 0.0)
