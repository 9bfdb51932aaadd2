"""The scalar operations in ARMv6-M's 16-bit Thumb."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.scalar.arm import Arm
from nnkiln.backend.kernels.scalar.machine import WORD, Cursor, Shift, Type

_LOW = 8
_NAMES = tuple(f"r{number}" for number in range(13))
_HIGH = (12, 8, 9, 10, 11)
"""These can only be moved, compared and added to. The first need not be saved."""

_SIGNED = {"int8": "sxtb", "int16": "sxth"}
_NARROWINGS = {(-128, 127): "sxtb", (0, 255): "uxtb", (-32768, 32767): "sxth"}

# How many instructions lie within reach of a conditional branch, and of a plain one.
_CONDITIONAL_REACH, _BRANCH_REACH = 125, 1020


class Armv6m(Arm):
    physical = _NAMES[:_LOW]
    signed_loads = False

    def __init__(self, *parameters: str) -> None:
        super().__init__(*parameters)
        self._high: list[int] = []
        self._places: dict[str, int] = {}

    def accumulator(self, name: str) -> Register:
        if len(self._high) == len(_HIGH):
            return self.register(name)
        self._high.append(_HIGH[len(self._high)])
        self._numbers[name] = self._high[-1]
        return name

    def _is_high(self, register: Register) -> bool:
        return self._numbers[register] >= _LOW

    def near(self, register: Register, otherwise: Register) -> Register:
        if not self._is_high(register):
            return register
        self.move(otherwise, register)
        return otherwise

    def reach(self, dtype: Type, written: bool = False) -> range:
        if dtype.name in _SIGNED and not written:
            return range(0, 256, dtype.itemsize)
        return range(0, 32 * dtype.itemsize, dtype.itemsize)

    def load(self, dtype: Type, value: Register, base: Register, distance: int) -> None:
        """LDRSB and LDRSH have no form with a constant distance."""
        if dtype.name not in _SIGNED:
            super().load(dtype, value, base, distance)
        elif distance in self.reach(unsigned := np.dtype(f"u{dtype.name}")):
            super().load(unsigned, value, base, distance)
            self.emit(_SIGNED[dtype.name], value, value)
        else:
            self.set(value, distance)
            self.load_indexed(dtype, value, base, value)

    def indexes(self, loads: int) -> bool:
        return True

    def set(self, register: Register, value: int) -> None:
        """A constant is built from bytes, since a literal pool may lie out of reach."""
        if self._is_high(register):
            self.move(register, self.constant(value))
        elif value < 0:
            self.set(register, ~value)
            self.emit("mvns", register, register)
        elif value < 256:
            self.emit("movs", register, value)
        elif value >> (zeros := (value & -value).bit_length() - 1) < 256 or zeros >= 8:
            self.set(register, value >> zeros)
            self.shift("lsl", register, register, zeros)
        else:
            self.set(register, value & ~255)
            self.offset(register, value & 255)

    def offset(self, register: Register, distance: int) -> None:
        mnemonic, rest = "adds" if distance > 0 else "subs", abs(distance)
        if rest > 510:
            self.emit(mnemonic, register, register, self.constant(rest))
            return
        for part in (min(rest, 255), rest - 255):
            if part > 0:
                self.emit(mnemonic, register, part)

    def plus(self, result: Register, left: Register, right: Register) -> None:
        if result == left:
            self.emit("add", result, right)
        else:
            self.emit("adds", result, left, right)

    def minus(self, result: Register, left: Register, right: Register) -> None:
        self.emit("subs", result, left, right)

    def shift(self, kind: Shift, result: Register, source: Register, bits: int | Register) -> None:
        self.emit(f"{kind}s", result, source, bits)

    def multiply(self, result: Register, factor: Register) -> None:
        self.emit("muls", result, factor, result)

    def multiply_add(self, total: Register, value: Register, factor: Register, keep: bool) -> None:
        if keep:
            self.move(self.spare, value)
            value = self.spare
        self.multiply(value, factor)
        self.plus(total, total, value)

    def clamp(self, value: Register, minimum: int, maximum: int, shift: int = 0) -> None:
        """A value within a whole type's range survives narrowing to that type."""
        if (minimum, maximum) not in _NARROWINGS:
            super().clamp(value, minimum, maximum, shift)
            return
        if shift:
            self.shift("asr", value, value, shift)
        self.emit(_NARROWINGS[minimum, maximum], self.spare, value)
        with self.unless(value, "eq", self.spare):
            self.shift("asr", value, value, 31)
            if minimum:
                self.emit("eors", value, self.constant(maximum))
            else:
                self.emit("mvns", value, value)
                self.emit("uxtb", value, value)

    def multiply_fraction(
        self, value: Register, fraction: Cursor, work: Sequence[Register], rounded: bool
    ) -> None:
        """Four products of halfwords. The middle ones' sum just fits in an unsigned word."""
        (middle, part), upper = work, self.spare
        self.emit("uxth", middle, value)
        self.shift("asr", value, value, 16)
        fraction.load(WORD, upper)
        self.emit("uxth", part, upper)
        self.multiply(part, middle)
        self.shift("lsr", part, part, 16)
        self.shift("lsr", upper, upper, 16)
        self.multiply(middle, upper)
        self.plus(middle, middle, part)
        fraction.load(WORD, part)
        self.emit("uxth", part, part)
        self.multiply(part, value)
        self.multiply(value, upper)
        self.add_shifted(value, part, "asr", 16)
        self.emit("uxth", part, part)
        self.plus(middle, middle, part)
        self.shift("lsr", middle, middle, 16)
        self.emit("adcs" if rounded else "add", value, middle)

    def shift_rounding(self, value: Register, bits: Register) -> None:
        zero = self.constant(0)
        self.shift("asr", value, value, bits)
        self.emit("adcs", value, zero)

    def label(self) -> str:
        label = super().label()
        self._places[label] = self._written
        return label

    def count_down(self, counter: Register, top: str) -> None:
        self.emit("subs", counter, 1)
        distance = self._written - self._places[top]
        if distance < _CONDITIONAL_REACH:
            self.emit("bne", top)
            return
        done = self.ahead()
        self.emit("beq", done)
        # The return address is on the stack, so BL serves as a long branch.
        self.emit("b" if distance < _BRANCH_REACH else "bl", top)
        self._written += distance >= _BRANCH_REACH
        self.arrive(done)

    def _physical_names(self) -> dict[Register, str]:
        return {name: _NAMES[number] for name, number in self._numbers.items()}

    def _carriers(self) -> dict[str, str]:
        """Each high register that must be saved, and the low one that takes it to the stack."""
        return {_NAMES[high]: _NAMES[4 + n] for n, high in enumerate(self._high[1:])}

    def _saved(self) -> list[str]:
        return [*_NAMES[4 : max(self._taken, 4 + len(self._carriers()))], "lr"]

    def _saved_bytes(self) -> int:
        return super()._saved_bytes() + 4 * len(self._carriers())

    def _enter(self) -> None:
        # GCC starts assembly for this core in the older syntax.
        self._line(".syntax unified")
        self._name_registers()
        self._push(self._saved())
        if carriers := self._carriers():
            for high, low in carriers.items():
                self.move(low, high)
            self._push(list(carriers.values()))
        if self._frame_bytes:
            self.emit("sub", "sp", self._frame_bytes)

    def _return(self) -> None:
        if self._frame_bytes:
            self.emit("add", "sp", self._frame_bytes)
        if carriers := self._carriers():
            self._pop(list(carriers.values()))
            for high, low in carriers.items():
                self.move(high, low)
        self._pop(self._saved())
        self._forget_registers()
