"""A board: its core, and the memories that a model may use."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from nnkiln.targets.timing import Flash

Kind = Literal["flash", "ram"]
Speed = Literal["fast", "medium", "slow"]
Master = Literal["cpu", "npu", "dma"]
Use = Literal["code", "data", "weights", "arena"]
Linker = Literal["gnu", "ti", "xtensa"]
Address = Literal["pointer", "integer"]


@dataclass(frozen=True)
class Bank:
    """One memory. Its sizes are in octets, and its address is as its linker has it."""

    name: str
    kind: Kind
    address: int
    size: int
    reserved: int
    """Left for the rest of the firmware."""
    speed: Speed
    reach: frozenset[Master]
    holds: frozenset[Use]
    """`code` and `data` say where the firmware's own linker script puts those."""
    region: str | None
    """Its name in that script, if it has one."""
    page: int | None
    """For TI's linker."""
    copied: bool = False
    """Nothing loads it, so weights that go here are first copied from beside the code."""
    word_bytes: int = 1
    """The octets at each address."""

    @property
    def end(self) -> int:
        return self.address + self.size

    def linked(self, position: int) -> int:
        """The linker's address for `address` plus some octets."""
        return self.address + (position - self.address) // self.word_bytes

    @property
    def room(self) -> int:
        return self.size - self.reserved


@dataclass(frozen=True)
class CacheCalls:
    """The functions of the vendor's SDK that maintain the data cache, given a start and a size."""

    header: str
    clean: str
    invalidate: str
    address: Address
    """The type of the start."""


@dataclass(frozen=True)
class Board:
    name: str
    description: str
    target: str
    clock_mhz: float | None
    npu: str | None
    linker: Linker
    qemu: str | None
    """The machine of `qemu-system-arm` that models it."""
    banks: tuple[Bank, ...]
    """Fastest first."""
    cache: CacheCalls | None = None
    npu_address: int | None = None
    """Of an Ethos-U's registers. With its interrupt's number, it lets a project start the NPU."""
    npu_interrupt: int | None = None
    timing: Flash | None = None
    """The wait states and caches of the memory that holds the code, if they are known."""

    def home(self, use: Literal["code", "data"]) -> Bank:
        return next(bank for bank in self.banks if use in bank.holds)
