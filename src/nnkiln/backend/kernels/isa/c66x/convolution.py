"""Inner loops of a known length, over aligned arrays that do not alias.

An output may overlap its input in the arena, so neither is ever `restrict`. Only the scratch is.
"""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.dot_products import DotProducts, for_ti
from nnkiln.backend.kernels.portable.arithmetic import requantized
from nnkiln.backend.kernels.syntax import (
    block,
    c_type,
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

_DOUBLE_WORD = 8
"""The widest load. Two can issue in a cycle only if they are aligned."""
_MOST_TAPS = 2**31 // 255**2


def _hinted_loop(count: int, statement: str, *aligned: str) -> list[str]:
    hints = for_ti(
        *(f"_nassert((uintptr_t){name} % {_DOUBLE_WORD} == 0);" for name in aligned),
        f"#pragma MUST_ITERATE({count}, {count}, {count})",
    )
    return [*hints, *block(f"for (int i = 0; i < {count}; i++)", [statement])]


def _add_function(unit: Unit, stem: str, about: str, signature: str, body: list[str]) -> str:
    return unit.function(stem, function(about, signature, body))


class Convolution(DotProducts[core.Convolution]):
    name = "c66x conv"
    operator = core.Convolution
    alignment = _DOUBLE_WORD
    stack_bytes = 192
    most_pixels, most_panel_words = 32, 8192
    """A panel then takes half of the 32 KiB of level 1 data cache."""
    restrict = "restrict "
    multiple = 8

    def dot(self, unit: Unit, length: int) -> str:
        products = _hinted_loop(length, "sum += a[i] * b[i];", "a", "b")
        return _add_function(
            unit,
            "dot",
            "Whole double words of 16-bit values, for the packed dot products.",
            f"static int32_t {SELF}(const int16_t *restrict a, const int16_t *restrict b)",
            ["int32_t sum = 0;", "", *products, "return sum;"],
        )


class Depthwise(Kernel[core.Depthwise]):
    """The inner loop runs along the channels, whose sums are in the scratch."""

    name = "c66x depthwise"
    operator = core.Depthwise
    alignment = _DOUBLE_WORD
    stack_bytes = 64
    most_rows = 1

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self._channels = step.output.shape[3]
        self._weights = self.op.centred_weights.reshape(self._channels, -1).T
        if self.op.dtype.itemsize > 1 or len(self._weights) > _MOST_TAPS:
            raise Declined("its sums need more than 32 bits")
        if -128 <= self._weights.min() <= self._weights.max() <= 127:
            self._weights = self._weights.astype(np.int8)
        self.scratch_bytes = 4 * self._channels

    def cost(self, rows: int) -> Cost:
        each = len(self._weights) * (20 + 2 * self._channels) + 30 * self._channels
        return Cost(rows * self.step.output.shape[2] * each)

    def write(self, unit: Unit, rows: int) -> list[str]:
        op, image, output, channels = self.op, self.step.inputs[0], self.step.output, self._channels
        height, columns, kind = op.window.rows.taps, op.window.columns, c_type(op.dtype)
        x, ky = counter("x", output.shape[2]), counter("ky", height)
        kx = counter("kx", columns.taps)
        pixel = linear(f"window[{ky}]", ("column", image.strides[2]))
        if columns.padded:
            padding = unit.constant("padding", np.full(channels, op.padding, op.dtype))
            pixel = f"column >= 0 && column < {image.shape[2]} ? {pixel} : {padding}"
        weights = linear(
            unit.constant("weights", self._weights), (ky, columns.taps * channels), (kx, channels)
        )
        column = linear((x, columns.stride), (kx, columns.dilation), -columns.before)
        tap = [
            f"const int32_t column = {column};",
            *wrapped(f"{self._add_tap(unit)}(scratch, {pixel}, {weights});"),
        ]
        bias = unit.constant("bias", op.folded_bias.astype(np.int32))
        total = f"(int32_t)((uint32_t){bias}[c] + (uint32_t)scratch[c])"
        result = requantized(unit, op.requantization, total, "c")
        store = f"output[{linear((x, output.strides[2]), 'c')}] = ({kind})({result});"
        body = [
            *loop("c", channels, ["scratch[c] = 0;"]),
            *loop_if_many("ky", height, loop_if_many("kx", columns.taps, tap)),
            *loop("c", channels, wrapped(store)),
        ]
        return loop_if_many("x", output.shape[2], body)

    def _add_tap(self, unit: Unit) -> str:
        pixel, weights = c_type(self.op.dtype), c_type(self._weights.dtype)
        operands = f"int32_t *restrict sums, const {pixel} *pixel, const {weights} *weights"
        return _add_function(
            unit,
            "add_tap",
            "Add one tap of the window to each channel's sum.",
            f"static void {SELF}({operands})",
            _hinted_loop(self._channels, "sums[i] += pixel[i] * weights[i];", "sums"),
        )
