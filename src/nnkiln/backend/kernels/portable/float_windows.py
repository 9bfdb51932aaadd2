"""Float convolutions, which keep a tile of sums in registers."""

from __future__ import annotations

from itertools import product

import numpy as np

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import levels
from nnkiln.backend.kernels.portable.arithmetic import activated
from nnkiln.backend.kernels.portable.weights import StoredWeights, store_weights
from nnkiln.backend.kernels.portable.windows import Sliding
from nnkiln.backend.kernels.syntax import (
    block,
    counter,
    function,
    linear,
    loop,
    loop_if_many,
    rolled,
)
from nnkiln.backend.kernels.unit import SELF, Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_PIXELS = _CHANNELS = 4
"""16 sums and 8 factors fit the 32 registers of an FPU."""

_TILE_STACK_BYTES = 352
"""Without an FPU the tile lives on the stack, above the frames of the compiler's float routines."""


def _blocks(channels: int) -> Array:
    """The channels in blocks of one size. The last overlaps the one before it if it must."""
    size = min(channels, _CHANNELS)
    return np.minimum(np.arange(0, channels, size), channels - size)[:, None] + np.arange(size)


def _weight(op: core.FloatWeighted, stored: StoredWeights, index: str, array: str | None) -> str:
    return "(float)" * (op.scales is not None) + stored.at(index, array)


def _result(
    unit: Unit, op: core.FloatWeighted, total: str, bias: str, scales: str, channel: str
) -> str:
    scaled = total if op.scales is None else f"{total} * {scales}[{channel}]"
    return activated(unit, f"{scaled} + {bias}[{channel}]", op.activation)


class FloatConvolution(Sliding[core.FloatConvolution]):
    """Gathers a few pixels' windows, unless they are runs already, for a shared function."""

    operator = core.FloatConvolution
    scratch_type = "float"
    stack_bytes = _TILE_STACK_BYTES

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self._length = int(self.op.weights[0].size)
        self._count = len(self.op.weights) // self.op.groups
        self._blocks = _blocks(self._count)
        self._strides = (self._length, step.output.strides[2])
        if self.op.vertical is not None:
            self.scratch_bytes = 4 * self._length * self._sizes(1)[0][0]
            return
        nest = levels([step.inputs[0], step.output], step.rows, skip=1)
        self.most_rows = 1 if len(nest) > 1 else None
        if nest:
            self._strides = nest[-1].strides[0], nest[-1].strides[1]

    def _sizes(self, rows: int) -> list[tuple[int, int]]:
        """Each size of tile, and how many there are of it."""
        whole, rest = divmod(rows * self.step.output.shape[2], _PIXELS)
        return [(size, count) for size, count in ((_PIXELS, whole), (1, rest)) if count]

    def cost(self, rows: int) -> Cost:
        blocks, channels = self._blocks.shape
        gather = 6 * (self.op.vertical is not None)
        return Cost(
            self.op.groups
            * sum(
                count
                * self._length
                * (size * gather + blocks * (3 + (2 * size + 1) * channels + size))
                + count * size * self._count * 10
                for size, count in self._sizes(rows)
            )
        )

    def write(self, unit: Unit, rows: int) -> list[str]:
        op, lines, first = self.op, [], 0
        matrices = op.weights.reshape(op.groups, self._count, -1)
        packed = matrices[:, self._blocks].swapaxes(2, 3)
        stored = store_weights(unit, packed, op.weight_bits)
        group = counter("group", op.groups)
        constants = [
            linear(unit.constant(name, values), (group, self._count))
            for name, values in (("bias", op.bias), ("scales", op.scales))
            if values is not None
        ]
        for size, count in self._sizes(rows):
            source, gather = self._source(size, group)
            arguments = [
                f"{source}, {self._strides[0]}, {self._length}",
                f"{stored.symbol}, {linear((group, packed[0].size))}",
                *constants,
                linear("output", ("left", self._strides[1]), (group, self._count)),
                f"{self._strides[1]}, {self._count}",
            ]
            call = f"{self._tile(unit, stored, size)}({', '.join(arguments)});"
            body = loop_if_many("group", op.groups, [*gather, call])
            lines += rolled(loop("left", count, body, first, size))
            first += size * count
        return lines

    def _source(self, pixels: int, group: str) -> tuple[str, list[str]]:
        """Where the first pixel's run lies, and the C that puts it there."""
        _, _, columns, depth = self.op.weights.shape
        if self.op.vertical is None:
            return linear("input", ("left", self._strides[0]), (group, depth)), []
        tap = linear(("ky", columns * depth), ("kx", depth), counter("k", depth))
        store = f"scratch[{linear(('(x - left)', self._length), tap)}] = value;"
        window = self.each_tap(linear((group, depth)), [store], depth)
        return "scratch", rolled(block(f"for (int32_t x = left; x < left + {pixels}; ++x)", window))

    def _tile(self, unit: Unit, stored: StoredWeights, pixels: int) -> str:
        op, size = self.op, self._blocks.shape[1]
        cells = list(product(range(pixels), range(size)))
        products = [
            *(
                f"const float w{j} = {_weight(op, stored, linear('n', j), 'weights')};"
                for j in range(size)
            ),
            *(
                f"const float x{i} = source[{linear(('source_stride', i), 'k')}];"
                for i in range(pixels)
            ),
            *(" ".join(f"sum{i}{j} += x{i} * w{j};" for j in range(size)) for i in range(pixels)),
        ]
        stores = (
            f"output[{linear(('output_stride', i), 'c', j)}] = "
            f"{_result(unit, op, f'sum{i}{j}', 'bias', 'scales', linear('c', j))};"
            for i, j in cells
        )
        body = [
            f"const int32_t c = next + {size} <= channels ? next : channels - {size};",
            *(f"float {', '.join(f'sum{i}{j} = 0' for j in range(size))};" for i in range(pixels)),
            *block(f"for (int32_t k = 0; k < length; ++k, n += {size})", products),
            *stores,
        ]
        pointer = unit.dialect.pointer
        floats = pointer("float", const=True)
        parameters = (
            f"{floats}source, int32_t source_stride, int32_t length,\n    "
            f"{pointer(stored.element, const=True)}weights, int32_t n, {floats}bias,"
            + f" {floats}scales," * (op.scales is not None)
            + f"\n    {pointer('float')}output, int32_t output_stride, int32_t channels"
        )
        text = function(
            f"{pixels} x `length` values times the weights from `n` on, {size} channels at a time.",
            f"static void {SELF}({parameters})",
            [
                *["(void)source_stride;", "(void)output_stride;"] * (pixels == 1),
                *rolled(block(f"for (int32_t next = 0; next < channels; next += {size})", body)),
            ],
        )
        return unit.function("float_tile", text)


