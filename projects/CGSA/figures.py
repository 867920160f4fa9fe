#!/usr/bin/env python
"""The paper's figures from a finished run: curves, slot masks and the queries' t-SNE."""

import argparse
from pathlib import Path

from PIL import Image

from cgsa.console import console
from cgsa.data.catalog import image_files
from cgsa.data.samples import spread
from cgsa.errors import exit_on_user_error
from cgsa.evaluation.survey import survey
from cgsa.files import write_bytes
from cgsa.predictor import load
from cgsa.settings import load_config
from cgsa.visualization import charts, pictures

MOMENTS, SLOT_IMAGES, QUERY_IMAGES = 5, 4, 64


def main(run: Path, images: str | None) -> None:
    cfg, folder = load_config(run / "config.yaml"), run / "figures"
    files = image_files(images or cfg.DATASETS.TRAIN[0])
    for title, chart in charts.training_charts(charts.read_curves(run)).items():
        write_bytes(folder / f"{title.lower().replace(' ', '_')}.png", chart)

    models = {"after": load(run).model}
    if pictures.has_slots(models["after"]):
        sheet = pictures.slot_sheet(models["after"], spread(files, SLOT_IMAGES))
        pictures.save_jpeg(folder / "slots_by_level.jpg", sheet)
    if snapshots := sorted((run / "slots").glob("*.jpg")):
        picks = sorted({round(n * (len(snapshots) - 1) / (MOMENTS - 1)) for n in range(MOMENTS)})
        sheets = [Image.open(snapshots[pick]) for pick in picks]
        pictures.save_jpeg(folder / "slots_over_time.jpg", pictures.side_by_side(sheets))
        console.print(f"Slots over time, at steps {[int(snapshots[n].stem) for n in picks]}")

    if cfg.METHOD == "cgsa" and cfg.MODEL.WEIGHTS:
        classes = {"names": cfg.MODEL.CLASS_NAMES, "classes": cfg.MODEL.KEEP_CLASSES}
        models = {"before": load(cfg.MODEL.WEIGHTS, **classes).model} | models
    sample = spread(files, QUERY_IMAGES)
    threshold = max(cfg.ADAPT.THRESHOLD.LOW, cfg.ADAPT.CONTRAST.SCORE_FLOOR)
    surveys = {title: survey(model, sample, threshold) for title, model in models.items()}
    if queries := charts.query_chart(surveys):
        write_bytes(folder / "query_tsne.png", queries)
    else:
        console.print("There are too few confident queries for a t-SNE.")
    console.print(f"The figures are in {folder}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the run's OUTPUT_DIR")
    parser.add_argument("--images", help="a folder or data set; default: the training images")
    args = parser.parse_args()
    exit_on_user_error(main, args.run, args.images)
