#!/usr/bin/env python
"""Draw detections, and slot masks if asked, with the flags of Detectron2's demo."""

import argparse
import glob
import os
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cgsa.console import console, track
from cgsa.data.images import read_image
from cgsa.data.video import Video, VideoWriter
from cgsa.engine.testing import load_for_inference
from cgsa.errors import UserError, exit_on_user_error
from cgsa.evaluation.detections import Detections
from cgsa.modeling import DetectionModel
from cgsa.settings import load_config
from cgsa.visualization import pictures

ESCAPE = 27


def draw(model: DetectionModel, image: Tensor, slots: bool) -> Image.Image:
    with torch.no_grad():
        found = Detections.from_instances(model([{"image": image}])[0]["instances"])
    picture = pictures.draw_detections(image, found, model.class_names)
    if not slots:
        return picture
    masks = pictures.slot_masks(model, image)
    return pictures.stacked(
        [picture, pictures.draw_slots(image, masks, picture.width // (len(masks) + 1))]
    )


def show(picture: Image.Image, milliseconds: int) -> bool:
    """False once Escape is pressed."""
    cv2.imshow("CGSA", cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))
    return cv2.waitKey(milliseconds) != ESCAPE


def destination(output: Path, source: str, many: bool) -> Path:
    path = output / Path(source).name if many or output.is_dir() or not output.suffix else output
    if path.resolve() == Path(source).resolve():
        raise UserError(f"the output would overwrite {source}")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def run_on_images(model: DetectionModel, args: argparse.Namespace) -> None:
    files = [
        file for one in args.input for file in sorted(glob.glob(os.path.expanduser(one))) or [one]
    ]
    for file in track(files, "Images"):
        picture = draw(model, read_image(file), args.slots)
        if args.output:
            picture.save(destination(args.output, file, len(files) > 1))
        elif not show(picture, 0):
            break


def run_on_video(model: DetectionModel, args: argparse.Namespace) -> None:
    video = Video(0 if args.webcam else args.video_input)
    with ExitStack() as stack:
        if args.output:
            path = destination(args.output, args.video_input or "webcam.mp4", many=False)
            writer = stack.enter_context(VideoWriter(path, video.rate))
        for frame in track(video, "Frames", video.length):
            picture = draw(model, frame, args.slots)
            if args.output:
                writer.write(picture)
            elif not show(picture, 1):
                break


def main(args: argparse.Namespace) -> None:
    cfg = load_config(args.config_file, args.opts)
    cfg.TEST.MIN_SCORE = args.confidence_threshold
    # A run's saved config names the weights that it started from, not those that it made.
    finished = Path(args.config_file).with_name("model_final.pth")
    if finished.is_file() and "MODEL.WEIGHTS" not in args.opts:
        cfg.MODEL.WEIGHTS = str(finished)
    console.print(f"Weights: {cfg.MODEL.WEIGHTS}")
    model, _ = load_for_inference(cfg)
    (run_on_images if args.input else run_on_video)(model, args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config-file", required=True, metavar="FILE")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--input", nargs="+", help="images, or a pattern such as 'photos/*.jpg'")
    source.add_argument("--video-input", metavar="FILE")
    source.add_argument("--webcam", action="store_true")
    parser.add_argument("--output", type=Path, help="a file or folder; without it, a window")
    parser.add_argument("--confidence-threshold", type=float, default=0.5)
    parser.add_argument("--slots", action="store_true", help="draw the slot masks underneath")
    parser.add_argument("--opts", default=[], nargs=argparse.REMAINDER, metavar="KEY VALUE")
    exit_on_user_error(main, parser.parse_args())
