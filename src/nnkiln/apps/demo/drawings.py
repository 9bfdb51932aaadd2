"""Generate the demo's data: shapes drawn at random sizes, places and angles, under noise."""

from __future__ import annotations

import numpy as np

from nnkiln.ir import Array, Quantization

SIDE = 24
"""A drawing's height and width in pixels."""

ENCODING = Quantization(scales=(float(np.float32(1 / 255)),), zero_points=(-128,))
"""How ink, from 0 to 1, is stored as int8."""


def _strokes(corners: int, step: int) -> tuple[Array, Array]:
    """Join each of `corners` points round the unit circle to the one `step` further on."""
    points = np.exp(2j * np.pi * np.arange(corners) / corners)
    return points, np.roll(points, -step)


# Points are complex numbers, so that one product both turns and scales a shape.
_SHAPES = {
    "circle": _strokes(16, 1),
    "square": _strokes(4, 1),
    "triangle": _strokes(3, 1),
    "cross": _strokes(4, 2),
    "star": _strokes(5, 2),
}
LABELS = tuple(_SHAPES)


def draw(random: np.random.Generator, count: int) -> tuple[Array, Array]:
    """Give float32 images of shape (count, SIDE, SIDE, 1), with ink from 0 to 1, and labels."""
    labels = random.integers(len(LABELS), size=count)
    images = np.stack([_draw_one(random, *_SHAPES[LABELS[label]]) for label in labels])
    return images[..., np.newaxis].astype(np.float32), labels


def encode(images: Array) -> Array:
    stored: Array = np.rint(images / ENCODING.scales[0]) + ENCODING.zero_points[0]
    return stored.astype(np.int8)


def _draw_one(random: np.random.Generator, starts: Array, ends: Array) -> Array:
    radius = random.uniform(7, 10.5)
    slack = SIDE / 2 - 1 - radius
    centre = complex(*random.uniform(-slack, slack, size=2))
    pose = radius * np.exp(2j * np.pi * random.random())
    distances = _distances(centre + pose * starts, centre + pose * ends)
    reach, strength = random.uniform(1.1, 1.6), random.uniform(0.7, 1)
    ink = strength * np.clip(reach - distances, 0, 1)
    noisy: Array = np.clip(ink + random.normal(0, random.uniform(0.05, 0.2), ink.shape), 0, 1)
    return noisy


def _distances(starts: Array, ends: Array) -> Array:
    """Measure from each pixel to the nearest stroke, with the origin at the image's centre."""
    axis = np.arange(SIDE) - (SIDE - 1) / 2
    offsets = (axis + 1j * axis[:, np.newaxis])[..., np.newaxis] - starts
    strokes = ends - starts
    along = np.clip((offsets / strokes).real, 0, 1)
    nearest: Array = np.abs(offsets - along * strokes).min(axis=-1)
    return nearest
