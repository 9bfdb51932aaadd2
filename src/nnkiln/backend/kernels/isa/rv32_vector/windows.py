"""Depthwise convolutions and pools."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.rv32_vector.assembler import WORDS_IN_A_REGISTER, Rvv
from nnkiln.backend.kernels.isa.rv32_vector.epilogue import Constants
from nnkiln.backend.kernels.nests.loops import MOST_AVERAGED, TileRun, write_reciprocal
from nnkiln.backend.kernels.nests.sliding import Sliding, WindowOp
from nnkiln.backend.kernels.scalar.machine import WORD
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target


class _Window(Sliding[WindowOp]):
    """A routine computes a pixel, a strip of channels at a time."""

    bits = 16
    """Of the lanes in which it takes the taps."""

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.name = f"rv32-vector {self.op.name.replace('_', ' ')}"
        if step.output.dtype != np.int8:
            raise Declined(f"it is {step.output.dtype}")
        self.channels, self.bounds = step.output.shape[3], self.prepare()
        self.assemble(self.divide_row([1] * step.output.shape[2]), self._routine)

    @abstractmethod
    def prepare(self) -> tuple[int, int]:
        """Give the bounds of the results, or decline."""

    @abstractmethod
    def begin(self, asm: Rvv, sums: Register) -> None: ...

    @abstractmethod
    def take(self, asm: Rvv, sums: Register, source: Register | None) -> None:
        """Take in one tap. It has no source if it is padding."""

    def end(self, asm: Rvv, sums: Register) -> None:
        asm.store_bytes({sums: 0}, asm.arguments[2], self.bounds)

    def _routine(self, run: TileRun) -> Routine:
        (inside,), rows, columns = run.inside, self.op.window.rows, self.op.window.columns
        parameters = ("const int8_t *const *window", "int32_t offset", "int8_t *output")
        group = 8 if self.channels > 4 * WORDS_IN_A_REGISTER else 4
        asm = Rvv(*parameters, *self.parameter, group=group)
        window, offset, _ = asm.arguments[:3]
        sums, source, row = asm.vector("sums"), asm.register("source"), asm.register("row")
        with asm.strips(self.channels, self.bits):
            self.begin(asm, sums)
            asm.move(row, window)
            with asm.cell("rows_left").rounds(rows.taps):
                asm.load(WORD, source, row, 0)
                asm.offset(row, 4)
                asm.plus(source, source, offset)
                asm.point(source, source)
                for column in range(columns.taps):
                    if column in inside[1:]:
                        asm.offset(source, columns.dilation * self.step.inputs[0].strides[2])
                    self.take(asm, sums, source if column in inside else None)
            self.end(asm, sums)
        return asm.finish(f"{self.op.name}_pixel", self.summary(1, inside))


class Depthwise(_Window[core.Depthwise]):
    operator = core.Depthwise
    parameter = ("const uint32_t *constants",)

    def prepare(self) -> tuple[int, int]:
        self._constants = Constants(self.op, self.op.weights.reshape(len(self.op.weights), -1))
        return self.op.requantization.minimum, self.op.requantization.maximum

    def argument(self, unit: Unit, inside: range) -> list[str]:
        return [unit.constant("weights", self._constants.stream)]

    def begin(self, asm: Rvv, sums: Register) -> None:
        self._values, self._weights = asm.vector("values"), asm.register("weights")
        asm.strip("vle32.v", sums, asm.arguments[3])
        asm.point(self._weights, asm.arguments[3], self._constants.places["weights"])

    def take(self, asm: Rvv, sums: Register, source: Register | None) -> None:
        asm.load_widened(asm.wide, self._weights)
        asm.offset(self._weights, self.channels)
        if source:
            asm.load_widened(self._values, source)
            asm.emit("vwmacc.vv", sums, self._values, asm.wide)
        else:
            asm.emit("vwmacc.vx", sums, asm.constant(self.op.padding), asm.wide)

    def end(self, asm: Rvv, sums: Register) -> None:
        self._constants.store(asm, asm.arguments[3], {sums: 0}, asm.arguments[2])


class MaxPool(_Window[core.MaxPool]):
    operator = core.MaxPool
    bits = 8

    def prepare(self) -> tuple[int, int]:
        return -128, self.op.maximum

    def begin(self, asm: Rvv, sums: Register) -> None:
        asm.emit("vmv.v.x", sums, asm.constant(self.op.minimum))

    def take(self, asm: Rvv, sums: Register, source: Register | None) -> None:
        if source:
            asm.emit("vle8.v", asm.narrow, asm.at(source))
            asm.emit("vmax.vv", sums, sums, asm.narrow)


class AveragePool(_Window[core.AveragePool]):
    operator = core.AveragePool
    parameter = ("int32_t reciprocal",)
    bits = 32

    def prepare(self) -> tuple[int, int]:
        if self.op.window.rows.taps * self.op.window.columns.taps > MOST_AVERAGED:
            raise Declined(f"its window has more than {MOST_AVERAGED} taps")
        return self.op.minimum, self.op.maximum

    def argument(self, unit: Unit, inside: range) -> list[str]:
        return [write_reciprocal(self.divisor(unit, inside))]

    def begin(self, asm: Rvv, sums: Register) -> None:
        asm.emit("vmv.v.i", sums, 0)

    def take(self, asm: Rvv, sums: Register, source: Register | None) -> None:
        if source:
            asm.load_widened(asm.wide, source)
            asm.emit("vadd.vv", sums, sums, asm.wide)

    def end(self, asm: Rvv, sums: Register) -> None:
        asm.emit("vadd.vv", sums, sums, sums)
        asm.round_down(False)
        asm.emit("vsmul.vx", sums, sums, asm.arguments[3])
        super().end(asm, sums)


KERNELS = (Depthwise, MaxPool, AveragePool)
