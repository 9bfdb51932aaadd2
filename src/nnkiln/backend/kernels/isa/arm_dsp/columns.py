"""How a convolution's windows map to the columns of a panel, and its weights to the slots."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.backend.kernels.isa.arm_dsp.elements import element_of
from nnkiln.backend.kernels.isa.arm_dsp.panel import Panel
from nnkiln.backend.kernels.isa.arm_dsp.products import Shape
from nnkiln.backend.kernels.nests.convolution import Pixels, Windows, extent
from nnkiln.ir.ops import Axis

_MOST_UNROLLED_TAPS = 7


class Columns:
    def __init__(
        self, windows: Windows, axis: Axis, width: int, pitch: int, slots: int, small_code: bool
    ) -> None:
        """`pitch` is the input's elements a pixel, and weights come `slots` at a time."""
        self.stride, self._dilation, self._taps = axis.stride, axis.dilation, windows.taps
        depth, apart = windows.depth, width == 1 or axis.stride >= windows.taps
        adjacent = windows.taps == 1 or windows.tap_stride == depth
        self._folded = apart and adjacent and not axis.padded
        """Where windows share no input and meet no padding, all their taps make one column."""
        if self._folded:
            depth, pitch = depth * windows.taps, pitch * axis.stride
            self.stride = self._taps = 1

        element = element_of(windows.dtype)
        lone = windows.rows * depth == 1 == axis.dilation == slots and self._taps > 1
        column = Panel(element, windows.rows, depth, pitch * element.nbytes, int(windows.padding))
        self._column = replace(column, doubled=lone, small_code=small_code)
        self.lines = len(column.order()) // 2
        self.lines += self.lines * self._taps % slots
        wide = self._taps > max(self.lines, _MOST_UNROLLED_TAPS) and slots == 1
        self._along = lone or wide
        """Whether the inner loop runs along the taps, with the lines unrolled in it."""
        self.most = 255 if self._along else 63
        """In a panel. A load can then move its pointer on by a whole line, where it must."""
        self._tap_order = list(range(0, self._taps, 1 + lone))
        if not self._along:
            # Taps that read the same columns, a pixel apart, go together.
            self._tap_order.sort(key=lambda tap: tap * self._dilation % self.stride)

    def span(self, pixels: int) -> int:
        """The columns that so many pixels of a row read."""
        return (pixels - 1) * self.stride + (self._taps - 1) * self._dilation + 1

    def panel(self, pixels: Pixels) -> Panel:
        rows, count = extent(pixels)
        read = [
            x * self.stride + tap * self._dilation
            for x, pixel in enumerate(pixels[:count])
            for tap in ((0,) if self._folded else pixel.inside)
        ]
        inside, columns = range(min(read), max(read) + 1) if read else range(0), self.span(count)
        line = 4 * rows * columns
        return replace(self._column, columns=columns, inside=inside, strips=rows, line_step=line)

    def addressed(self, shape: Shape, line_step: int) -> Shape:
        taps = tuple(4 * tap * self._dilation for tap in self._tap_order)
        if not self._along:
            return replace(shape, lines=self.lines, line_step=line_step, taps=taps)
        lines = tuple(range(0, self.lines * line_step, line_step))
        step = 8 if self._column.doubled else 4 * self._dilation
        return replace(shape, lines=len(taps), line_step=step, taps=lines)

    def order(self) -> list[int]:
        """For each half of each slot, the column of the weights' matrix that it holds, or -1."""
        if self._column.doubled:
            return [*range(self._taps), *[-1] * (self._taps % 2)]
        depth = self._column.depth
        places = [
            -1 if each is None else each[0] * self._taps * depth + each[1]
            for each in self._column.order()
        ]
        lines = np.pad(places, (0, 2 * self.lines - len(places)), constant_values=-1)
        lines, taps = lines.reshape(-1, 1, 2), np.array(self._tap_order)[:, None]
        slots = np.where(lines < 0, -1, lines + taps * depth)
        order: list[int] = (slots.swapaxes(0, 1) if self._along else slots).ravel().tolist()
        return order
