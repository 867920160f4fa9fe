"""Charts of a run, as PNG bytes."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cgsa.evaluation.survey import Survey
from cgsa.visualization.pictures import colours

Curves = Mapping[str, Mapping[int, float]]  # by metric, then by step

MAX_LINES = 10
MAX_QUERIES = 600
_STYLE: Any = {
    "text.parse_math": False,  # class names are users' text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


def read_curves(folder: Path) -> Curves:
    """From `metrics.json`. Steps that a resumed run repeated count once."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for line in (folder / "metrics.json").read_text().splitlines():
        with suppress(json.JSONDecodeError):  # a kill can cut a line short
            entry = json.loads(line)
            step = entry.pop("iteration")
            for name, value in entry.items():
                curves[name][step] = value
    return dict(curves)


def training_charts(curves: Curves) -> dict[str, bytes]:
    """By title. A chart whose metrics the run does not have is left out."""

    def named(*names: str) -> Curves:
        return {name.replace("_", " "): curves[name] for name in names if name in curves}

    def under(prefix: str) -> Curves:
        found = {k.removeprefix(prefix): v for k, v in curves.items() if k.startswith(prefix)}
        largest = sorted(found, key=lambda name: -sum(found[name].values()))
        return {name: found[name] for name in largest[:MAX_LINES]}

    groups = {
        "Health": named("health"),
        "Pseudo-labels per image": under("pseudo_labels/"),
        "Pseudo-label confidence": named("pseudo_label_confidence", "threshold"),
        "Losses": under("loss_"),
        "Reconstruction loss": named("loss_rec"),
        "Cosine margin": named("cosine_margin"),
        "Mask contraction": named("mask_contraction"),
    }
    return {title: _line_chart(lines) for title, lines in groups.items() if lines}


def _line_chart(lines: Curves) -> bytes:
    with _chart() as ((axes,), png):
        handles = [
            axes.plot(*zip(*sorted(points.items()), strict=True), marker=".", markersize=3)[0]
            for points in lines.values()
        ]
        axes.legend(handles, list(lines), frameon=False)
        axes.set_xlabel("step")
    return png.getvalue()


def query_chart(surveys: Mapping[str, Survey]) -> bytes | None:
    """t-SNE of confident queries, a panel for each model. None if there are too few."""
    from sklearn.manifold import TSNE

    if any(sum(map(len, one.queries)) < 5 for one in surveys.values()):
        return None
    with _chart(len(surveys)) as (panels, png):
        for axes, (title, one) in zip(panels, surveys.items(), strict=True):
            queries = np.concatenate(one.queries)[:MAX_QUERIES]
            classes = np.concatenate(one.query_classes)[:MAX_QUERIES]
            perplexity = min(30, len(queries) / 4)
            points = TSNE(
                perplexity=perplexity, max_iter=500, init="random", random_state=0
            ).fit_transform(queries)
            palette, present = colours(len(one.class_names)) / 255, np.unique(classes)
            x, y = points.T
            handles = [
                axes.scatter(x[classes == c], y[classes == c], s=8, color=palette[c])
                for c in present
            ]
            names = [one.class_names[label] for label in present]
            axes.legend(handles[:MAX_LINES], names[:MAX_LINES], frameon=False)
            axes.set(title=title, xticks=[], yticks=[])
    return png.getvalue()


def reliability_chart(results: Sequence[Mapping[str, Any]]) -> bytes:
    """`results` as in `scores.json`. On the diagonal, a score is the chance of being right."""
    with _chart() as ((axes,), png):
        axes.plot([0, 1], [0, 1], ":", color="grey")
        for result in results:
            confidence, precision = (
                [b[key] for b in result["reliability"]] for key in ("confidence", "precision")
            )
            error = "" if result["ECE"] is None else f", ECE {result['ECE']:.1f}"
            axes.plot(confidence, precision, marker="o", label=result["model"] + error)
        axes.set(xlabel="confidence", ylabel="precision")
        axes.legend(frameon=False)
    return png.getvalue()


@contextmanager
def _chart(panels: int = 1) -> Iterator[tuple[list[Axes], io.BytesIO]]:
    """Axes to draw on, and a buffer that holds their PNG afterwards."""
    with matplotlib.rc_context(_STYLE):
        figure, png = (
            Figure(figsize=(4.6 * panels, 3.1), dpi=110, layout="constrained"),
            io.BytesIO(),
        )
        yield [figure.add_subplot(1, panels, number + 1) for number in range(panels)], png
        figure.savefig(png, format="png")
