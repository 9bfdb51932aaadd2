"""The scalar operations in Thumb-2, without the DSP extension."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.scalar.arm import Arm
from nnkiln.backend.kernels.scalar.machine import WORD, Condition, Cursor, Shift, Type

_SATURATIONS = {
    (-128, 127): ("ssat", 8),
    (0, 255): ("usat", 8),
    (-32768, 32767): ("ssat", 16),
    (0, 32767): ("usat", 15),
}


class Armv7m(Arm):
    physical = (*(f"r{number}" for number in range(13)), "lr")
    shifted_operands = True
    elements_in_flight = 3

    def reach(self, dtype: Type, written: bool = False) -> range:
        return range(-255, 4096)

    def indexes(self, loads: int) -> bool:
        return loads < 2

    def look_up_word(self, index: Register, table: Register) -> None:
        self.emit("ldr", index, f"[{table}, {index}, lsl #2]")

    def set(self, register: Register, value: int) -> None:
        if -256 <= value < 0:
            self.emit("mvn", register, ~value)
            return
        self.emit("movs" if 0 <= value < 256 else "movw", register, value & 0xFFFF)
        if value >> 16:
            self.emit("movt", register, value >> 16 & 0xFFFF)

    def offset(self, register: Register, distance: int) -> None:
        for mask in (0xFFF, 0xFF000, 0xFF00000, 0xF0000000):
            if part := abs(distance) & mask:
                self.emit("add" if distance > 0 else "sub", register, register, part)

    def plus(self, result: Register, left: Register, right: Register) -> None:
        self.emit("add", *[result] * (result != left), left, right)

    def minus(self, result: Register, left: Register, right: Register) -> None:
        self.emit("subs", result, left, right)

    def shift(self, kind: Shift, result: Register, source: Register, bits: int | Register) -> None:
        self.emit(f"{kind}s", result, source, bits)

    def multiply(self, result: Register, factor: Register) -> None:
        self.emit("mul", result, result, factor)

    def multiply_add(self, total: Register, value: Register, factor: Register, keep: bool) -> None:
        self.emit("mla", total, value, factor, total)

    def multiply_plus(self, value: Register, factor: Register, addend: Register) -> None:
        self.emit("mla", value, value, factor, addend)

    def add_shifted(
        self, total: Register, source: Register, kind: Shift, bits: int, subtract: bool = False
    ) -> None:
        self.emit("sub" if subtract else "add", total, total, source, f"{kind} #{bits}")

    def low_bits(self, result: Register, source: Register, bits: int, signed: bool) -> None:
        self.emit("sbfx" if signed else "ubfx", result, source, 0, bits)

    def bound(self, value: Register, condition: Condition, limit: Register) -> None:
        beyond = "lt" if condition == "ge" else "gt"
        self.emit("cmp", value, limit)
        self.emit("it", beyond)
        self.emit(f"mov{beyond}", value, limit)

    def clamp(self, value: Register, minimum: int, maximum: int, shift: int = 0) -> None:
        if (minimum, maximum) in _SATURATIONS:
            mnemonic, bits = _SATURATIONS[minimum, maximum]
            self.emit(mnemonic, value, bits, value, *[f"asr #{shift}"] * bool(shift))
        else:
            super().clamp(value, minimum, maximum, shift)

    def multiply_high(self, value: Register, factor: Register) -> None:
        self.emit("smull", self.spare, value, value, factor)

    def multiply_fraction(
        self, value: Register, fraction: Cursor, work: Sequence[Register], rounded: bool
    ) -> None:
        # Read as signed, the fraction is one too small.
        low, high = work
        fraction.load(WORD, high)
        self.emit("smull", low, high, value, high)
        self.plus(value, value, high)
        if rounded:
            self.add_shifted(value, low, "lsr", 31)

    def shift_rounding(self, value: Register, bits: Register) -> None:
        self.emit("asrs", value, value, bits)
        self.emit("adc", value, value, 0)

    def count_down(self, counter: Register, top: str) -> None:
        self.emit("subs", counter, 1)
        self.emit("bne", top)

    def _enter(self) -> None:
        self._name_registers()
        self._push(self._saved())
        self.offset("sp", -self._frame_bytes)

    def _return(self) -> None:
        self.offset("sp", self._frame_bytes)
        self._pop(self._saved())
        self._forget_registers()
