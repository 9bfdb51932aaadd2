"""Reading video files and cameras, and writing video, with OpenCV."""

from __future__ import annotations

import hashlib
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nnkiln.ir import Array
from nnkiln.support.errors import InputError
from nnkiln.support.extras import missing
from nnkiln.support.loading import reading
from nnkiln.support.stamps import trailer

SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".h264", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv", ".y4m"),
)
CODECS = {".avi": "MJPG", ".mkv": "mp4v", ".mov": "mp4v", ".mp4": "mp4v"}
"""For writing. The wheels have no H.264 encoder."""

_USUAL_RATE = 30.0
_SHORT = 0.9
"""Some containers only estimate their length, so a file must fall this short to count as cut."""


def opencv() -> Any:
    # Its own complaints would come before ours, and say less.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    try:
        import cv2
    except ImportError:
        raise missing("video") from None
    return cv2


def read_file(path: Path) -> Iterator[tuple[Array, float]]:
    """Yield each frame as rows of BGR pixels, with the frames a second."""
    cv2 = opencv()
    with reading(path):
        path.open("rb").close()
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    expected, count = capture.get(cv2.CAP_PROP_FRAME_COUNT), 0
    for frame in _frames(capture):
        count += 1
        yield frame
    if not count:
        raise InputError(f"{path} is not a video that OpenCV can decode")
    if count < _SHORT * expected - 1:
        raise InputError(
            f"{path} is truncated or damaged", f"It ends after {count} of {expected:.0f} frames."
        )


def read_camera(device: int | str) -> Iterator[tuple[Array, float]]:
    delivered = False
    for frame in _frames(opencv().VideoCapture(device)):
        delivered = True
        yield frame
    if delivered:
        raise InputError(f"camera {device} stopped giving frames")
    raise InputError(
        f"cannot open camera {device}",
        "Check that it is plugged in, that you may use it, and that no other program has it.",
    )


def _frames(capture: Any) -> Iterator[tuple[Array, float]]:
    try:
        rate = capture.get(opencv().CAP_PROP_FPS)
        while (result := capture.read())[0]:
            yield result[1], rate if 0 < rate <= 1000 else _USUAL_RATE
    finally:
        capture.release()


def size_of(picture: Image.Image | Array) -> tuple[int, int]:
    """The width and height of a picture, or of a frame's pixels."""
    return picture.size if isinstance(picture, Image.Image) else picture.shape[1::-1]


def as_picture(pixels: Array) -> Image.Image:
    return Image.frombytes("RGB", (pixels.shape[1], pixels.shape[0]), pixels.data, "raw", "BGR")


@contextmanager
def recording(
    path: Path, size: tuple[int, int], rate: float
) -> Iterator[Callable[[Image.Image], None]]:
    """Give a function that adds a frame. An earlier file stays until the new one is whole."""
    cv2 = opencv()
    draft = path.absolute().with_name(f".nnkiln-{uuid.uuid4().hex[:12]}{path.suffix}")
    codec = cv2.VideoWriter.fourcc(*CODECS[path.suffix.lower()])
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        writer = cv2.VideoWriter(str(draft), cv2.CAP_FFMPEG, codec, rate, size)
        try:
            if not writer.isOpened():
                raise InputError(f"OpenCV cannot write {path} at {size[0]}x{size[1]}")
            yield lambda image: writer.write(cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR))
            writer.release()
            with draft.open("r+b") as file:
                file.write(trailer(path, hashlib.file_digest(file, "sha256").digest()))
            draft.replace(path)
        finally:
            writer.release()
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
