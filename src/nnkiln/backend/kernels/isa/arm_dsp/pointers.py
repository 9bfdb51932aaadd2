"""Pointers and loop counters, for routines that have few registers to spare."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.thumb import Thumb

MOST_WRITEBACK = 255


@dataclass(frozen=True)
class Cell:
    """A variable in a register or, where those have run out, in the stack frame."""

    asm: Thumb
    register: Register | None
    distance: int = 0

    @classmethod
    def make(cls, asm: Thumb, name: str, in_frame: bool = False) -> Cell:
        """Make cells last, the busiest first, since they take whatever registers are left."""
        if asm.registers_left and not in_frame:
            return cls(asm, asm.register(name))
        return cls(asm, None, asm.reserve(1))

    def fetch(self, otherwise: Register) -> Register:
        if not self.register:
            self.asm.access("ldr", otherwise, "sp", self.distance)
        return self.register or otherwise

    def put(self, value: Register) -> None:
        if not self.register:
            self.asm.access("str", value, "sp", self.distance)
        elif self.register != value:
            self.asm.mov(self.register, value)


@dataclass(eq=False)
class Pointer:
    """A register that walks through an array. Addresses are bytes from the array's start."""

    asm: Thumb
    register: Register
    position: int = 0
    home: Cell | None = None
    """Where it is kept while its register has other work."""

    def seek(self, position: int) -> None:
        if position != self.position:
            self.asm.offset(self.register, position - self.position)
            if self.home:
                self.home.put(self.register)
        self.position = position

    def access(self, mnemonic: str, value: Register, address: int, move: bool = False) -> None:
        """Load or store. With `move` the pointer follows, which a short way is free."""
        distance = address - self.position
        if move and 0 < abs(distance) <= MOST_WRITEBACK:
            self.asm.emit(mnemonic, value, f"[{self.register}, #{distance}]!")
            self.position = address
            return
        if move:
            self.seek(address)
        self.asm.access(mnemonic, value, self.register, address - self.position)

    def leave(self, mnemonic: str, value: Register, step: int) -> None:
        """Store where it points, and move on."""
        self.asm.stream(mnemonic, value, self.register, step)
        self.position += step
        if self.home:
            self.home.put(self.register)


@contextmanager
def stepping(
    count: int,
    counter: Cell,
    spare: Register,
    steps: Mapping[Pointer, int],
    until: Pointer | None = None,
    preset: bool = False,
) -> Iterator[Callable[[], object]]:
    """A loop whose body is written for its first round, and whose pointers move on by `steps`.

    `spare` is overwritten before and after each round. The body may call what this gives, to load
    it early. With `until`, the counter holds where that pointer ends, and so needs no store. With
    `preset`, it already holds the count.
    """
    asm = counter.asm
    if count == 1 and not preset:
        yield lambda: None
        return
    if until:
        asm.offset(counter.register or spare, count * steps[until], until.register)
    elif not preset:
        asm.set(counter.register or spare, count)
    if not preset:
        counter.put(counter.register or spare)
    starts = {pointer: pointer.position for pointer in steps}
    fetch = cache(partial(counter.fetch, spare))
    with asm.loop(count) as top:
        yield fetch
        left = fetch()
        for pointer, step in steps.items():
            pointer.seek(starts[pointer] + step)
        if until:
            asm.cmp(until.register, left)
        else:
            asm.subs(left, 1)
            counter.put(left)
        asm.bne(top)
    for pointer, step in steps.items():
        pointer.position = starts[pointer] + count * step


@contextmanager
def copied(copies: int, steps: Mapping[Pointer, int]) -> Iterator[None]:
    """Likewise with no branch: the assembler repeats the body."""
    starts = {pointer: pointer.position for pointer in steps}
    with next(iter(steps)).asm.unrolled(copies):
        yield
        for pointer, step in steps.items() if copies > 1 else ():
            pointer.seek(starts[pointer] + step)
    for pointer, step in steps.items() if copies > 1 else ():
        pointer.position = starts[pointer] + copies * step


def rewind(asm: Thumb, count: int, stored: bool) -> None:
    """Go back after a pass over a pixel. If that stored its values, the next pass reads those."""
    asm.offset("output" if stored else "input", -count)
    if stored:
        asm.mov("input", "output")
