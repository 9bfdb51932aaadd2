"""Convolutions and pools in plain loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import levels, write_nest, write_taps_inside
from nnkiln.backend.kernels.nests.unpacking import narrow_range
from nnkiln.backend.kernels.portable.arithmetic import Accumulator, clamped, requantized
from nnkiln.backend.kernels.portable.weights import pack_weights, store_weights
from nnkiln.backend.kernels.syntax import (
    block,
    c_type,
    counter,
    linear,
    literal,
    loop,
    loop_if_many,
    rolled,
)
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir.ops.requantization import Rounding
from nnkiln.targets import Target

WindowOp = TypeVar("WindowOp", bound=core.Windowed, covariant=True)


class Sliding(Kernel[WindowOp]):
    name = "portable"
    stack_bytes = 160
    most_rows: int | None = 1

    def cost(self, rows: int) -> Cost:
        window = self.op.window
        taps = window.rows.taps * window.columns.taps
        return Cost(rows * self.step.output.shape[2] * self.step.output.shape[3] * (30 + 10 * taps))

    @property
    def value_type(self) -> str:
        return "float" if self.step.output.dtype.kind == "f" else "int32_t"

    def each_tap(self, channel: str, body: list[str], depth: int = 1) -> list[str]:
        """Run `body` with `value` set, for tap (`ky`, `kx`) of pixel `x` and `channel + k`."""
        image, window = self.step.inputs[0], self.op.window
        columns, planes = window.columns, self.step.planes
        column = linear(("x", columns.stride), ("kx", columns.dilation), -columns.before)
        channel = linear(channel, counter("k", depth))
        if planes > 1:
            value = f"window[{linear(('ky', planes), channel)}][column]"
        else:
            value = f"window[ky][{linear(('column', image.strides[2]), channel)}]"
        if columns.padded:
            padding = literal(self.op.padding)
            value = f"column >= 0 && column < {image.shape[2]} ? {value} : {padding}"
        inner = loop_if_many("k", depth, [f"const {self.value_type} value = {value};", *body])
        row = loop("kx", columns.taps, [f"const int32_t column = {column};", *inner])
        return loop("ky", window.rows.taps, row)

    def each_output(self, unit: Unit, body: list[str], result: str) -> list[str]:
        """Run `body` for channel `c` of pixel `x`, and store `result`."""
        output = self.step.output
        place = linear(("x", output.strides[2]), "c")
        if output.dtype.kind != "f":
            result = f"({unit.dialect.type(output.dtype)})({result})"
        store = f"output[{place}] = {result};"
        return rolled(loop("x", output.shape[2], loop("c", output.shape[3], [*body, store])))

    def count_inside(self, unit: Unit) -> str:
        """C for how many taps of pixel `x` lie inside the input."""
        _, height, width, _ = self.step.inputs[0].shape
        tall = write_taps_inside(unit, self.op.window.rows, "row", height)
        return f"(int32_t){tall} * {write_taps_inside(unit, self.op.window.columns, 'x', width)}"


def _start_sum(unit: Unit, op: core.Weighted, channel: str) -> str:
    bias = op.folded_bias
    narrow = bias.astype(np.int32)
    if op.requantization.rounding is not Rounding.WIDE or np.array_equal(bias, narrow):
        bias = narrow
    total = Accumulator.of(op.requantization)
    return total.start("sum", f"{unit.constant('bias', bias)}[{channel}]")


def _add_product(op: core.Weighted, value: str, weight: str) -> str:
    centred = f"({linear(weight, -op.weight_zero_point)})" if op.weight_zero_point else weight
    return Accumulator.of(op.requantization).add("sum", f"{value} * {centred}")


def _result(unit: Unit, op: core.Weighted, channel: str) -> str:
    total = Accumulator.of(op.requantization).value("sum")
    return requantized(unit, op.requantization, total, channel)


class Convolution(Sliding[core.Convolution]):
    """Gathers each pixel's window into one run, so that the products are plain dot products."""

    operator = core.Convolution

    @classmethod
    def variants(cls, step: core.Step, target: Target) -> Iterator[Callable[[], Convolution]]:
        assert isinstance(step.op, core.Convolution)
        yield partial(cls, step, target, False)
        if (values := narrow_range(step.op)) and len(values) < 2**step.op.weight_bits:
            yield partial(cls, step, target, False, values)

    def __init__(
        self, step: core.Step, target: Target, small_code: bool, packed: range | None = None
    ) -> None:
        super().__init__(step, target, small_code)
        self._packed = packed
        self._length = int(self.op.weights[0].size)
        self.scratch_type = c_type(self.op.dtype)
        if self.op.vertical is None:
            self.most_rows = None
        else:
            self.scratch_bytes = self._length * self.op.dtype.itemsize

    def cost(self, rows: int) -> Cost:
        _, _, width, channels = self.step.output.shape
        return Cost(rows * width * channels * (30 + (15 if self._packed else 5) * self._length))

    def write(self, unit: Unit, rows: int) -> list[str]:
        output, groups = self.step.output, self.op.groups
        _, _, columns, depth = self.op.weights.shape
        first = linear((counter("group", groups), depth))
        if self.op.vertical is None:

            def pixel(indices: list[str]) -> list[str]:
                products = self._products(unit, "input", linear(indices[0], first), indices[1])
                return loop_if_many("group", groups, products)

            return write_nest(levels([self.step.inputs[0], output], rows, skip=1), 2, pixel)

        slot = linear(("ky", columns * depth), ("kx", depth), counter("k", depth))
        gather = self.each_tap(
            first, [f"scratch[{slot}] = ({unit.dialect.type(self.op.dtype)})value;"], depth
        )
        products = self._products(unit, "scratch", "0", linear(("x", output.strides[2])))
        return rolled(loop("x", output.shape[2], loop_if_many("group", groups, gather + products)))

    def _products(self, unit: Unit, source: str, start: str, pixel: str) -> list[str]:
        op = self.op
        count = len(op.weights) // op.groups
        channel = linear((counter("group", op.groups), count), "c")
        if self._packed:
            weights = pack_weights(unit, op.weights, self._packed)
        else:
            weights = store_weights(unit, op.weights, op.weight_bits)
        row = linear((f"({channel})" if op.groups > 1 else channel, self._length))
        value = f"(int32_t){source}[{linear(start, 'n')}]"
        result = _result(unit, op, channel)
        body = [
            _start_sum(unit, op, channel),
            *loop("n", self._length, [_add_product(op, value, weights.at(linear(row, "n")))]),
            f"output[{linear(pixel, channel)}] = ({unit.dialect.type(self.op.dtype)})({result});",
        ]
        if not unit.dialect.iso:
            return rolled(loop("c", count, body))
        # With no pragma, Clang unrolls a few channels and widens all their weights on the stack.
        return [
            f"const volatile int32_t channels = {count}; /* Volatile, so as not to be unrolled. */",
            *block("for (int32_t c = 0; c < channels; ++c)", body),
        ]


