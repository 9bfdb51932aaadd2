"""The assembler for Thumb-2."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nnkiln.backend.kernels.assembly.assembler import Assembler, Operand, Register

_MOST_POST_INDEX = 255
_OFFSETS = range(-255, 4096)


class Thumb(Assembler):
    """Registers are handed out in ascending order, which is the order of a register list."""

    physical = (*(f"r{number}" for number in range(13)), "lr")
    argument_registers = 4

    def leave(self, condition: str) -> None:
        """Return, if the condition holds."""
        self.emit(f"b{condition}", "99f")

    def stack_argument(self) -> str:
        """The address of the fifth parameter. All registers must have been handed out."""
        return f"[sp, #{self._frame_bytes + self._saved_bytes()}]"

    # Constants and addresses, which Thumb-2 encodes in only some sizes.

    def set(self, register: Register, value: int) -> None:
        word = value & 0xFFFFFFFF
        for mnemonic, bits in (("mov", word), ("mvn", word ^ 0xFFFFFFFF)):
            low = bits & 0xFF
            if bits in (low, low * 0x00010001, low * 0x01010101):
                self.emit(mnemonic, register, bits if bits == low else f"#{bits:#010x}")
                return
        self.emit("movw", register, word & 0xFFFF)
        if word >> 16:
            self.emit("movt", register, word >> 16)

    def offset(self, register: Register, distance: int, source: Register | None = None) -> None:
        """Add any constant, leaving the flags alone."""
        mnemonic, rest = "add" if distance >= 0 else "sub", abs(distance)
        parts = [part for mask in (0xFFF, 0xFF000, 0xFF00000, 0xF0000000) if (part := rest & mask)]
        for part in parts or [0] * (source is not None):
            self.emit(mnemonic, register, source or register, part)
            source = None

    def access(self, mnemonic: str, register: Register, base: Register, distance: int = 0) -> None:
        """Load or store at any distance from `base`, which ends as it began."""
        if distance in _OFFSETS:
            self.emit(mnemonic, register, f"[{base}, #{distance}]" if distance else f"[{base}]")
        elif mnemonic.startswith("ld"):
            self.offset(register, distance, base)
            self.emit(mnemonic, register, f"[{register}]")
        else:
            self.offset(base, distance)
            self.emit(mnemonic, register, f"[{base}]")
            self.offset(base, -distance)

    def stream(self, mnemonic: str, register: Register, base: Register, step: int) -> None:
        """Load or store at `base`, and move it on."""
        if abs(step) <= _MOST_POST_INDEX:
            self.emit(mnemonic, register, f"[{base}]", step)
        else:
            self.emit(mnemonic, register, f"[{base}]")
            self.offset(base, step)

    def load_words(self, base: Register, registers: Sequence[Register], move: bool = True) -> None:
        """Load aligned words. With `move`, `base` ends after them."""
        self._words("ld", base, registers, move)

    def store_words(self, base: Register, registers: Sequence[Register], move: bool = True) -> None:
        self._words("st", base, registers, move)

    def _words(self, verb: str, base: Register, registers: Sequence[Register], move: bool) -> None:
        if list(registers) != sorted(registers, key=self._numbers.__getitem__):
            raise AssertionError(f"{registers} do not ascend")
        if len(registers) > 1:
            self.emit(f"{verb}m", base + "!" * move, f"{{{', '.join(registers)}}}")
        else:
            self.emit(f"{verb}r", registers[0], f"[{base}]", *[4] * move)

    # Loops.

    def count_down(self, counter: Register, top: str) -> None:
        self.emit("subs", counter, 1)
        self.emit("bne", top)

    @contextmanager
    def skipped_if(self, condition: str) -> Iterator[None]:
        """Branch over these instructions. They count as run, which they mostly are."""
        self._labels += 1
        after = self._labels
        self.emit(f"b{condition}", f"{after}f")
        yield
        self._line(f"{after}:")

    # Entry and exit.

    def _spell(self, operand: Operand) -> str:
        return f"#{operand}" if isinstance(operand, int) else operand

    def _saved(self) -> list[str]:
        used = self.physical[self.argument_registers : self._taken]
        return [*(register for register in used if register not in ("r12", "lr")), "lr"]

    def _saved_bytes(self) -> int:
        return 4 * len(self._saved())

    def _enter(self) -> None:
        self._directives([f"{name} .req {self.physical[n]}" for name, n in self._numbers.items()])
        self.emit("push", f"{{{', '.join(self._saved())}}}")
        self.offset("sp", -self._frame_bytes)

    def _return(self) -> None:
        self.offset("sp", self._frame_bytes)
        self.emit("pop", f"{{{', '.join([*self._saved()[:-1], 'pc'])}}}")
        self._directives([f".unreq {name}" for name in self._numbers])

    def _directives(self, directives: Sequence[str]) -> None:
        for start in range(0, len(directives), 4):
            self._line("; ".join(directives[start : start + 4]))


def both_halves(value: int) -> int:
    """A word that holds a signed value in each halfword."""
    return (value & 0xFFFF) * 0x00010001
