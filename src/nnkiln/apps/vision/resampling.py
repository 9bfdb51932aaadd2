"""The bilinear filter as tables of integers, so that firmware resizes exactly as the host does.

When it shrinks, the triangle is as wide as the step, so every pixel of the frame counts.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PIL import Image

from nnkiln.apps.samples.images import Layout, Placement, fit_image
from nnkiln.ir import Array
from nnkiln.support.options import Resize

WEIGHT_BITS = 22
"""Pillow's, for 8-bit pixels."""


@dataclass(frozen=True)
class Axis:
    margin: int
    """The input's pixels before the picture's first."""
    taps: list[tuple[int, int, int]]
    """For each of the picture's: the first pixel of the frame, how many, and the first weight."""
    weights: list[int]

    @property
    def widest(self) -> int:
        return max(count for _, count, _ in self.taps)


@dataclass(frozen=True)
class Resampling:
    across: Axis
    down: Axis
    placement: Placement
    blank: Array
    """A black frame's pixels, in which only margins have any colour."""


def plan_resampling(size: tuple[int, int], layout: Layout, resize: Resize) -> Resampling:
    blank, placement = fit_image(Image.new("RGB", size), layout, resize)
    across, down = map(_plan_axis, size, blank.size, placement.scale, placement.offset)
    return Resampling(across, down, placement, np.asarray(blank))


def _plan_axis(frame: int, side: int, scale: float, offset: float) -> Axis:
    """The frame's point x lies at `x * scale + offset` of the input's `side` pixels."""
    margin = max(round(offset), 0)
    length = min(round(frame * scale), side)
    cut = max(-offset / scale, 0)
    start, end = np.float32(cut), np.float32(frame - cut)
    step = float(end - start) / length
    reach = max(step, 1.0)
    taps, weights = [], list[int]()
    places: dict[tuple[int, ...], int] = {}
    for index in range(length):
        centre = float(start) + (index + 0.5) * step
        near = np.arange(max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), frame))
        shares = np.maximum(1 - np.abs((near - centre + 0.5) / reach), 0)
        whole = (shares / shares.sum() * 2**WEIGHT_BITS + 0.5).astype(int)
        kernel = tuple(whole[whole > 0].tolist())
        if places.setdefault(kernel, len(weights)) == len(weights):
            weights += kernel
        taps.append((int(near[whole > 0][0]), len(kernel), places[kernel]))
    return Axis(margin, taps, weights)
