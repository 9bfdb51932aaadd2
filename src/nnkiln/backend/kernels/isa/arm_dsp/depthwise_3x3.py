"""3x3 depthwise convolution: one channel at a time along a row, its weights held in registers."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb, both_halves
from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.arm_dsp.elements import element_of
from nnkiln.backend.kernels.isa.arm_dsp.requantizer import Requantizer, prove_requantizer
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_BIAS, _NEXT_CHANNEL = 8, 12
"""The stack frame, after the requantizer's two constants."""

_LAST_CHANNEL_BIT, _ROUND_BIT = 16, 17
"""All 14 registers are taken, so both loops are counted in the idle half of the ninth weight."""

_MOST_POST_INDEX = 255


class Depthwise3x3(Kernel[core.Depthwise]):
    name = "arm-dsp depthwise 3x3"
    operator = core.Depthwise
    most_rows = 1

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        op, columns = self.op, self.op.window.columns
        if op.weights.shape[1:3] != (3, 3) or columns.dilation > 1 or columns.stride > 3:
            raise Declined("it is not a 3x3 window with adjacent columns")
        if step.output.shape[2] > 2 ** (31 - _ROUND_BIT):
            raise Declined("its rows are too long")
        requantizer = prove_requantizer(op.requantization, *op.accumulator_range())
        if requantizer is None or requantizer.width > 2:
            raise Declined("a channel's scale is a half or more")
        row = _Row(step, op, requantizer)
        self._routine = row.routine()
        self._stream = _pack(op, requantizer, row.rounds)
        self.stack_bytes = self._routine.stack_bytes

    def cost(self, rows: int) -> Cost:
        return self._routine.cost

    def write(self, unit: Unit, rows: int) -> list[str]:
        weights = unit.constant("weights", self._stream)
        return [
            f"{self._routine.add_to(unit)}(window[0], window[1], window[2], output, {weights});"
        ]


def _pack(op: core.Depthwise, requantizer: Requantizer, rounds: int) -> Array:
    """For each channel: the upper two rows by column, the bottom row, the constants, the bias."""
    weights = op.centred_weights[..., 0].astype(np.int64)
    control = np.full(len(weights), max(rounds - 1, 0) << _ROUND_BIT - 16)
    control[-1] |= 1 << _LAST_CHANNEL_BIT - 16
    upper = weights[:, :2].transpose(0, 2, 1).reshape(-1, 6)
    words = np.column_stack([upper, weights[:, 2], control]).astype("<i2", order="C").view("<i4")
    bias = op.folded_bias + requantizer.offsets
    return np.column_stack([words, requantizer.constants, bias]).astype(np.uint32)


class _Pointer:
    """A register that walks along a row, and how far it has gone."""

    def __init__(self, asm: Thumb, register: Register, stride: int) -> None:
        self.asm, self.register, self.stride = asm, register, stride
        self.position = 0

    def seek(self, position: int) -> None:
        self.asm.offset(self.register, position - self.position)
        self.position = position

    def access(self, mnemonic: str, register: Register, column: int) -> None:
        distance = column * self.stride - self.position
        if self.stride <= _MOST_POST_INDEX:
            self.seek(column * self.stride)
            self.asm.stream(mnemonic, register, self.register, self.stride)
            self.position += self.stride
        elif distance < 4096:
            self.asm.access(mnemonic, register, self.register, distance)
        else:
            self.seek(column * self.stride)
            self.asm.access(mnemonic, register, self.register)


