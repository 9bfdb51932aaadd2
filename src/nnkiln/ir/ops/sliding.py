"""Sliding a window over an NHWC array: what convolutions and pools have in common."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nnkiln.ir import Array, Shape
from nnkiln.ir.ops.window import Axis, Window


def same_padding(length: int, taps: int, stride: int = 1, dilation: int = 1) -> Axis:
    """Pad so that there is an output every `stride` inputs. An odd cell goes after the input."""
    span = Axis(taps, stride, dilation).span
    total = max((length - 1) // stride * stride + span - length, 0)
    return Axis(taps, stride, dilation, total // 2, total - total // 2)


def output_shape(window: Window, shape: Shape, channels: int | None = None) -> Shape:
    """Give the shape left by sliding `window` over `shape`, or raise ValueError."""
    if len(shape) != 4:
        raise ValueError(f"its input must have 4 dimensions, but has shape {shape}")
    batch, height, width, depth = shape
    rows, columns = window.rows.output_length(height), window.columns.output_length(width)
    if rows < 1 or columns < 1:
        raise ValueError(
            f"its {window.rows.span}x{window.columns.span} window "
            f"does not fit its {height}x{width} input"
        )
    return (batch, rows, columns, depth if channels is None else channels)


def taps(window: Window, image: Array, fill: float = 0) -> Iterator[tuple[int, int, Array]]:
    """For each tap give its row, its column, and what it reads at every output position."""
    rows, columns = window.rows, window.columns
    _, height, width, _ = output_shape(window, image.shape)
    if window.padded:
        margins = ((0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0))
        image = np.pad(image, margins, constant_values=fill)
    for row in range(rows.taps):
        band = image[:, row * rows.dilation :: rows.stride][:, :height]
        for column in range(columns.taps):
            yield row, column, band[:, :, column * columns.dilation :: columns.stride][:, :, :width]
