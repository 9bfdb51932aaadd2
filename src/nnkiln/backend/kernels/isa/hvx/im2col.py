"""Moving a band into scratch and out of it.

In scratch, padding is real, pixels are evenly spaced, and a vector may run past the end. So the
loops that compute have no edges and no tails.
"""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.isa.hvx.base import CALL_PACKETS, VECTOR, padded, vectors_in, write_call
from nnkiln.backend.kernels.nests.loops import levels
from nnkiln.backend.kernels.syntax import block, counter, linear, loop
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


def tight_loop(index: str, count: int, body: list[str]) -> list[str]:
    """A loop that stays rolled, or its body alone. Use `counter` for the index."""
    if count <= 1:
        return body * count
    head, *rest = loop(index, count, body)
    return [f"HVX_ROLLED {head}", *rest]


class Panel:
    """The input of a band of `rows`: `depth` channels of each pixel, `pitch` bytes apart."""

    def __init__(self, step: core.Step, op: core.Windowed, depth: int, pitch: int, rows: int):
        image, self._step, self._op = step.inputs[0], step, op
        self._depth, self.pitch, self._rows = depth, pitch, rows
        self._width, self._spacing = image.shape[2], image.strides[2]
        self._planes = step.planes if op.vertical else 1
        down, across = op.window.rows, op.window.columns
        needed = across.positions(step.output.shape[2] - 1).stop
        self._width = max(min(self._width, needed), 1)
        self._after = max(needed - self._width, 0)
        self.row_bytes = (across.before + self._width + self._after) * pitch
        self._advance = down.taps
        """Panel rows from one output row to the next."""
        self._sources = np.arange(rows * down.taps)
        """Each panel row's place in the table of pointers."""
        if down.dilation == 1 and down.stride < down.taps:
            self._advance = down.stride
            ys = np.arange((rows - 1) * down.stride + down.taps)
            self._sources = ys + np.minimum(ys // down.stride, rows - 1) * (down.taps - down.stride)
        self.nbytes = (vectors_in(len(self._sources) * self.row_bytes) + 1) * VECTOR
        self._copies = len(self._sources)
        if not op.vertical and len(nest := levels([image], rows, skip=1)) == 1:
            self._copies, self._width, (self._spacing,) = 1, nest[0].count, nest[0].strides
        if self._width == 1:
            self._spacing = depth

    def origins(self, every: int = 1) -> Array:
        """Where the window of each output pixel starts, or of every so many along a row."""
        xs = np.arange(0, self._step.output.shape[2], every) * self._op.window.columns.stride
        ys = np.arange(self._rows) * self._advance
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

    def gather(self, unit: Unit, channel: tuple[str, int] | int = 0) -> list[str]:
        op, y, pitch = self._op, counter("y", self._copies), self.pitch
        before, width = op.window.columns.before * pitch, self._width * pitch
        if not op.vertical:
            sources = [linear("input", (y, self._step.inputs[0].strides[1]), channel)]
        else:
            slot = y
            if self._sources[-1] >= len(self._sources):
                slot = f"{unit.constant('rows', self._sources.astype(np.int32))}[y]"
            entries = (linear((slot, self._planes), plane) for plane in range(self._planes))
            sources = [linear(f"window[{entry}]", channel) for entry in entries]

        def at(offset: int) -> str:
            return linear("scratch", (y, self.row_bytes), offset)

        def fill(offset: int, nbytes: int) -> list[str]:
            return [f"hvx_fill({at(offset)}, {op.padding}, {nbytes});"] * (nbytes > 0)

        if self._regroups:
            copy = self._regroup(unit, at(before), sources)
        else:
            runs = (self._spacing, self._depth, self._width)
            copy = [write_copy(at(before), pitch, sources[0], *runs, _loose(*runs))]
        row = [*fill(0, before), *copy, *fill(before + width, self._after * pitch)]
        return tight_loop("y", self._copies, row)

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
        head = "HVX_ROLLED for (int32_t i = 0; i < bytes; i += from_step, to += to_step)"
        arguments = {
            "uint8_t *restrict to": destination,
            "int32_t to_step": pixels * self.pitch,
            **{f"const void *plane{plane}": source for plane, source in enumerate(sources)},
            "int32_t from_step": pixels * self._spacing,
            "int32_t bytes": (self._width - 1) * self._spacing + depth,
            "const hvx *order": f"(const hvx *){table}",
        }
        return write_call(
            unit, "regroup", "Space out a row's pixels.", arguments, block(head, each)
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
