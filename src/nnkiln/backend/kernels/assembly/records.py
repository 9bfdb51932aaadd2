"""A routine in assembly, kept as records so that it can be priced before it is written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple


class Instruction(NamedTuple):
    """A model's routines have a few thousand distinct ones, so what follows from one is cached."""

    mnemonic: str
    operands: tuple[str, ...]
    """As they are spelled, with the routine's own names for registers."""


@dataclass(frozen=True, slots=True)
class Directive:
    """A label, or a line for the assembler itself."""

    text: str


@dataclass(frozen=True, slots=True)
class Comment:
    text: str


@dataclass(frozen=True, slots=True)
class Macros:
    """Uses of C macros that expand to directives."""

    text: str


@dataclass(eq=False, slots=True)
class Block:
    """The body of a loop, code that is written several times, or code that runs only sometimes."""

    runs: float = 1
    """For each time that control reaches it."""
    copies: int = 1
    loops: bool = False
    """Whether it ends in a branch to its start."""
    items: list[Record] = field(default_factory=list)

    def instructions(self) -> Iterator[Instruction]:
        for item in self.items:
            if isinstance(item, Block):
                yield from item.instructions()
            elif isinstance(item, Instruction):
                yield item

    def executed(self) -> float:
        """How many instructions run."""
        nested = sum(item.executed() for item in self.items if isinstance(item, Block))
        return self.runs * (nested + sum(isinstance(item, Instruction) for item in self.items))

    def written(self) -> int:
        """How many instructions it takes in memory."""
        nested = sum(item.written() for item in self.items if isinstance(item, Block))
        return self.copies * (nested + sum(isinstance(item, Instruction) for item in self.items))

    def lines(self, depth: int = 0) -> Iterator[str]:
        """The strings and comments of an `__asm__` statement."""
        indent = "  " * depth
        for item in self.items:
            if isinstance(item, Instruction):
                yield indent + _line(item)
            elif isinstance(item, Directive):
                yield f'{indent}"{item.text}\\n"'
            elif isinstance(item, Comment):
                yield f"{indent}/* {item.text} */"
            elif isinstance(item, Macros):
                yield f"{indent}{item.text}"
            elif item.copies > 1:
                yield f'{indent}".rept {item.copies}\\n"'
                yield from item.lines(depth + 1)
                yield f'{indent}".endr\\n"'
            else:
                yield from item.lines(depth + 1)


Record = Instruction | Directive | Comment | Macros | Block


@cache
def _line(instruction: Instruction) -> str:
    text = f"{instruction.mnemonic:<7} {', '.join(instruction.operands)}".rstrip()
    return f'"{text}\\n"'
