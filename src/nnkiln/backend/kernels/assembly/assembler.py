"""Write a routine in assembly with named registers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import ClassVar

from nnkiln.backend.kernels.assembly.records import Block, Comment, Directive, Instruction
from nnkiln.backend.kernels.assembly.routine import Routine

Register = str
Operand = Register | int

_instruction = cache(Instruction)


class Assembler(ABC):
    """Any other attribute is a mnemonic: `asm.smlad(a, b, c, d)` writes that instruction."""

    physical: ClassVar[Sequence[str]]
    """The registers, in the order in which they are handed out. Arguments are in the first."""
    argument_registers: ClassVar[int]

    def __init__(self, *parameters: str) -> None:
        """Each parameter is a C declaration. Those passed in registers name them."""
        self._parameters = parameters
        self._numbers: dict[Register, int] = {}
        self._taken = 0
        self._body = self._block = Block()
        self._streams: set[Register] = set()
        self._labels = self._written = self._frame_bytes = 0
        self._copies = 1
        names = (parameter.replace("*", " ").split()[-1] for parameter in parameters)
        self.arguments = [self.register(name) for name in list(names)[: self.argument_registers]]

    def __getattr__(self, mnemonic: str) -> Callable[..., None]:
        return lambda *operands: self.emit(mnemonic, *operands)

    def register(self, name: str) -> Register:
        if self._taken == len(self.physical):
            raise AssertionError(f"no register is left for {name}")
        self._numbers[name] = self._taken
        self._taken += 1
        return name

    @property
    def registers_left(self) -> int:
        return len(self.physical) - self._taken

    def alias(self, name: str, register: Register) -> Register:
        """Give a register a further name, for another part of the routine."""
        if self._numbers.setdefault(name, self._numbers[register]) != self._numbers[register]:
            raise AssertionError(f"{name} names two registers")
        return name

    def registers(self, stem: str, count: int) -> list[Register]:
        return [self.register(f"{stem}{index}") for index in range(count)]

    def emit(self, mnemonic: str, *operands: Operand) -> None:
        self._block.items.append(_instruction(mnemonic, tuple(map(self._spell, operands))))
        self._written += self._copies

    def comment(self, text: str) -> None:
        self._block.items.append(Comment(text))

    def streams_constants(self, pointer: Register) -> None:
        """Say that loads through this name run on through flash, so that their stalls are priced.

        A small table, which stays in the cache, is no stream.
        """
        self._streams.add(pointer)

    def label(self) -> str:
        """Mark this place, and give the operand that branches back to it."""
        self._labels += 1
        self._line(f"{self._labels}:")
        return f"{self._labels}b"

    def frame(self, nbytes: int) -> None:
        """Reserve stack at `sp`, until the routine returns."""
        self._frame_bytes = nbytes

    def reserve(self, words: int) -> int:
        """Take some of the stack frame, and give its distance from `sp`."""
        self._frame_bytes += 4 * words
        return self._frame_bytes - 4 * words

    @contextmanager
    def loop(self, runs: float) -> Iterator[str]:
        """A loop that the caller closes, by a branch to the label that this gives."""
        label = self.label()
        with self._nested(Block(runs, loops=True)):
            yield label

    @contextmanager
    def unrolled(self, copies: int) -> Iterator[None]:
        if copies == 1:
            yield
            return
        with self._nested(Block(copies, copies)):
            yield

    @contextmanager
    def counted(self, rounds: int, counter: Register) -> Iterator[None]:
        self.set(counter, rounds)
        with self.loop(rounds) as top:
            yield
            self.count_down(counter, top)

    def repeat(self, runs: int, unroll: int, counter: Register, body: Callable[[], None]) -> None:
        """Run `body` a number of times, in a loop of about `unroll` copies if that is shorter."""
        if runs > unroll + unroll // 2:
            copies = min(range((unroll + 1) // 2, unroll + 1), key=lambda n: (runs % n > 0, -n))
            rounds, runs = divmod(runs, copies)
            with self.counted(rounds, counter), self.unrolled(copies):
                body()
        if runs:
            with self.unrolled(runs):
                body()

    @contextmanager
    def _nested(self, block: Block) -> Iterator[None]:
        outer = self._block, self._copies
        self._block.items.append(block)
        self._block, self._copies = block, self._copies * block.copies
        yield
        self._block, self._copies = outer

    def _line(self, text: str) -> None:
        self._block.items.append(Directive(text))

    def _physical_names(self) -> dict[Register, str]:
        return {name: self.physical[number] for name, number in self._numbers.items()}

    def finish(self, stem: str, summary: str) -> Routine:
        """Wrap the instructions in a C function that saves the registers they use."""
        leaves = any("99f" in each.operands for each in self._body.instructions())
        items, self._body.items = self._body.items, []
        self._enter()
        self._body.items += items
        if leaves:
            self._line("99:")
        self._return()
        return Routine(
            stem,
            summary,
            self._parameters,
            self._body,
            self._physical_names(),
            frozenset(self._streams),
            self._saved_bytes() + self._frame_bytes,
        )

    @abstractmethod
    def set(self, register: Register, value: int) -> None:
        """Load any constant."""

    @abstractmethod
    def count_down(self, counter: Register, top: str) -> None:
        """Take one from `counter`, and branch unless that leaves zero."""

    @abstractmethod
    def _spell(self, operand: Operand) -> str: ...

    @abstractmethod
    def _enter(self) -> None:
        """Save registers, and make the frame."""

    @abstractmethod
    def _return(self) -> None: ...

    @abstractmethod
    def _saved_bytes(self) -> int: ...
