#!/usr/bin/env python
"""Time what users call, other than the training step, on made-up data at two sizes."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

import cgsa
from cgsa.data.catalog import image_files, load_dataset
from cgsa.data.samples import Sample, training_samples
from cgsa.data.video import VideoWriter
from cgsa.data.views import LabelledView, WeakAndStrongViews
from cgsa.evaluation.detections import Detections
from cgsa.evaluation.scoring import Scorer
from cgsa.settings import load_config

BOXES_PER_IMAGE, DETECTIONS_PER_IMAGE = 10, 300
random = np.random.default_rng(0)


@contextmanager
def timed(what: str, count: int = 1) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds = time.perf_counter() - started
    result = {"what": what, "count": count, "seconds": round(seconds, 2)}
    print(json.dumps(result | {"ms_each": round(1000 * seconds / count, 2)}), flush=True)


def photograph(height: int, width: int) -> Image.Image:
    """Smooth shapes with grain, which compress about as a photograph does."""
    shapes = cv2.resize(random.uniform(0, 255, (18, 32, 3)), (width, height))
    grain = random.normal(0, 2, shapes.shape)
    return Image.fromarray((shapes + grain).clip(0, 255).astype(np.uint8))


def write_coco(folder: Path, count: int, names: list[str]) -> Path:
    (folder / "images").mkdir(parents=True)
    for number in range(count):
        file = folder / f"images/{number}.jpg"
        if number % 10_000 == 0:
            photograph(360, 640).save(original := file)
        else:
            os.link(original, file)
    boxes = random.uniform(5, 170, (count * BOXES_PER_IMAGE, 4)).round(1).tolist()
    content = {
        "images": [{"id": number, "file_name": f"{number}.jpg"} for number in range(count)],
        "annotations": [
            {"image_id": number % count, "category_id": number % len(names), "bbox": box}
            for number, box in enumerate(boxes)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
    }
    (folder / "labels.json").write_text(json.dumps(content))
    return folder / "labels.json"


def time_data(folder: Path, names: list[str]) -> None:
    for count in (10_000, 100_000):
        labels = write_coco(folder / f"scan{count}", count, names)
        with timed("scan a folder", count):
            image_files(str(labels.with_name("images")))
        with timed("read COCO JSON and check the images", count):
            training_samples(load_dataset(str(labels)), names)
    for count in (500, 5_000):
        scorer = Scorer(str(write_coco(folder / f"score{count}", count, names)), names)
        corners = np.sort(random.uniform(0, 340, (DETECTIONS_PER_IMAGE, 2, 2)), 1).reshape(-1, 4)
        scores = np.linspace(1, 0, DETECTIONS_PER_IMAGE) ** 8
        found = Detections(corners, scores, random.integers(len(names), size=len(scores)))
        with timed("score 300 detections an image", count):
            scorer.score([found] * count, "source")


def time_loader(folder: Path, count: int = 20) -> None:
    file, cfg = str(folder / "large.png"), load_config("cgsa://adapt_foggy.yaml")
    photograph(1024, 2048).save(file)
    sample = Sample(file, np.array([[600, 300, 1200, 700]], np.float32), np.array([0]))
    labelled, views = LabelledView.from_config(cfg), WeakAndStrongViews.from_config(cfg)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a loader's worker
    with timed("source view of a 2048x1024 PNG", count):
        for _ in range(count):
            labelled(sample, random)
    with timed("weak and strong view of a 2048x1024 PNG", count):
        for _ in range(count):
            views(file, random)
    torch.set_num_threads(threads)


def time_commands(folder: Path, model: str, names: list[str]) -> None:
    for count in (20, 200):
        labels, video = write_coco(folder / f"run{count}", count, names), folder / f"{count}.mp4"
        with VideoWriter(video, 25) as writer:
            frame = photograph(360, 640)
            for _ in range(count):
                writer.write(frame)
        with timed("cgsa.evaluate", count):
            cgsa.evaluate(model, labels)
        with timed("cgsa.predict on a folder", count):
            cgsa.predict(model, [labels.with_name("images")], folder / f"pictures{count}")
        with timed("cgsa.predict on a video", count):
            cgsa.predict(model, [video], folder / f"frames{count}")
    with timed("cgsa.adapt for one step, with its report"):
        cgsa.adapt(model, labels.with_name("images"), folder / "adapted", steps=1)
    with timed("cgsa.export"):
        cgsa.export(model, folder / "model.onnx")
    with timed("cgsa --help"):
        subprocess.run([sys.executable, "-m", "cgsa", "--help"], check=True, capture_output=True)
    with timed("cgsa predict on one image, with start-up"):
        command = ["predict", "--model", model, str(folder / "run20/images/0.jpg"), "--output"]
        subprocess.run([sys.executable, "-m", "cgsa", *command, folder / "one"], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    model = parser.parse_args().model
    names = cgsa.load(model).class_names
    with tempfile.TemporaryDirectory() as scratch:
        time_commands(Path(scratch), model, names)
        time_loader(Path(scratch))
        time_data(Path(scratch), names)