class _Row:
    """Each input column is loaded once, and added to the up to three outputs that it is part of."""

    def __init__(self, step: core.Step, op: core.Depthwise, requantizer: Requantizer) -> None:
        self.op, self.requantizer = op, requantizer
        self.columns = op.window.columns
        self.width, self.outputs = step.inputs[0].shape[2], step.output.shape[2]
        self.element = element_of(op.dtype)
        kind, nbytes = self.element.c_type, self.element.nbytes
        rows = (f"const {kind} *{row}" for row in ("top", "middle", "bottom"))
        asm = self.asm = Thumb(*rows, f"{kind} *output", "const uint32_t *weights")
        pixel_bytes = step.inputs[0].strides[2] * nbytes
        self.rows = [_Pointer(asm, row, pixel_bytes) for row in asm.arguments[:3]]
        self.output = _Pointer(asm, asm.arguments[3], step.output.strides[2] * nbytes)
        self.upper = asm.registers("upper", 3)
        self.lower, self.control = asm.register("lower01"), asm.register("lower2")
        self.sums = asm.registers("sum", 3)
        self.pair, self.single = asm.register("pair"), asm.register("single")

        # With a stride, only two outputs are open at once and the third register keeps the bias.
        self.open = 3 if self.columns.stride == 1 else 2
        self.first_steady = max(0, 2 - self.columns.before)
        steady = min(self.width, self.outputs * self.columns.stride - self.columns.before)
        self.period = self.open * self.columns.stride
        if steady - self.first_steady >= 6 * self.period:
            self.period *= 2
        rounds = (steady - self.first_steady) // self.period
        self.rounds = rounds if rounds > 1 else 0

    def routine(self) -> Routine:
        asm, columns = self.asm, self.columns
        asm.frame(_NEXT_CHANNEL + 4)
        asm.ldr(self.pair, asm.stack_argument())
        asm.access("str", self.pair, "sp", _NEXT_CHANNEL)
        with asm.loop(len(self.op.weights)) as next_channel:
            asm.access("ldr", self.pair, "sp", _NEXT_CHANNEL)
            asm.load_words(self.pair, [*self.upper, self.lower, self.control, *self.sums])
            asm.store_words("sp", [*self.sums, self.pair], move=False)
            end = columns.positions(self.outputs - 1).stop
            for column in range(-columns.before, self.first_steady if self.rounds else end):
                self._column(column)
            if self.rounds:
                self._steady_loop()
                for column in range(self.first_steady + self.rounds * self.period, end):
                    self._column(column)
            for pointer in (*self.rows, self.output):
                pointer.seek(self.element.nbytes)
            asm.tst(self.control, 1 << _LAST_CHANNEL_BIT)
            asm.beq(next_channel)
        return asm.finish(
            "depthwise_row",
            f"One row of a 3x3 depthwise convolution: {self.outputs} pixels, "
            f"stride {columns.stride}, {len(self.op.weights)} channels. "
            "The high half of lower2 counts both loops.",
        )

    def _steady_loop(self) -> None:
        asm, pointers = self.asm, (*self.rows, self.output)
        starts = [pointer.position for pointer in pointers]
        moves = [self.period * row.stride for row in self.rows]
        moves.append(self.period // self.columns.stride * self.output.stride)
        with asm.loop(self.rounds) as more:
            for column in range(self.first_steady, self.first_steady + self.period):
                self._column(column)
            for pointer, start, move in zip(pointers, starts, moves, strict=True):
                pointer.seek(start + move)
                pointer.position = start + self.rounds * move
            asm.subs(self.control, self.control, 1 << _ROUND_BIT)
            asm.bpl(more)

    def _column(self, column: int) -> None:
        asm, pair, single = self.asm, self.pair, self.single
        if 0 <= column < self.width:
            self.rows[0].access(self.element.load, pair, column)
            self.rows[1].access(self.element.load, single, column)
            asm.pkhbt(pair, pair, single, "lsl #16")
            self.rows[2].access(self.element.load, single, column)
        else:
            asm.set(pair, both_halves(self.op.padding))
            single = pair

        finished = None
        lower = (("smlabb", self.lower), ("smlabt", self.lower), ("smlabb", self.control))
        for tap, (mnemonic, weights) in enumerate(lower):
            x, between = divmod(column + self.columns.before - tap, self.columns.stride)
            if between or not 0 <= x < self.outputs:
                continue
            total = addend = self.sums[(x + 2) % self.open]
            if tap == 0 and (x == 0 or self.open == 2):
                addend = self.sums[2]
            elif tap == 0:
                asm.access("ldr", total, "sp", _BIAS)
            asm.smlad(total, pair, self.upper[tap], addend)
            asm.emit(mnemonic, total, single, weights, total)
            if tap == 2:
                finished = x, total
        if finished:
            x, total = finished
            constants = list(map(asm.alias, self.requantizer.names, (self.pair, self.single)))
            asm.ldrd(*constants, "[sp]")
            self.requantizer.emit(asm, [total], constants)
            self.output.access(self.element.store, total, x)