class Depthwise(Sliding[core.Depthwise]):
    operator = core.Depthwise

    def write(self, unit: Unit, rows: int) -> list[str]:
        _, height, width, _ = self.op.weights.shape
        weights = store_weights(unit, self.op.weights, self.op.weight_bits)
        weight = weights.at(linear(("c", height * width), ("ky", width), "kx"))
        body = [
            _start_sum(unit, self.op, "c"),
            *self.each_tap("c", [_add_product(self.op, "value", weight)]),
        ]
        return self.each_output(unit, body, _result(unit, self.op, "c"))


class MaxPool(Sliding[core.MaxPool]):
    operator = core.MaxPool

    def write(self, unit: Unit, rows: int) -> list[str]:
        body = [
            f"{self.value_type} greatest = {literal(self.op.padding)};",
            *self.each_tap("c", ["greatest = value > greatest ? value : greatest;"]),
        ]
        return self.each_output(
            unit, body, clamped(unit, "greatest", self.op.minimum, self.op.maximum)
        )


class AveragePool(Sliding[core.AveragePool]):
    operator = core.AveragePool

    def write(self, unit: Unit, rows: int) -> list[str]:
        if self.value_type == "float":
            average = f"sum / (float)({self.count_inside(unit)})"
        else:
            average = f"{unit.library('divide_rounding')}(sum, {self.count_inside(unit)})"
        body = [f"{self.value_type} sum = 0;", *self.each_tap("c", ["sum += value;"])]
        return self.each_output(
            unit, body, clamped(unit, average, self.op.minimum, self.op.maximum)
        )


class L2Pool(Sliding[core.L2Pool]):
    operator = core.L2Pool
    stack_bytes = 128

    def write(self, unit: Unit, rows: int) -> list[str]:
        root = f"{unit.library('sqrt_f32')}(sum / (float)({self.count_inside(unit)}))"
        body = ["float sum = 0;", *self.each_tap("c", ["sum += value * value;"])]
        return self.each_output(unit, body, clamped(unit, root, self.op.minimum, self.op.maximum))


KERNELS = (Convolution, Depthwise, MaxPool, AveragePool, L2Pool)
