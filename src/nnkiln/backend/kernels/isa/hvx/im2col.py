"""Moving a band into scratch and out of it.

In scratch, padding is real, pixels are evenly spaced, and a vector may run past the end. So the
loops that compute have no edges and no tails.
"""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.isa.hvx.base import CALL_PACKETS, VECTOR, padded, vectors_in
from nnkiln.backend.kernels.nests.functions import write_call
from nnkiln.backend.kernels.nests.loops import levels
from nnkiln.backend.kernels.nests.panel import BandRows
from nnkiln.backend.kernels.syntax import block, linear, rolled
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.views import View
from nnkiln.ir import Array

_MOST_PIXELS = 320
_MOST_WINDOW_ROWS = 32
_WIDEST_REGROUPED = 24


def tallest_band(step: core.Step) -> int:
    if len(levels([step.output], step.rows, skip=1)) > 1:
        return 1
    rows = max(_MOST_PIXELS // step.output.shape[2], 1)
    return min(max(rows, 4), _MOST_WINDOW_ROWS) if step.op.vertical else rows


class Panel:
    """The input of a band of `rows`: `depth` channels of each pixel, `pitch` bytes apart."""

    def __init__(self, step: core.Step, op: core.Windowed, depth: int, pitch: int, rows: int):
        self._step, self._op, self._band = step, op, BandRows(step, op)
        self._depth, self.pitch, self._rows = depth, pitch, rows
        self._planes, self.row_bytes = self._band.planes, self._band.padded_width * pitch
        self.nbytes = (vectors_in(self._band.height(rows) * self.row_bytes) + 1) * VECTOR
        self._copies, self._width, self._spacing = self._band.copies(rows)
        if self._width == 1:
            self._spacing = depth

    def origins(self, every: int = 1) -> Array:
        """Where the window of each output pixel starts, or of every so many along a row."""
        xs = np.arange(0, self._step.output.shape[2], every) * self._op.window.columns.stride
        ys = np.arange(self._rows) * self._band.advance
        return np.add.outer(ys * self.row_bytes, xs * self.pitch).ravel().astype(np.int32)

    @property
    def taps(self) -> Array:
        """From a window's start, by row and column."""
        down, across = self._op.window.rows, self._op.window.columns
        xs = np.arange(across.taps) * across.dilation * self.pitch
        return np.add.outer(np.arange(down.taps) * self.row_bytes, xs).astype(np.int32)

    @property
    def _regroups(self) -> bool:
        narrow = 0 < self._spacing <= _WIDEST_REGROUPED >= self.pitch and self._width > 1
        return self._planes > 1 or (narrow and not self._depth == self.pitch == self._spacing)

    @property
    def cost(self) -> int:
        if self._regroups:
            row = CALL_PACKETS + 8 * self._planes * vectors_in(self._width * self.pitch)
        else:
            row = copy_cost(self._depth, self._width, self._depth == self.pitch == self._spacing)
        return self._copies * (row + CALL_PACKETS * self._op.window.columns.padded)

    def write(self, unit: Unit, channel: tuple[str, int] | int = 0) -> list[str]:
        before, width = self._band.before * self.pitch, self._width * self.pitch
        runs = (self._spacing, self._depth, self._width)

        def row(y: str, planes: list[str]) -> list[str]:
            def at(offset: int) -> str:
                return linear("scratch", (y, self.row_bytes), offset)

            def fill(offset: int, nbytes: int) -> list[str]:
                return [f"hvx_fill({at(offset)}, {self._op.padding}, {nbytes});"] * (nbytes > 0)

            sources = [linear(plane, channel) for plane in planes]
            if self._regroups:
                copy = self._regroup(unit, at(before), sources)
            else:
                copy = [write_copy(at(before), self.pitch, sources[0], *runs, _loose(*runs))]
            return [*fill(0, before), *copy, *fill(before + width, self._band.after * self.pitch)]

        return self._band.write(unit, self._rows, row)

    def _regroup(self, unit: Unit, destination: str, sources: list[str]) -> list[str]:
        """Narrow or planar pixels are spaced out many at a time, by a table look-up."""
        pixels, depth = VECTOR // max(self._spacing, self.pitch), self._depth // self._planes
        x, channel = np.divmod(np.arange(pixels * self.pitch), self.pitch)
        planes = np.arange(self._planes)[:, None]
        indices = np.where(channel // depth == planes, x * self._spacing + channel % depth, 255)
        table = unit.constant("order", padded(indices, 1, VECTOR).astype(np.uint8), VECTOR)
        selections = [
            f"found = hvx_select(found, order[{plane}], "
            f"hvx_load_part((const uint8_t *)plane{plane} + i, part), 0);"
            for plane in range(self._planes)
        ]
        each = [
            "const int32_t part = bytes - i < 128 ? bytes - i : 128;",
            "hvx found = Q6_V_vzero();",
            *selections,
            "hvx_store(to, found);",
        ]
        head = "for (int32_t i = 0; i < bytes; i += from_step, to += to_step)"
        arguments = {
            "uint8_t *restrict to": destination,
            "int32_t to_step": pixels * self.pitch,
            **{f"const void *plane{plane}": source for plane, source in enumerate(sources)},
            "int32_t from_step": pixels * self._spacing,
            "int32_t bytes": (self._width - 1) * self._spacing + depth,
            "const hvx *order": f"(const hvx *){table}",
        }
        return write_call(
            unit, "regroup", "Space out a row's pixels.", arguments, rolled(block(head, each))
        )


def _loose(spacing: int, nbytes: int, runs: int) -> int:
    """How many of some evenly spaced runs have a whole vector before the end of the last."""
    if nbytes > VECTOR or spacing < 1:
        return 0
    return max(runs + (nbytes - VECTOR) // spacing, 0)


def write_copy(
    to: str, to_pitch: int, source: str, from_pitch: int, nbytes: int, runs: int, loose: int
) -> str:
    if runs == 1 or to_pitch == from_pitch == nbytes:
        return f"hvx_copy({to}, {source}, {runs * nbytes});"
    return f"hvx_copy_runs({to}, {to_pitch}, {source}, {from_pitch}, {nbytes}, {runs}, {loose});"


def copy_cost(nbytes: int, runs: int, dense: bool) -> int:
    if dense:
        return CALL_PACKETS + 2 * vectors_in(runs * nbytes)
    return CALL_PACKETS + runs * (2 if nbytes <= VECTOR else 6 + 2 * vectors_in(nbytes))


def pixel_spacing(output: View, rows: int) -> int:
    nest = levels([output], rows, skip=1)
    return nest[-1].strides[0] if nest else output.shape[3]


def scatter(
    to: str, spacing: int, stage: str, pitch: int, nbytes: int, pixels: int, spills: bool
) -> str:
    """With `spills`, whatever lies between the pixels' runs is yet to be written."""
    loose = _loose(spacing, nbytes, pixels) if spills or nbytes == VECTOR else 0
    return write_copy(to, spacing, stage, pitch, nbytes, pixels, loose)