class FloatDepthwise(Sliding[core.FloatDepthwise]):
    """A few channels at a time, which share the work of finding each tap."""

    operator = core.FloatDepthwise
    stack_bytes = _TILE_STACK_BYTES

    def cost(self, rows: int) -> Cost:
        return Cost(
            rows * self.step.output.shape[2] * (self.op.weights.size * 5 + self.op.groups * 12)
        )

    def write(self, unit: Unit, rows: int) -> list[str]:
        op, image, output = self.op, self.step.inputs[0], self.step.output
        channels, height, width, _ = op.weights.shape
        blocks, columns = _blocks(channels), op.window.columns
        size = blocks.shape[1]
        stored = store_weights(unit, op.weights[blocks].transpose(0, 2, 3, 1, 4), op.weight_bits)
        bias = unit.constant("bias", op.bias)
        scales = "" if op.scales is None else unit.constant("scales", op.scales)

        tap = linear(("next", height * width), ("ky", width * size), ("kx", size))
        products = [
            f"{unit.dialect.pointer('float', const=True)}const pixel"
            f" = window[ky] + {linear(('column', image.strides[2]), 'c')};",
            f"const int32_t n = {tap};",
            *(
                f"sum{j} += pixel[{j}] * {_weight(op, stored, linear('n', j), None)};"
                for j in range(size)
            ),
        ]
        if columns.padded:
            products = block(f"if (column >= 0 && column < {image.shape[2]})", products)
        column = linear(("x", columns.stride), ("kx", columns.dilation), -columns.before)
        body = [
            f"const int32_t c = next < {channels - size} ? next : {channels - size};",
            f"float {', '.join(f'sum{j} = 0' for j in range(size))};",
            *loop(
                "ky", height, loop("kx", width, [f"const int32_t column = {column};", *products])
            ),
        ]
        for j in range(size):
            result = _result(unit, op, f"sum{j}", bias, scales, linear("c", j))
            place = linear(("x", output.strides[2]), "c", j)
            body.append(f"output[{place}] = {result};")
        return rolled(
            loop("x", output.shape[2], rolled(loop("next", len(blocks), body, step=size)))
        )


KERNELS = (FloatConvolution, FloatDepthwise)
