"""`cgsa eval`: a model's scores on labelled images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cgsa.commands.recipe import Location, data_name
from cgsa.evaluation.scoring import Scorer, Scores
from cgsa.files import write_bytes, write_json
from cgsa.predictor import load
from cgsa.visualization.charts import reliability_chart

BATCH = 4


def evaluate(
    model: Location,
    data: Location,
    *,
    images: Location | None = None,
    classes: Sequence[str] = (),
    protocol: str = "coco",
    json: Location | None = None,
    reliability: Location | None = None,
    **loading: Any,
) -> Scores:
    """`json` and `reliability` are files for the scores and a PNG; `loading` goes to `load`."""
    predictor = load(model, classes=classes, **loading)
    scorer = Scorer(data_name(data, images), predictor.class_names, protocol)
    scores = scorer.run(predictor.model, predictor.role, BATCH)
    if json is not None:
        write_json(Path(json), scores.as_json(), indent=2)
    if reliability is not None:
        write_bytes(Path(reliability), reliability_chart([scores.as_json()]))
    return scores
