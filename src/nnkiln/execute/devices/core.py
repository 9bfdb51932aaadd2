"""What a processor must offer for a model to be run and watched on it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from nnkiln.execute.devices.device import Measurement
from nnkiln.execute.devices.harness import Exports
from nnkiln.support.progress import announce

if TYPE_CHECKING:
    from nnkiln.execute.devices.image import Image

StepListener = Callable[[int], None]

UNDEFINED = "An instruction is undefined on this core."

AUDITS_A_SITE = 24
"""Alignment is checked in Python, so an instruction is watched only the first times it runs."""


@dataclass
class StopError(Exception):
    """A call did not return properly. The device adds the layer, and words the message."""

    what: str
    details: Sequence[str] = ()
    code: int | None = None
    """The address of the instruction."""


@dataclass
class AccessError(Exception):
    """A load or store met a guard."""

    verb: Literal["read", "wrote", "reached"]
    address: int
    code: int | None = None


class SlowError(Exception):
    """A call that was not watched took so long that it may be stuck."""


class AlignedAccess(NamedTuple):
    """An instruction that faults on hardware, but not on the emulator, if it is misaligned."""

    address: int
    base: str
    offset: int
    multiple: int
    text: str

    def check(self, base: int) -> None:
        if (address := base + self.offset) % self.multiple:
            need = f"`{self.text}` needs a multiple of {self.multiple}"
            detail = f"{need}, and was given {address:#010x}."
            raise StopError("made an unaligned access", [detail], self.address)


class Core(ABC):
    """Holds a model and its harness, and calls their functions."""

    checks: tuple[str, ...]
    audits = False
    """Whether `audit` checks more than any call does."""
    exports: Exports
    pointer_bytes: int
    image: Image | None = None
    """None where an operating system loads the code."""
    stack: range | None = None
    """The memory that calls use as their stack, on a core that can also watch steps."""
    disturbed = 1 << 64
    """The lowest address of the stack that the core itself wrote to in the latest call."""
    serve: Callable[[Sequence[int]], int]
    """Answers a host call, given its number and arguments. The device sets it."""

    @property
    def closed(self) -> bool:
        """Whether a crash has taken it away."""
        return False

    @abstractmethod
    def map(self, size: int) -> range:
        """Give whole pages of at least `size` bytes, with a guard on either side."""

    @abstractmethod
    def seal(self, pages: range, writable: bool) -> None:
        """Say whether the model may write to pages from `map`. At first it may."""

    @abstractmethod
    def read(self, address: int, size: int) -> bytes: ...

    @abstractmethod
    def write(self, address: int, content: bytes) -> None: ...

    @abstractmethod
    def call(self, function: int, arguments: Sequence[int], watch: StepListener | None) -> int:
        """Give a function's result. `watch` hears of each step as it starts, which is slower."""

    @abstractmethod
    def measure(self, function: int, context: int) -> Measurement:
        """Count or time a call that is known to return."""

    def audit(self, function: int, context: int, watch: StepListener) -> None:  # noqa: B027
        """Make a call that is known to return, with checks that are too slow for every run."""

    def close(self) -> None:  # noqa: B027
        """Release whatever the garbage collector would not."""


def check_restored(before: Mapping[str, int], after: Callable[[str], int]) -> None:
    if lost := [name for name, value in before.items() if after(name) != value]:
        raise StopError(f"did not restore {', '.join(lost)} for its caller")


def hang(limit: int, code: int) -> StopError:
    return StopError("did not finish", [f"It was stopped after {limit:,} instructions."], code)


def announce_steps(count: int) -> StepListener:
    reached: set[int] = set()

    def show(step: int) -> None:
        reached.add(step)
        announce(f"Counting instructions in step {len(reached)} of {count}")

    return show
