"""Convolutions as dot products of 16-bit arrays, with weights that stay packed in flash.

The windows of a few pixels are packed into scratch. Each channel's weights are then unpacked
once, beside them, and multiplied with each.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import ClassVar, TypeVar

import numpy as np

from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.portable.arithmetic import requantized
from nnkiln.backend.kernels.syntax import (
    block,
    counter,
    function,
    linear,
    loop,
    loop_if_many,
    wrapped,
)
from nnkiln.backend.kernels.unit import SELF, Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

Op = TypeVar("Op", bound=core.Weighted, covariant=True)

_WORD_BITS = 16
_LONGEST = 10_000
"""A 16-bit `int` then reaches all of the scratch, and no sum passes 31 bits."""


def for_ti(*lines: str) -> list[str]:
    """Lines that only TI's compilers understand."""
    return ["#ifdef __TI_COMPILER_VERSION__", *lines, "#endif"]


def _unpack(unit: Unit, bits: int, offset: int, restrict: str) -> str:
    count, mask = _WORD_BITS // bits, (1 << bits) - 1
    fields = (f"word >> {bits * n}" if n else "word" for n in range(count))
    stores = [
        f"*weights++ = {linear(f'(int16_t)({each} & {mask:#x})', -offset)};" for each in fields
    ]
    body = block("for (; words > 0; words--)", ["const uint16_t word = *packed++;", *stores])
    signature = f"static void {SELF}(int16_t *{restrict}weights, const uint16_t *packed, int words)"
    about = f"Each word holds {count} weights plus {offset}, the first in its low bits."
    return unit.function("unpack", function(about, signature, body))


