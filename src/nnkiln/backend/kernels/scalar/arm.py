"""What the two Thumb machines spell alike."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.backend.kernels.assembly.assembler import Operand, Register
from nnkiln.backend.kernels.scalar.machine import Condition, Cursor, Machine, Type

LOADS = {"int8": "ldrsb", "uint8": "ldrb", "int16": "ldrsh", "uint16": "ldrh", "int32": "ldr"}
_STORES = {1: "strb", 2: "strh", 4: "str"}


def address(base: Register, distance: int) -> str:
    return f"[{base}, #{distance}]" if distance else f"[{base}]"


class Arm(Machine):
    def load(self, dtype: Type, value: Register, base: Register, distance: int) -> None:
        self.emit(LOADS[dtype.name], value, address(base, distance))

    def store(self, dtype: Type, value: Register, base: Register, distance: int) -> None:
        self.emit(_STORES[dtype.itemsize], value, address(base, distance))

    def load_indexed(self, dtype: Type, value: Register, base: Register, index: Register) -> None:
        self.emit(LOADS[dtype.name], value, f"[{base}, {index}]")

    def load_words(self, cursor: Cursor, values: Sequence[Register]) -> None:
        if len(values) == 1:
            super().load_words(cursor, values)
        else:
            self._several("ldm", cursor, values)

    def store_words(self, cursor: Cursor, values: Sequence[Register]) -> None:
        if len(values) == 1:
            super().store_words(cursor, values)
        else:
            self._several("stm", cursor, values)

    def _several(self, mnemonic: str, cursor: Cursor, values: Sequence[Register]) -> None:
        if list(values) != sorted(values, key=self._numbers.__getitem__):
            raise AssertionError(f"{values} do not ascend")
        cursor.settle()
        self.emit(mnemonic, f"{cursor.register}!", _listed(values))

    def move(self, result: Register, source: Register) -> None:
        self.emit("mov", result, source)

    def branch(
        self, left: Register, condition: Condition, right: Register | None, label: str
    ) -> None:
        self.emit("cmp", left, right or 0)
        self.emit(f"b{condition}", label)

    def jump(self, label: str) -> None:
        self.emit("b", label)

    def _spell(self, operand: Operand) -> str:
        return f"#{operand}" if isinstance(operand, int) else operand

    def _saved(self) -> list[str]:
        """What is pushed first."""
        return [*(r for r in self.physical[4 : self._taken] if r not in ("r12", "lr")), "lr"]

    def _saved_bytes(self) -> int:
        return 4 * len(self._saved())

    def _push(self, registers: Sequence[str]) -> None:
        self.emit("push", _listed(registers))

    def _pop(self, registers: Sequence[str]) -> None:
        self.emit("pop", _listed(["pc" if name == "lr" else name for name in registers]))

    def _name_registers(self) -> None:
        self._directives([f"{name} .req {each}" for name, each in self._physical_names().items()])

    def _forget_registers(self) -> None:
        self._directives([f".unreq {name}" for name in self._numbers])

    def _directives(self, directives: Sequence[str]) -> None:
        for start in range(0, len(directives), 4):
            self._line("; ".join(directives[start : start + 4]))


def _listed(registers: Sequence[str]) -> str:
    return f"{{{', '.join(registers)}}}"
