"""The scalar operations in RV32IM. The assembler compresses what it can."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from nnkiln.backend.kernels.assembly.assembler import Operand, Register
from nnkiln.backend.kernels.scalar.machine import WORD, Condition, Cursor, Machine, Shift, Type

_IMMEDIATES = range(-2048, 2048)
_LOADS = {"int8": "lb", "uint8": "lbu", "int16": "lh", "int32": "lw"}
_STORES = {1: "sb", 2: "sh", 4: "sw"}
_SHIFTS = {"lsl": "sll", "lsr": "srl", "asr": "sra"}
_BRANCH_REACH = 1000
"""Instructions that lie within reach of a conditional branch."""


class Rv32(Machine):
    """Its assemblers cannot name registers, so a comment lists them."""

    physical = tuple(
        f"{kind}{number}"
        for kind, count in (("a", 8), ("t", 7), ("s", 12))
        for number in range(count)
    )
    words_at_once = 2

    def __init__(self, *parameters: str) -> None:
        super().__init__(*parameters)
        self._constants: dict[int, Register] = {0: "zero"}
        self._places: dict[str, int] = {}

    def reach(self, dtype: Type, written: bool = False) -> range:
        return _IMMEDIATES

    def load(self, dtype: Type, value: Register, base: Register, distance: int) -> None:
        self.emit(_LOADS[dtype.name], value, f"{distance}({self._spell(base)})")

    def store(self, dtype: Type, value: Register, base: Register, distance: int) -> None:
        self.emit(_STORES[dtype.itemsize], value, f"{distance}({self._spell(base)})")

    def set(self, register: Register, value: int) -> None:
        upper = value + 2048 >> 12
        if upper:
            self.emit("lui", register, upper & 0xFFFFF)
            self.offset(register, value - (upper << 12))
        else:
            self.emit("li", register, value)

    def constant(self, value: int) -> Register:
        """While registers last, it is set once, on entry."""
        if value not in self._constants and self._taken < len(self.physical):
            self._constants[value] = self.register(f"constant{len(self._constants)}")
        return self._constants.get(value) or super().constant(value)

    def move(self, result: Register, source: Register) -> None:
        self.emit("mv", result, source)

    def offset(self, register: Register, distance: int) -> None:
        if distance not in _IMMEDIATES:
            self.set(self.spare, distance)
            self.plus(register, register, self.spare)
        elif distance:
            self.emit("addi", register, register, distance)

    def plus(self, result: Register, left: Register, right: Register) -> None:
        self.emit("add", result, left, right)

    def minus(self, result: Register, left: Register, right: Register) -> None:
        self.emit("sub", result, left, right)

    def shift(self, kind: Shift, result: Register, source: Register, bits: int | Register) -> None:
        self.emit(_SHIFTS[kind] + "i" * isinstance(bits, int), result, source, bits)

    def low_bits(self, result: Register, source: Register, bits: int, signed: bool) -> None:
        if signed or 2**bits - 1 not in _IMMEDIATES:
            super().low_bits(result, source, bits, signed)
        else:
            self.emit("andi", result, source, 2**bits - 1)

    def multiply(self, result: Register, factor: Register) -> None:
        self.emit("mul", result, result, factor)

    def multiply_add(self, total: Register, value: Register, factor: Register, keep: bool) -> None:
        product = self.spare if keep else value
        self.emit("mul", product, value, factor)
        self.plus(total, total, product)

    def multiply_high(self, value: Register, factor: Register) -> None:
        self.emit("mulh", value, value, factor)

    def multiply_fraction(
        self, value: Register, fraction: Cursor, work: Sequence[Register], rounded: bool
    ) -> None:
        low, factor = work
        fraction.load(WORD, factor)
        if rounded:
            self.emit("mul", low, value, factor)
        self.emit("mulhsu", value, value, factor)
        if rounded:
            self.add_shifted(value, low, "lsr", 31)

    def shift_rounding(self, value: Register, bits: Register) -> None:
        self.emit("addi", self.spare, bits, -1)
        self.shift("asr", value, value, self.spare)
        self.offset(value, 1)
        self.shift("asr", value, value, 1)

    def branch(
        self, left: Register, condition: Condition, right: Register | None, label: str
    ) -> None:
        self.emit(f"b{condition}", left, right or "zero", label)

    def label(self) -> str:
        label = super().label()
        self._places[label] = self._written
        return label

    def count_down(self, counter: Register, top: str) -> None:
        self.offset(counter, -1)
        if self._written - self._places[top] < _BRANCH_REACH:
            self.emit("bnez", counter, top)
            return
        with self.unless(counter, "eq"):
            self.jump(top)

    def jump(self, label: str) -> None:
        self.emit("j", label)

    def _spell(self, operand: Operand) -> str:
        return self.physical[self._numbers[operand]] if operand in self._numbers else str(operand)

    def _saved(self) -> list[str]:
        return [register for register in self.physical[: self._taken] if register[0] == "s"]

    def _saved_bytes(self) -> int:
        """With the padding that keeps `sp` a multiple of 16."""
        nbytes = 4 * len(self._saved())
        return nbytes + -(nbytes + self._frame_bytes) % 16

    def _enter(self) -> None:
        legend = ", ".join(f"{name}={self._spell(name)}" for name in self._numbers)
        for line in textwrap.wrap(legend, 84):
            self.comment(line)
        self.offset("sp", -self._frame_bytes - self._saved_bytes())
        for index, register in enumerate(self._saved()):
            self.store(WORD, register, "sp", self._frame_bytes + 4 * index)
        for value, register in self._constants.items():
            if value:
                self.set(register, value)

    def _return(self) -> None:
        for index, register in enumerate(self._saved()):
            self.load(WORD, register, "sp", self._frame_bytes + 4 * index)
        self.offset("sp", self._frame_bytes + self._saved_bytes())
        self.emit("ret")
