"""Packing whole rows: a band's input is copied to scratch, where its padding is real.

Output rows share the input rows that they both read, and rows that no window reads are left out.
An instruction set supplies the copy of one row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnkiln.backend.kernels.nests.loops import levels, tight_loop
from nnkiln.backend.kernels.syntax import counter, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core


class Copies(NamedTuple):
    """The runs of pixels that a band packs."""

    runs: int
    pixels: int
    spacing: int
    """Elements from pixel to pixel, in the input."""


class BandRows:
    def __init__(self, step: core.Step, op: core.Windowed) -> None:
        self._image, self._down, across = step.inputs[0], op.vertical, op.window.columns
        self.planes = step.planes if op.vertical else 1
        read, down = across.positions(step.output.shape[2] - 1).stop, op.window.rows
        self.width = max(min(self._image.shape[2], read), 1)
        """The pixels of a row that windows reach."""
        self.before, self.after = across.before, max(read - self.width, 0)
        """Pixels of padding."""
        self.taps = down.taps
        self.advance = min(down.stride, down.taps) if down.dilation == 1 else down.taps
        """Rows of the panel from one output row to the next."""

    @property
    def padded_width(self) -> int:
        return self.before + self.width + self.after

    def height(self, rows: int) -> int:
        return (rows - 1) * self.advance + self.taps

    def copies(self, rows: int) -> Copies:
        """A band that has no window is one run, if its pixels are evenly spaced."""
        nest = levels([self._image], rows, skip=1)
        if not self._down and len(nest) == 1:
            return Copies(1, nest[0].count, *nest[0].strides)
        return Copies(self.height(rows), self.width, self._image.strides[2])

    def write(
        self, unit: Unit, rows: int, copy: Callable[[str, list[str]], list[str]]
    ) -> list[str]:
        """`copy` is given the number of a run, and where it starts in each plane."""
        count, shared = self.copies(rows).runs, self.taps - self.advance
        pointer = y = counter("y", count)
        if not self._down:
            return tight_loop("y", count, copy(y, [linear("input", (y, self._image.strides[1]))]))
        if shared and rows > 1:
            # Each output row's pointers start with those that it shares with the row above.
            ys = np.arange(count)
            places = ys + np.minimum(ys // self.advance, rows - 1) * shared
            pointer = f"{unit.constant('rows', places.astype(np.int32))}[y]"
        entries = (linear((pointer, self.planes), plane) for plane in range(self.planes))
        return tight_loop("y", count, copy(y, [f"window[{entry}]" for entry in entries]))
