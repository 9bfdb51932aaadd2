"""The operations that scalar kernels are written in. Each core spells them its own way."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Assembler, Register
from nnkiln.backend.kernels.assembly.records import Block

Type = np.dtype[Any]
Shift = Literal["lsl", "lsr", "asr"]
Condition = Literal["eq", "ge", "le"]

WORD: Type = np.dtype(np.int32)
INT8: Type = np.dtype(np.int8)
UINT8: Type = np.dtype(np.uint8)


class Machine(Assembler):
    """An operation may overwrite the flags and, where it says so, `spare`."""

    argument_registers = 4
    signed_loads: ClassVar[bool] = True
    """Whether a signed byte is as cheap to load as an unsigned one."""
    shifted_operands: ClassVar[bool] = False
    """Whether `add_shifted` is one instruction."""
    words_at_once: ClassVar[int] = 4
    """What `load_words` should be given, at most."""
    elements_in_flight: ClassVar[int] = 1
    """How many an elementwise run should have in registers, so that loads come early."""

    def __init__(self, *parameters: str) -> None:
        super().__init__(*parameters)
        self.spare = self.register("spare")

    # Storage.

    def accumulator(self, name: str) -> Register:
        """A register that is only added to, compared and moved. Use `near` for anything else."""
        return self.register(name)

    def near(self, register: Register, otherwise: Register) -> Register:
        """Bring an accumulator where any operation can use it."""
        return register

    def cell(self, name: str) -> Cell:
        """Make these last, since they take whatever registers are left."""
        if self.registers_left:
            return Cell(self, self.register(name))
        return Cell(self, None, self.reserve(1))

    # Memory.

    @abstractmethod
    def reach(self, dtype: Type, written: bool = False) -> range:
        """The distances from a base that `load` or `store` takes."""

    @abstractmethod
    def load(self, dtype: Type, value: Register, base: Register, distance: int) -> None: ...

    @abstractmethod
    def store(self, dtype: Type, value: Register, base: Register, distance: int) -> None: ...

    def indexes(self, loads: int) -> bool:
        """Whether so many loads had best add an index to their base themselves."""
        return False

    def load_indexed(self, dtype: Type, value: Register, base: Register, index: Register) -> None:
        self.plus(value, base, index)
        self.load(dtype, value, value, 0)

    def look_up_word(self, index: Register, table: Register) -> None:
        self.shift("lsl", index, index, 2)
        self.load_indexed(WORD, index, table, index)

    def load_words(self, cursor: Cursor, values: Sequence[Register]) -> None:
        """Load registers that were handed out in this order, and move past their words."""
        for value in values:
            cursor.load(WORD, value)
            cursor.advance(4)

    def store_words(self, cursor: Cursor, values: Sequence[Register]) -> None:
        for value in values:
            cursor.store(WORD, value)
            cursor.advance(4)

    # Arithmetic, which wraps at 32 bits.

    @abstractmethod
    def move(self, result: Register, source: Register) -> None: ...

    @abstractmethod
    def offset(self, register: Register, distance: int) -> None:
        """Add any constant. One beyond a byte may overwrite `spare`."""

    @abstractmethod
    def plus(self, result: Register, left: Register, right: Register) -> None: ...

    @abstractmethod
    def minus(self, result: Register, left: Register, right: Register) -> None: ...

    @abstractmethod
    def shift(self, kind: Shift, result: Register, source: Register, bits: int | Register) -> None:
        """With `bits` in a register, `result` must be `source`."""

    @abstractmethod
    def multiply(self, result: Register, factor: Register) -> None: ...

    @abstractmethod
    def multiply_add(self, total: Register, value: Register, factor: Register, keep: bool) -> None:
        """It may overwrite `value` or, with `keep`, `spare`."""

    def multiply_plus(self, value: Register, factor: Register, addend: Register) -> None:
        self.multiply(value, factor)
        self.plus(value, value, addend)

    def add_shifted(
        self, total: Register, source: Register, kind: Shift, bits: int, subtract: bool = False
    ) -> None:
        """It may overwrite `spare`."""
        self.shift(kind, self.spare, source, bits)
        (self.minus if subtract else self.plus)(total, total, self.spare)

    def low_bits(self, result: Register, source: Register, bits: int, signed: bool) -> None:
        self.shift("lsl", result, source, 32 - bits)
        self.shift("asr" if signed else "lsr", result, result, 32 - bits)

    def bound(self, value: Register, condition: Condition, limit: Register) -> None:
        """Replace a value by the limit, unless it is "ge" or "le" that."""
        with self.unless(value, condition, limit):
            self.move(value, limit)

    def constant(self, value: int) -> Register:
        """A register that holds a value for the next operation. It may be `spare`."""
        self.set(self.spare, value)
        return self.spare

    def clamp(self, value: Register, minimum: int, maximum: int, shift: int = 0) -> None:
        """Shift right, then clamp. It may overwrite `spare`."""
        if shift:
            self.shift("asr", value, value, shift)
        self.bound(value, "ge", self.constant(minimum))
        self.bound(value, "le", self.constant(maximum))

    def multiply_high(self, value: Register, factor: Register) -> None:
        """Keep the high word of a signed product, if the core can. It may overwrite `spare`."""
        raise AssertionError("this core gives only the low word of a product")

    @abstractmethod
    def multiply_fraction(
        self, value: Register, fraction: Cursor, work: Sequence[Register], rounded: bool
    ) -> None:
        """Multiply by a fraction of 2**32 that is a half or more, rounding halves up or all down.

        This overwrites `spare` and two `work` registers.
        """

    @abstractmethod
    def shift_rounding(self, value: Register, bits: Register) -> None:
        """Shift right by 1 to 32 bits, rounding halves up. It overwrites `spare`."""

    # Branches.

    @abstractmethod
    def branch(
        self, left: Register, condition: Condition, right: Register | None, label: str
    ) -> None:
        """Branch a short way. With no `right`, compare with zero."""

    @abstractmethod
    def jump(self, label: str) -> None: ...

    def ahead(self) -> str:
        """The operand that branches to a place that `arrive` will mark."""
        self._labels += 1
        return f"{self._labels}f"

    def arrive(self, label: str) -> None:
        self._line(f"{label[:-1]}:")

    @contextmanager
    def sometimes(self, share: float) -> Iterator[None]:
        """Count these instructions as run only so often."""
        with self._nested(Block(share)):
            yield

    @contextmanager
    def unless(
        self, left: Register, condition: Condition, right: Register | None = None
    ) -> Iterator[None]:
        label = self.ahead()
        self.branch(left, condition, right, label)
        with self.sometimes(0.5):
            yield
        self.arrive(label)

    def walk(
        self,
        count: int,
        unroll: int,
        counter: Cell,
        cursors: Sequence[Cursor],
        body: Callable[[int], None],
    ) -> None:
        """`body(n)` takes `n` items and advances the cursors. A loop takes `unroll` a round."""
        if count >= 2 * unroll:
            rounds, count = divmod(count, unroll)
            with counter.rounds(rounds, cursors):
                body(unroll)
        if count:
            body(count)


@dataclass(frozen=True)
class Cell:
    """A variable in a register or, where those have run out, in the stack frame."""

    asm: Machine
    register: Register | None
    distance: int = 0

    def fetch(self, otherwise: Register) -> Register:
        if self.register:
            return self.register
        self.asm.load(WORD, otherwise, "sp", self.distance)
        return otherwise

    def copy_to(self, register: Register) -> None:
        if self.fetch(register) != register:
            self.asm.move(register, self.fetch(register))

    def put(self, value: Register) -> None:
        if not self.register:
            self.asm.store(WORD, value, "sp", self.distance)
        elif self.register != value:
            self.asm.move(self.register, value)

    @contextmanager
    def rounds(self, count: int, cursors: Sequence[Cursor] = ()) -> Iterator[None]:
        """A loop that counts in this cell, and may overwrite `spare` between rounds."""
        asm = self.asm
        if count == 1:
            yield
            return
        for cursor in cursors:
            cursor.settle()
        left = self.register or asm.spare
        asm.set(left, count)
        with asm.loop(count) as top:
            self.put(left)
            yield
            for cursor in cursors:
                cursor.settle()
            asm.count_down(self.fetch(left), top)


@dataclass
class Cursor:
    """A pointer whose register is moved only when a distance is out of an instruction's reach."""

    asm: Machine
    register: Register
    pending: int = 0
    """How far the register lags behind."""
    index: Register | None = None
    """A register that each load adds."""

    def advance(self, distance: int) -> None:
        self.pending += distance

    def settle(self, distance: int = 0) -> None:
        """Point the register this far ahead."""
        self.asm.offset(self.register, self.pending + distance)
        self.pending = -distance

    def hold(self, words: int) -> None:
        """Bring some words in reach, so that loading them need not move the register."""
        reach = self.asm.reach(WORD)
        if self.pending not in reach or self.pending + 4 * words - 4 not in reach:
            self.settle()

    def load(self, dtype: Type, value: Register, distance: int = 0) -> None:
        if self.index:
            self.settle(distance)
            self.asm.load_indexed(dtype, value, self.register, self.index)
            return
        if self.pending + distance not in self.asm.reach(dtype):
            self.settle(distance)
        self.asm.load(dtype, value, self.register, self.pending + distance)

    def store(self, dtype: Type, value: Register, distance: int = 0) -> None:
        if self.pending + distance not in self.asm.reach(dtype, written=True):
            self.settle(distance)
        self.asm.store(dtype, value, self.register, self.pending + distance)