class DotProducts(Kernel[Op]):
    """A core supplies the dot product, in the form that its compiler does best."""

    scratch_type = "int16_t"
    most_pixels: ClassVar[int]
    most_panel_words: ClassVar[int]
    restrict: ClassVar[str] = ""
    """What qualifies a pointer into the scratch, which overlaps no operand."""
    multiple: ClassVar[int] = 2
    """Of the length of each array, and so of its place in the scratch."""

    @abstractmethod
    def dot(self, unit: Unit, length: int) -> str:
        """Add a function of two arrays of this length, and give its name."""

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        op = self.op
        weights = op.centred_weights.reshape(len(op.weights), -1)
        if op.dtype.itemsize > 1:
            raise Declined("its sums need more than 32 bits")
        if weights.shape[1] > _LONGEST:
            raise Declined(f"its window has more than {_LONGEST:,} values")
        self._offset = -min(int(weights.min()), 0)
        spread = max(int(weights.max()), 0) + self._offset
        if spread > 255:
            raise Declined("its centred weights do not fit 8 bits")
        self._bits = next(bits for bits in (2, 4, 8) if spread < 1 << bits)
        self._taps: int = weights.shape[1]
        self._length = self._taps + -self._taps % max(_WORD_BITS // self._bits, self.multiple)
        self._weights = np.pad(weights, ((0, 0), (0, self._length - self._taps)))
        self._groups: int = step.inputs[0].shape[3] // op.weights.shape[3]
        self.most_rows = self.most_pixels if op.vertical else None
        self.scratch_bytes = self.scratch_for(step.rows)

    def _panel(self, rows: int) -> int:
        """Pixels to pack at a time, evened out over the band."""
        pixels = rows * self.step.output.shape[2]
        most = min(max(self.most_panel_words // self._length, 2), self.most_pixels)
        return math.ceil(pixels / math.ceil(pixels / most))

    def scratch_for(self, rows: int) -> int:
        panel = max(map(self._panel, range(1, min(rows, self.most_pixels) + 1)))
        return 2 * self._length * (1 + panel)

    def cost(self, rows: int) -> Cost:
        _, _, width, channels = self.step.output.shape
        panels = math.ceil(rows * width / self._panel(rows))
        each = 8 * self._taps * self._groups + channels * (60 + self._length // 2)
        return Cost(rows * width * each + panels * channels * 4 * self._length)

    def write(self, unit: Unit, rows: int) -> list[str]:
        op, output, length = self.op, self.step.output, self._length
        _, _, width, channels = output.shape
        pixels, each = rows * width, channels // self._groups
        panel = min(self._panel(rows), self.scratch_for(rows) // (2 * length) - 1)
        words = length * self._bits // _WORD_BITS
        fields = (self._weights + self._offset).reshape(-1, _WORD_BITS // self._bits)
        packed = (fields.astype(np.int64) << np.arange(0, _WORD_BITS, self._bits)).sum(1)
        weights = unit.constant("weights", packed.astype(np.uint16))
        bias = unit.constant("bias", op.folded_bias.astype(np.int32))

        r, x = "r" if rows > 1 else "0", "x" if width > 1 else "0"
        place = ["const int32_t r = first + p;"] * (rows > 1 == width)
        place += ["const int32_t x = first + p;"] * (width > 1 == rows)
        place += [f"const int32_t r = (first + p) / {width}, x = first + p - r * {width};"] * (
            rows > 1 and width > 1
        )
        im2col = [
            *place,
            f"int16_t *{self.restrict}to = scratch + {linear(('p', length), length)};",
            *self._im2col(r, x),
            *["*to++ = 0;"] * (length - self._taps),
            f"places[p] = {linear((r, output.strides[1]), (x, output.strides[2]))};",
        ]
        total = f"(int32_t)((uint32_t){bias}[c] + (uint32_t)sum)"
        result = requantized(unit, op.requantization, total, "c")
        dot, unpack = self.dot(unit, length), _unpack(unit, self._bits, self._offset, self.restrict)
        store = [
            f"const int32_t sum = {dot}(scratch, scratch + (p + 1) * {length});",
            *wrapped(f"output[places[p] + c] = (int16_t)({result});"),
        ]
        first = (counter("group", self._groups), each)
        channel = [
            f"const int32_t c = {linear(first, counter('k', each))};",
            f"{unpack}(scratch, packed, {words});",
            f"packed += {words};",
            *block("for (int p = 0; p < count; p++)", store),
        ]
        group = [
            *block("for (int p = 0; p < count; p++)", im2col),
            *loop_if_many("k", each, channel),
        ]
        body = [
            f"const int count = {pixels} - first < {panel} ? (int)({pixels} - first) : {panel};",
            f"const uint16_t *packed = {weights};",
            f"int32_t places[{panel}];",
            *loop_if_many("group", self._groups, group),
        ]
        return loop("first", math.ceil(pixels / panel), body, step=panel)

    def _im2col(self, r: str, x: str) -> list[str]:
        """Copy one pixel's window of one group's channels to `to`."""
        image, op, planes = self.step.inputs[0], self.op, self.step.planes
        depth, columns = op.weights.shape[3], op.window.columns
        channel = ((counter("group", self._groups), depth), counter("d", depth))
        if op.vertical is None:
            value = f"input[{linear((r, image.strides[1]), (x, image.strides[2]), *channel)}]"
            return loop_if_many("d", depth, [f"*to++ = {value};"])
        taps = op.window.rows.taps
        row = ((r, taps * planes), (counter("ky", taps), planes))
        if planes > 1:
            value = f"window[{linear(*row, *channel)}][column]"
        else:
            value = f"window[{linear(*row)}][{linear(('column', image.strides[2]), *channel)}]"
        if columns.padded:
            value = f"column >= 0 && column < {image.shape[2]} ? {value} : {op.padding}"
        kx = (counter("kx", columns.taps), columns.dilation)
        tap = [
            f"const int32_t column = {linear((x, columns.stride), kx, -columns.before)};",
            *loop_if_many("d", depth, [f"*to++ = {value};"]),
        ]
        return loop_if_many("ky", taps, loop_if_many("kx", columns.taps, tap))
