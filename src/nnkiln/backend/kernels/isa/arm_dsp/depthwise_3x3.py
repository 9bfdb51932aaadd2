"""3x3 depthwise convolution: one channel at a time, its weights held in registers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb, both_halves
from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.arm_dsp.depthwise_constants import constants_of, records
from nnkiln.backend.kernels.isa.arm_dsp.depthwise_orders import inner_loop
from nnkiln.backend.kernels.isa.arm_dsp.depthwise_row import (
    COUNTER,
    MOST_ROUNDS,
    ONE_ROUND,
    REACH,
    WEIGHTS,
    Row,
    Source,
)
from nnkiln.backend.kernels.isa.arm_dsp.elements import element_of
from nnkiln.backend.kernels.isa.arm_dsp.pointers import Pointer
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_MOST_UNROLLED_BYTES = 1280
_CACHE_SHARE = 0.35
"""Of the code cache, for a row's loop. The row's ends and the edge rows take the rest."""

_IN_HALFWORDS = [0, 3, 1, 4, 2, 5, 6, 7, 8]
_IN_BYTES = [0, 1, 3, 4, 2, 6, 5, 7, 8]
"""UXTB16 takes bytes 0 and 2 of a word, then bytes 1 and 3."""


def is_3x3(op: core.Depthwise) -> bool:
    columns = op.window.columns
    return op.weights.shape[1:3] == (3, 3) and columns.dilation == 1 and columns.stride <= 2


class Depthwise3x3(Kernel[core.Depthwise]):
    """The loop over channels. A subclass says how a channel's rows are found."""

    operator = core.Depthwise
    pointers: ClassVar[int]

    def __init__(self, step: core.Step, target: Target, small_code: bool, packed: bool) -> None:
        """With `packed`, weights are stored as bytes; with `small_code` too, without alignment."""
        super().__init__(step, target, small_code)
        columns, self.packed = self.op.window.columns, packed
        if not is_3x3(self.op):
            raise Declined("it is not a 3x3 window with adjacent columns")
        if step.output.shape[2] > MOST_ROUNDS:
            raise Declined("its rows are too long")
        self.element = element_of(self.op.dtype)
        self.check()
        self.constants, timing = constants_of(self.op), target.timing
        dual_issue = bool(timing and timing.pipeline.dual_issue)
        self.loop = inner_loop(
            self.constants.rounds_twice, self.pointers, columns.stride, dual_issue
        )
        cached = timing.flash.code_cache if timing and timing.flash else 0
        room = min(_CACHE_SHARE * cached or _MOST_UNROLLED_BYTES, _MOST_UNROLLED_BYTES)
        self.copies = 1 if small_code else max(round(room / 4 / len(self.loop.reads)), 2)
        self.routine = self.assemble()
        self.stack_bytes = self.routine.stack_bytes

    @classmethod
    def variants(cls, step: core.Step, target: Target) -> Iterator[Callable[[], Depthwise3x3]]:
        for small_code, packed in ((False, False), (False, True), (True, True)):
            yield partial(cls, step, target, small_code, packed)

    def check(self) -> None:
        """Decline, if the rows cannot be found this way."""

    @abstractmethod
    def assemble(self) -> Routine: ...

    @cached_property
    def stream(self) -> Array:
        """For each channel, its weights and then its constants."""
        op, constants = self.op, self.constants
        words = constants.words(self.packed), 4
        if not self.packed:
            weights = op.centred_weights.reshape(-1, 9)[:, _IN_HALFWORDS] * constants.gains[:, None]
            return records(True, (np.pad(weights, ((0, 0), (0, 1))), 2), words)
        unsigned = op.weights.reshape(-1, 9)[:, _IN_BYTES].astype(np.int64) + 128
        last = np.column_stack([unsigned[:, 8], constants.octets])
        fields = (unsigned[:, :8], 1), (last, 1), *[(0 * last, 1)] * (not self.small_code), words
        return records(not self.small_code, *fields)

    def _load(self, asm: Thumb) -> None:
        packed = ["upper1", "lower01", "lower2", "bias", "scale"]
        if not self.small_code:
            asm.load_words("stream", packed if self.packed else [*WEIGHTS, *self.constants.names])
            return
        for name, nbytes in zip(packed, (4, 4, 2, 4, 4), strict=True):
            asm.stream("ldr" if nbytes == 4 else "ldrh", name, "stream", nbytes)

    def _unpack(self, asm: Thumb) -> None:
        octet, centring = asm.alias("octet", "stream"), asm.alias("centring", "end")
        scaled, excess = bool((self.constants.gains != 1).any()), 128 + self.op.weight_zero_point
        asm.ubfx(octet, "lower2", 8, 8)
        asm.set(centring, both_halves(excess if scaled else -excess))
        widen = ("uxtb16",) if scaled else ("uxtab16", centring)
        sources = [("upper1",), ("upper1", "ror #8"), ("lower01",), ("lower01", "ror #8")]
        for weights, source in zip(WEIGHTS, [*sources, ("lower2",)], strict=True):
            asm.emit(widen[0], weights, *widen[1:], *source)
        # An unsigned byte times the gain fits a halfword, so one multiplication serves both.
        for register in (centring, *WEIGHTS) * scaled:
            asm.mul(register, register, octet)
        for weights in WEIGHTS * scaled:
            asm.ssub16(weights, weights, centring)
        if self.constants.rounds_twice:
            self.constants.make_divisor(asm, octet)

    def take_registers(self, asm: Thumb, free: list[Register], kept: list[str]) -> Row:
        """`free` are the arguments that hold no pointer, and `kept` the frame's first words."""
        for name in WEIGHTS:
            asm.register(name)
        high = asm.registers("value", 5)
        names = dict(zip(self.constants.names, high, strict=False))
        names |= {"stream": high[-2], "end": high[-1]}
        for name, register in names.items():
            asm.alias(name, register)
        values = [each for each in high if each not in map(names.get, self.loop.held)]
        values += [asm.alias(f"value{len(high) + n}", each) for n, each in enumerate(free)]
        spilled = [name for name in self.constants.names if name not in self.loop.held]
        frame = {name: 4 * index for index, name in enumerate(kept + spilled)}
        asm.frame(4 * len(frame))
        asm.streams_constants("stream")
        output = Pointer(asm, "output")
        return Row(asm, self.step, self.op, self.loop, self.constants, values, frame, output)

    def each_channel(self, row: Row, kept: list[Register], rows: Callable[[], None]) -> None:
        """`kept` are pointers to the first channel, which the frame starts with."""
        asm, stream, names = row.asm, self.stream, self.constants.names
        asm.offset("end", stream.nbytes, "stream")
        asm.access("str", "end", "sp", row.frame["end"])
        with asm.loop(len(stream)) as next_channel:
            self._load(asm)
            for pointer in kept:
                asm.offset(pointer, self.element.nbytes)
            asm.store_words("sp", [*kept, "stream"], move=False)
            if self.packed:
                self._unpack(asm)
            for name in names:
                if name not in self.loop.held:
                    asm.access("str", name, "sp", row.frame[name])
            rows()
            asm.load_words("sp", [*kept, "stream", "end"], move=False)
            asm.cmp("stream", "end")
            asm.bne(next_channel)

    def summary(self, rows: str) -> str:
        return (
            f"{rows} of a 3x3 depthwise convolution: {self.step.output.shape[2]} pixels, stride "
            f"{self.op.window.columns.stride}, {len(self.op.weights)} channels. Each round of the "
            "inner loop works on several outputs. The high half of lower2 counts it."
        )


