"""Pools over a sliding window."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, Helium, lane_type
from nnkiln.backend.kernels.isa.helium.requantizer import clamp
from nnkiln.backend.kernels.isa.helium.windows import Lanes, Tap
from nnkiln.backend.kernels.nests.loops import write_reciprocal
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core


def greater(dtype: np.dtype[np.generic]) -> str:
    """The mnemonic that keeps the greater lanes. It passes over NaN, as the reference does."""
    return f"vmax{'nm' * (dtype.kind == 'f')}.{lane_type(dtype)}"


class MaxPool(Lanes[core.MaxPool]):
    name = "helium max pool"
    operator = core.MaxPool

    def prepare(self) -> int:
        return VECTOR_BYTES // self.dtype.itemsize

    def enter(self, asm: Helium, spare: Register) -> None:
        self._maxima, self._value, self._least = map(asm.vector, ("maxima", "value", "least"))
        asm.fill(self._least, self.op.minimum, self.dtype, spare)

    def begin(self, asm: Helium, spare: Register) -> None:
        asm.vmov(self._maxima, self._least)

    def take(self, asm: Helium, taps: Sequence[Tap]) -> None:
        for tap in taps:
            tap(self._value)
            asm.emit(greater(self.dtype), self._maxima, self._maxima, self._value)

    def end(self, asm: Helium, spare: Register) -> Register:
        lowest = -np.inf if self.dtype.kind == "f" else np.iinfo(self.dtype).min
        clamp(asm, [self._maxima], (lowest, self.op.maximum), self.dtype, self._value, spare)
        return self._maxima


class AveragePool(Lanes[core.AveragePool]):
    name = "helium average pool"
    operator = core.AveragePool
    parameter = ("int32_t reciprocal",)

    def prepare(self) -> int:
        if self.dtype.kind == "f":
            raise Declined("it is float32")
        most = {"int8": 256, "uint8": 128, "int16": 127}[self.dtype.name]
        if self.op.window.rows.taps * self.op.window.columns.taps > most:
            raise Declined(f"its window has more than {most} taps")
        return VECTOR_BYTES // (2 * self.dtype.itemsize)

    def enter(self, asm: Helium, spare: Register) -> None:
        self._sums, self._value = asm.vector("sums"), asm.vector("value")

    def begin(self, asm: Helium, spare: Register) -> None:
        asm.fill(self._sums, 0, self.dtype, spare)

    def take(self, asm: Helium, taps: Sequence[Tap]) -> None:
        for tap in taps:
            tap(self._value)
            asm.emit(f"vadd.i{8 * self.lane_bytes}", self._sums, self._sums, self._value)

    def end(self, asm: Helium, spare: Register) -> Register:
        sums, odd, reciprocal = self._sums, self._value, asm.arguments[3]
        if self.dtype.itemsize > 1:
            asm.emit("vshl.i32", sums, sums, 1)
        else:
            asm.emit("vshllt.s16", odd, sums, 1)
            asm.emit("vqrdmulh.s32", odd, odd, reciprocal)
            asm.emit("vshllb.s16", sums, sums, 1)
        asm.emit("vqrdmulh.s32", sums, sums, reciprocal)
        if self.dtype.itemsize == 1:
            asm.emit("vmovnt.i32", sums, odd)
        clamp(asm, [sums], (self.op.minimum, self.op.maximum), self.dtype, odd, spare)
        return sums

    def argument(self, unit: Unit, inside: range) -> list[str]:
        return [write_reciprocal(self.divisor(unit, inside))]
