"""Models whose answers can be worked out by hand, and pictures for them."""

import numpy as np
from PIL import Image

from tests.support.builder import Builder

LEVELS = {"scale": 1 / 255, "zero_point": -128}
COLOURS = ("red", "lime", "blue")


def colour_classifier():
    """A class's score is the mean of its channel."""
    b = Builder()
    return b.tflite(b.mean(b.input((1, 32, 32, 3), **LEVELS), **LEVELS))


def colour_detector():
    """In YOLO's planar layout. A box is a cell of a grid, and a score its mean in a channel."""
    b = Builder()
    image = b.input((1, 32, 32, 3), **LEVELS)
    sides = (4, 2, 1)
    means = [b.reshape(b.average_pool(image, 32 // n), (1, n * n, 3)) for n in sides]
    cells = [
        ((x + 0.5) / n, (y + 0.5) / n, 1 / n, 1 / n) for n in sides for y, x in np.ndindex(n, n)
    ]
    boxes = b.constant(np.rint(np.array([cells]) * 255) - 128, **LEVELS)
    return b.tflite(b.transpose(b.concat([boxes, b.concat(means, 1)]), (0, 2, 1)))


def squares(*cells, size=(160, 160)):
    """Black, but for each (colour, column, row) of a full-width grid of 4 by 4 squares."""
    image = Image.new("RGB", size)
    side = size[0] // 4
    top = (size[1] - size[0]) // 2
    for colour, x, y in cells:
        image.paste(colour, (x * side, top + y * side, (x + 1) * side, top + (y + 1) * side))
    return image
