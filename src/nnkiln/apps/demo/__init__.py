"""The model that `nnkiln demo` compiles, which names the shape in a small, noisy drawing."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnkiln.apps.demo.drawings import LABELS, draw, encode
from nnkiln.ir import Array

__all__ = ["LABELS", "Sample", "model_path", "sample"]

_SHADES = np.array(list("  .:+*#@"))


@dataclass(frozen=True, eq=False)
class Sample:
    features: Array
    """The drawing as the model takes it: int8, in the input's shape."""
    label: int
    """What was drawn, as an index into `LABELS` and into the model's output."""
    picture: str
    """The drawing in plain ASCII, for a terminal."""


def model_path() -> Path:
    """Locate the int8 TFLite file that `scripts/train_demo.py` writes."""
    return Path(__file__).with_name("shapes.tflite")


def sample(seed: int = 0) -> Sample:
    """Draw a shape afresh. Training draws from a spawned stream, which no seed here selects."""
    images, labels = draw(np.random.default_rng(seed), 1)
    return Sample(encode(images), int(labels[0]), _picture(images[0, :, :, 0]))


def _picture(image: Array) -> str:
    # A character is about twice as tall as it is wide, so each stands for two pixels.
    ink = (image[0::2] + image[1::2]) / 2
    levels = np.rint(ink * (len(_SHADES) - 1)).astype(int)
    return "\n".join("".join(row) for row in _SHADES[levels])