class OneRow(Depthwise3x3):
    """Three pointers, to rows that may lie anywhere."""

    name = "arm-dsp depthwise 3x3 row"
    most_rows, pointers = 1, 3

    def assemble(self) -> Routine:
        kind = self.element.c_type
        rows = (f"const {kind} *{name}" for name in ("top", "middle", "bottom"))
        asm = Thumb(*rows, f"{kind} *output", "const void *weights")
        row = self.take_registers(asm, [], ["stream", "end"])
        inputs = [Pointer(asm, name) for name in asm.arguments[:3]]
        starts = {each: row.lead_in(each is row.output) for each in (*inputs, row.output)}

        def one_row() -> None:
            row.write([(pointer, 0) for pointer in inputs], self.copies)
            for pointer, start in starts.items():
                pointer.seek(start + self.element.nbytes)

        for pointer, start in starts.items():
            pointer.seek(start)
        asm.ldr("stream", asm.stack_argument())
        self.each_channel(row, [], one_row)
        return asm.finish("depthwise_row", self.summary("One row"))

    def cost(self, rows: int) -> Cost:
        return self.routine.cost

    def write(self, unit: Unit, rows: int) -> list[str]:
        weights, symbol = unit.constant("weights", self.stream), self.routine.add_to(unit)
        return [f"{symbol}(window[0], window[1], window[2], output, {weights});"]


