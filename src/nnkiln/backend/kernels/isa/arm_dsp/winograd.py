"""3x3 convolutions with a stride of 1, by Winograd's F(2x2, 3x3): 16 products in place of 36.

A block of 2x2 outputs is `A'((G g G') * (B' d B))A`, for a filter `g` and 4x4 inputs `d`. Here `G`
is doubled, so every number is whole and each sum is exactly four times the true one. Transformed
weights and inputs fit 16 bits, sums may wrap on the way, and the requantizer's proof takes in the
four. The price is flash: 32 bytes where there were 9.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.arm_dsp.elements import Element, element_of
from nnkiln.backend.kernels.isa.arm_dsp.formats import Halfwords
from nnkiln.backend.kernels.isa.arm_dsp.panel import Panel, panel_routine
from nnkiln.backend.kernels.isa.arm_dsp.pointers import Cell, Pointer, stepping
from nnkiln.backend.kernels.isa.arm_dsp.products import Products, Shape
from nnkiln.backend.kernels.isa.arm_dsp.requantizer import Code
from nnkiln.backend.kernels.isa.arm_dsp.tile import most_stack, table_argument
from nnkiln.backend.kernels.isa.arm_dsp.tuning import tuning_for
from nnkiln.backend.kernels.isa.arm_dsp.weights import prove_channels
from nnkiln.backend.kernels.nests.convolution import Pixels, extent
from nnkiln.backend.kernels.nests.loops import even_share
from nnkiln.backend.kernels.nests.product import Call, MatrixProduct
from nnkiln.backend.kernels.syntax import c_type, wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_DOUBLED_G = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.int16)
_GAIN, _MOST_BLOCKS = 4, 4
_BLOCK_BYTES = 64
"""A word for each of its 16 positions, column by column."""
_POSITION_INSTRUCTIONS = 16
"""In the loop over positions, besides the products."""
_LEAST_CHANNELS = 8
"""With fewer, the transforms cost more than they save."""


class Winograd(MatrixProduct[core.Convolution]):
    """A tile is a few blocks side by side, times two channels."""

    name = "arm-dsp winograd"
    operator = core.Convolution
    applies_table = True
    rectangular = True
    tallest_is_best = True
    row_table = "rows"

    @classmethod
    def variants(cls, step: core.Step, target: Target) -> Iterator[Callable[[], Winograd]]:
        op, (_, rows, width, channels) = step.op, step.output.shape
        assert isinstance(op, core.Convolution)
        axes, depth = (op.window.rows, op.window.columns), op.weights.shape[3]
        plain = all((axis.taps, axis.stride, axis.dilation) == (3, 1, 1) for axis in axes)
        sized = depth % 4 == channels % 2 == 0 and min(depth, channels) >= _LEAST_CHANNELS
        bytewise = op.dtype.itemsize == 1 and op.weight_bits == 8
        if plain and sized and bytewise and op.groups == 1 and min(rows, width) > 1:
            packed = cache(partial(_pack, op))
            yield partial(cls, step, target, 1, packed)
            # A layer with more activations than weights is likely to set the peak of RAM.
            weights, activations = 32 * depth * channels, rows * width * (depth + channels)
            if 0 < tuning_for(target).cached_bytes < weights > activations:
                for strips in sorted({even_share(-(-rows // 2), most) for most in (2, 4)} - {1}):
                    yield partial(cls, step, target, strips, packed)

    def __init__(
        self, step: core.Step, target: Target, strips: int, packed: Callable[[], tuple[Code, Array]]
    ) -> None:
        """Each position's weights meet so many tiles, one below another, while in the cache."""
        super().__init__(step, target, False, 2, 0)
        self.most_rows, self.widest = 2 * strips, 2 * even_share(-(-self.width // 2), _MOST_BLOCKS)
        self._code, self._stream = packed()
        self._element, self._tuning = element_of(self.op.dtype), tuning_for(target)
        self.scratch_bytes = self.scratch_for(step.rows)
        self.stack_bytes = most_stack(1) + 16 * strips

    def _strip_bytes(self, blocks: int) -> int:
        """The sums of two channels follow a tile's lines, and take as much room as two more."""
        return int(self.depth // 2 + 2) * _BLOCK_BYTES * blocks

    def scratch_for(self, rows: int) -> int:
        return -(-min(rows, self.most_rows or 2) // 2) * self._strip_bytes(self.widest // 2)

    def tile_sizes(self, pixels: int) -> list[int]:
        whole, rest = divmod(pixels, self.widest)
        return [self.widest] * whole + [rest] * (rest > 0)

    def im2col(self, pixels: Pixels) -> Routine:
        rows, count = extent(pixels)
        blocks = -(-count // 2)
        read = [x + tap for x, pixel in enumerate(pixels[:count]) for tap in pixel.inside]
        panel = Panel(
            self._element,
            4,
            self.depth,
            self.input_stride,
            self.op.padding,
            columns=2 * blocks + 2,
            inside=range(min(read), max(read) + 1) if read else range(0),
            line_step=_BLOCK_BYTES * blocks,
            strips=-(-rows // 2),
            strip_step=self._strip_bytes(blocks),
            column_step=16,
            row_step=4,
            start=_first_input(blocks),
        )
        return panel_routine(panel)

    def transform(self, pixels: Pixels) -> Routine:
        strips, blocks = (-(-count // 2) for count in extent(pixels))
        return _input_transform(blocks, self.depth // 2, strips)

    def calls(self, pixels: Pixels) -> list[Call]:
        rows, count = extent(pixels)
        blocks = -(-count // 2)
        sizes = {"line_step": _BLOCK_BYTES * blocks, "pixel_step": _BLOCK_BYTES}
        shape = self._tuning.shape(Halfwords(), blocks, lines=self.depth // 2, **sizes)
        shape = self._tuning.unrolled(shape, _POSITION_INSTRUCTIONS, hot=4 * count >= self.width)
        strides = self.step.output.strides[1], self.output_stride
        tabled = self.step.table is not None
        tile = _Tile(shape, len(self.matrix), 2, count, strides, self._element, self._code, tabled)
        whole, calls = rows // 2, []
        if whole:
            cached = whole > 1 and shape.weight_bytes <= self._tuning.cached_bytes
            routine = _tile_routine(replace(tile, strips=whole, cached=cached))
            calls.append(Call(routine, self._stream, streamed=not cached))
        if rows % 2:
            places = whole * self._strip_bytes(blocks) // 4, 2 * whole * strides[0]
            calls.append(Call(_tile_routine(replace(tile, rows=1)), self._stream, *places))
        return calls

    def further_arguments(self, unit: Unit) -> list[str]:
        return table_argument(unit, self.step.table)

    def write(self, unit: Unit, rows: int) -> list[str]:
        """Two output rows share two input rows. For one alone, the fourth decides nothing."""
        fours = ((n, n + 1, n + 2, min(n + 5, 3 * rows - 1)) for n in range(0, 3 * rows, 6))
        pointers = ", ".join(f"window[{index}]" for four in fours for index in four)
        table = wrapped(f"const {c_type(self.op.dtype)} *const rows[] = {{{pointers}}};")
        return [*table, *super().write(unit, rows)]


def _pack(op: core.Convolution) -> tuple[Code, Array]:
    """For each pair of channels: the weights by position, then each one's bias and constants."""
    channels = len(op.weights)
    requantizer = prove_channels(op, op.accumulator_range(), np.arange(channels), _GAIN)
    if requantizer is None:
        raise Declined("four times its sums do not fit 32 bits")
    as_packed = np.arange(op.weights.shape[3]).reshape(-1, 4)[:, element_of(op.dtype).order]
    lifted = np.einsum("iy,cyxd->cixd", _DOUBLED_G, op.centred_weights[..., as_packed.ravel()])
    lifted = np.einsum("jx,cixd->cjid", _DOUBLED_G, lifted).reshape(channels, -1)
    constants = np.broadcast_to(requantizer.constants, (channels, requantizer.width))
    ends = np.column_stack([_GAIN * op.folded_bias + requantizer.offsets, constants])
    words = Halfwords().pack(lifted[::2], lifted[1::2])
    stream = np.hstack([words, ends.astype(np.uint32).reshape(len(words), -1)])
    return requantizer.code, stream.reshape(1, -1)


def _first_input(blocks: int) -> int:
    """Packed columns end where their line does. The transform then never overtakes them."""
    return _BLOCK_BYTES * blocks - 16 * (2 * blocks + 2)


@lru_cache(maxsize=64)
def _input_transform(blocks: int, lines: int, strips: int) -> Routine:
    asm = Thumb("void *panel")
    panel, free = Pointer(asm, asm.arguments[0]), asm.registers("value", 13)

    def column(index: int) -> list[Register]:
        """Load a column, and give d0 - d2, d1 + d2, d2 - d1 and d1 - d3."""
        d0, d1, d2, d3, total = (free.pop(0) for _ in range(5))
        for row, value in enumerate((d0, d1, d2, d3)):
            panel.access("ldr", value, _first_input(blocks) + 16 * index + 4 * row)
        asm.ssub16(d0, d0, d2)
        asm.sadd16(total, d1, d2)
        asm.ssub16(d3, d1, d3)
        asm.ssub16(d2, d2, d1)
        free.append(d1)
        return [d0, total, d2, d3]

    def put(mnemonic: str, left: list[Register], right: list[Register], place: int) -> None:
        """The results go through the registers of `spent`."""
        for row, (result, *pair) in enumerate(zip(spent, left, right, strict=True)):
            asm.emit(mnemonic, result, *pair)
            panel.access("str", result, 16 * place + 4 * row)

    line, counters = _BLOCK_BYTES * blocks, [Cell.make(asm, "left") for _ in range(2)]
    with (
        stepping(strips, counters[0], free[0], {panel: (lines + 2) * line}),
        stepping(lines, counters[1], free[0], {panel: line}),
    ):
        first, second = column(0), column(1)
        for block in range(blocks):
            third, spent = column(2 * block + 2), first
            put("ssub16", first, third, 4 * block)
            put("sadd16", second, third, 4 * block + 1)
            put("ssub16", third, second, 4 * block + 2)
            free += first
            fourth, spent = column(2 * block + 3), second
            put("ssub16", second, fourth, 4 * block + 3)
            free += second
            first, second = third, fourth
    about = f"{strips} x {blocks} blocks of 4 x 4 x {2 * lines} values, in place"
    return asm.finish("winograd_inputs", f"Winograd's input transform: {about}.")


@dataclass(frozen=True)
class _Tile:
    shape: Shape
    channels: int
    rows: int
    columns: int
    strides: tuple[int, int]
    """Of the output's rows and pixels."""
    element: Element
    code: Code
    tabled: bool
    strips: int = 1
    """Of `rows` rows each."""
    cached: bool = False
    """Whether the strips share each read of flash."""


@lru_cache(maxsize=128)
def _tile_routine(tile: _Tile) -> Routine:
    shape, parameters = tile.shape, ["const void *panel", "const uint32_t *weights"]
    parameters += [f"{tile.element.c_type} *output", *["const int8_t *table"] * tile.tabled]
    asm = Thumb(*parameters)
    products = Products(asm, shape)
    panel, weights, spare = products.panel, products.weights, products.work[1]
    if not tile.cached:
        asm.streams_constants(weights.register)
    sums = [total for channel in products.sums for total in channel]
    free = products.work + sums
    free += asm.registers("work_", 11 - len(free))
    positions_left, limit = Cell.make(asm, "positions_left"), Cell.make(asm, "limit")
    results, pairs_left, table = (
        Cell.make(asm, name) for name in ("results", "pairs_left", "middle")
    )
    strips_left = Cell.make(asm, "strips_left")
    results.put(asm.arguments[2])
    if tile.tabled:
        table.put(asm.arguments[3])

    first_sum, ends = shape.lines * shape.line_step, 16 * shape.weight_bytes
    strip_bytes = first_sum + 2 * shape.line_step
    end_bytes = 4 + 4 * len(tile.code.names)
    products.start_at(0)
    with stepping(tile.channels // 2, pairs_left, spare, {panel: 0, weights: ends + 2 * end_bytes}):
        steps = {panel: 4, weights: shape.weight_bytes}
        down = {panel: strip_bytes, weights: 0}
        with (
            stepping(16, positions_left, spare, steps, until=panel) as fetch_position,
            stepping(tile.strips, strips_left, spare, down, until=panel) as fetch_strip,
        ):
            if products.rounds:
                products.set_limit(limit)
            products.emit(limit, None)
            (fetch_strip if tile.strips > 1 else fetch_position)()
            for index, total in enumerate(sums):
                panel.access("str", total, first_sum + _BLOCK_BYTES * index)

        output = Pointer(asm, results.fetch(asm.alias("place", free[8])))
        channels_left = Cell(asm, asm.alias("channels_left", free[9]))
        blocks_left = Cell(asm, asm.alias("blocks_left", free[10]))
        panel.seek(first_sum)
        steps = {panel: shape.line_step, weights: end_bytes, output: 1}
        down = {panel: strip_bytes, output: 2 * tile.strides[0]}
        with (
            stepping(2, channels_left, spare, steps),
            stepping(tile.strips, strips_left, spare, down),
        ):
            steps = {panel: _BLOCK_BYTES, output: 2 * tile.strides[1]}
            with stepping(shape.pixels, blocks_left, spare, steps):
                work = [asm.alias(f"m{n}", register) for n, register in enumerate(free[:8])]
                block = _output_transform(tile, work, panel, weights, ends)
                middle = table.fetch(work[1]) if tile.tabled else None
                _store_block(tile, block, output, middle, blocks_left)
        results.put(output.register)

    rows, depth = tile.strips * tile.rows, 2 * shape.lines
    size = f"{rows} x {tile.columns} pixels, {depth} inputs, {tile.channels} channels"
    about = "For two channels at a time, sum each of 16 positions, then transform the sums."
    return asm.finish("winograd_tile", f"Winograd's products: {size}. {about}")


def _output_transform(
    tile: _Tile, work: list[Register], sums: Pointer, weights: Pointer, ends: int
) -> list[list[Register]]:
    """Give one block's results by column, then row. It leaves `work[1]` free."""
    asm = sums.asm

    def column(m: list[Register], bias: Register | None = None) -> list[Register]:
        """Load a column, and give m0 + m1 + m2 and m1 - m2 - m3."""
        asm.load_words(sums.register, m)
        sums.position += 16
        if bias:
            asm.comment("This position is added once to each of the four outputs.")
            weights.access("ldr", bias, ends)
            asm.add(m[1], bias)
        asm.add(m[0], m[1])
        asm.sub(m[3], m[1], m[3])
        asm.add(m[0], m[2])
        asm.sub(m[3], m[2])
        return [m[0], m[3]][: tile.rows]

    def combine(mnemonic: str, totals: list[Register], terms: list[Register]) -> None:
        for total, term in zip(totals, terms, strict=True):
            asm.emit(mnemonic, total, term)

    spare = [work[1], work[2], work[5], work[6]]
    left, right = column(work[:4]), column(work[4:], bias=work[1])
    combine("add", left, right)
    combine("add", left, third := column(spare))
    combine("sub", right, third)
    combine("sub", right, column(spare))
    constants = list(map(asm.alias, tile.code.names, spare))
    for index, register in enumerate(constants, 1):
        weights.access("ldr", register, ends + 4 * index)
    tile.code.emit(asm, left + right, constants)
    return [left, right]


def _store_block(
    tile: _Tile,
    block: list[list[Register]],
    output: Pointer,
    table: Register | None,
    blocks_left: Cell,
) -> None:
    asm = output.asm

    def store(column: int) -> None:
        for row, value in enumerate(block[column]):
            output.access("strb", value, row * tile.strides[0] + column * tile.strides[1])

    for value in block[0] + block[1] if table else ():
        asm.ldrb(value, f"[{table}, {value}]")
    store(0)
    if tile.columns % 2 == 0:
        store(1)
    elif tile.columns > 1:
        asm.comment("The last block has only one column.")
        asm.cmp(blocks_left.register, 1)
        with asm.skipped_if("eq"):
            store(1)
