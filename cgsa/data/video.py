"""Frames in and out of video files and cameras."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from PIL import Image
from torch import Tensor

from cgsa.data.images import from_rgb
from cgsa.errors import UserError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg")


class Video:
    """A file, or a camera by its number. Iterating gives (3, H, W) RGB frames."""

    def __init__(self, source: str | int) -> None:
        self.capture = cv2.VideoCapture(source)
        if not self.capture.isOpened():
            raise UserError(f"cannot read video {source}")
        self.rate = self.capture.get(cv2.CAP_PROP_FPS) or 25.0
        self.length = max(int(self.capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0) or None

    def __iter__(self) -> Iterator[Tensor]:
        try:
            while (frame := self.capture.read())[0]:
                yield from_rgb(cv2.cvtColor(frame[1], cv2.COLOR_BGR2RGB))
        finally:
            self.capture.release()


class VideoWriter:
    """The file begins with the first frame, which sets its size."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path, self.rate = path, rate
        self.writer: cv2.VideoWriter | None = None

    def write(self, picture: Image.Image) -> None:
        if self.writer is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self.writer = cv2.VideoWriter(str(self.path), codec, self.rate, picture.size)
            if not self.writer.isOpened():
                raise UserError(f"cannot write video {self.path}")
        self.writer.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.writer is not None:
            self.writer.release()