class Band(Depthwise3x3):
    """One pointer, which leaves registers for the constants. They are loaded once for a band.

    The first and last rows of the image have code of their own if they meet the padding.
    """

    name = "arm-dsp depthwise 3x3"
    pads_rows, pointers = True, 1

    def check(self) -> None:
        image, rows = self.step.inputs[0], self.op.window.rows
        self.pitch = image.strides[1] * self.element.nbytes
        self.above = rows.before
        self.below = max(rows.positions(self.step.rows - 1).stop - image.shape[1], 0)
        self.inner = self.step.rows - self.above - self.below
        if image.buffer.circular or rows.dilation > 1 or self.step.rows == 1:
            raise Declined("its rows are not evenly spaced")
        if max(self.above, self.below) > 1:
            raise Declined("it has more than one row of padding")
        if 2 * self.pitch + 2 * image.strides[2] * self.element.nbytes not in REACH:
            raise Declined("its rows are too far apart")

    def assemble(self, with_rows: bool = True) -> Routine:
        kind = self.element.c_type
        asm = Thumb(
            f"const {kind} *input", f"{kind} *output", "const void *weights", "uint32_t rows"
        )
        kept = ["input", "output", "stream", "end", "rows", "rows_left"]
        row = self.take_registers(asm, asm.arguments[2:], kept)
        for name in kept[:2]:
            asm.offset(name, row.lead_in(name == "output") - self.element.nbytes)
        asm.access("str", "rows", "sp", row.frame["rows"])
        asm.mov("stream", "weights")
        self.each_channel(row, kept[:2], partial(self._rows, row) if with_rows else lambda: None)
        flags = " Bits 0 and 1 of `rows` ask for the image's first and last row, and the rest count"
        return asm.finish("depthwise_band", f"{self.summary('Rows')}{flags} the rows between.")

    def _rows(self, row: Row) -> None:
        asm, pointer = row.asm, Pointer(row.asm, "input")
        # The edges are a small share of a tall image, so they are not worth as much code.
        edge_copies = min(max(3 * self.copies // self.step.rows, 1), self.copies)

        def one_row(real: range, copies: int) -> None:
            sources: list[Source] = [
                (pointer, tap * self.pitch) if tap in real else None for tap in range(3)
            ]
            pointer.position = real.start * self.pitch + row.lead_in(False)
            row.output.position = row.lead_in(True)
            row.write(sources, copies)
            if real.stop == 3:
                pointer.seek(self.op.window.rows.stride * self.pitch + row.lead_in(False))
                below = self.step.output.strides[1] * self.element.nbytes
                row.output.seek(below + row.lead_in(True))

        def edge(bit: int, real: range) -> None:
            asm.access("ldr", "rows", "sp", row.frame["rows"])
            asm.lsls("rows", "rows", 31 - bit)
            with asm.skipped_if("pl"):
                one_row(real, edge_copies)

        if self.above:
            edge(0, range(1, 3))
        if self.inner:
            asm.access("ldr", "rows", "sp", row.frame["rows"])
            asm.lsrs("rows", "rows", 2)
            with asm.skipped_if("eq"):
                self._inner_rows(row, partial(one_row, range(3), self.copies))
        if self.below:
            edge(1, range(2))

    def _inner_rows(self, row: Row, one_row: Callable[[], None]) -> None:
        asm = row.asm
        if row.loops(self.copies) or self.inner > MOST_ROUNDS:
            with asm.loop(self.inner) as next_row:
                asm.access("str", "rows", "sp", row.frame["rows_left"])
                one_row()
                asm.access("ldr", "rows", "sp", row.frame["rows_left"])
                asm.count_down("rows", next_row)
            return
        asm.sub("rows", "rows", 1)
        asm.pkhbt(COUNTER, COUNTER, "rows", "lsl #16")
        with asm.loop(self.inner) as next_row:
            one_row()
            asm.subs(COUNTER, COUNTER, ONE_ROUND)
            asm.bpl(next_row)

    @cached_property
    def _set_up(self) -> Routine:
        """Is never called: it prices the part that a band pays however low it is."""
        return self.assemble(with_rows=False)

    def cost(self, rows: int) -> Cost:
        share = rows / self.step.rows
        return share * self.routine.cost + (1 - share) * self._set_up.cost

    def write(self, unit: Unit, rows: int) -> list[str]:
        axis, pitch = self.op.window.rows, self.step.inputs[0].strides[1]
        edges = [("row == 0", 1)] * self.above
        edges += [(f"row == {self.step.rows - rows}", 2)] * self.below
        first = linear("input", ("row", axis.stride * pitch), -self.above * pitch)
        count = str(4 * rows) + "".join(f" - ({when} ? {4 - bit} : 0)" for when, bit in edges)
        if self.above:
            first = f"row == 0 ? input : {first}"
        weights, symbol = unit.constant("weights", self.stream), self.routine.add_to(unit)
        return [f"const uint32_t rows = {count};", f"{symbol}({first}, output, {weights}, rows);"]
