"""What every device does, and what it reports."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from nnkiln.apps.samples import conform_sample
from nnkiln.backend.codegen.program import Program
from nnkiln.execute.toolchains import Toolchain
from nnkiln.ir import Array
from nnkiln.support.errors import CheckError, InputError

_WORDS = {4: "I", 8: "Q"}


class DeviceError(CheckError):
    """The generated code faulted, hung, or broke a rule of its interface."""

    located = False
    """Whether the message says where in the code it happened."""


@dataclass(frozen=True)
class TraceRecord:
    """One use of `NAME_TRACE`."""

    step: int
    row: int
    payload: bytes


@dataclass(frozen=True)
class Cost:
    instructions: int = 0
    cycles: int = 0
    """An estimate, if the device has timed its trace."""
    stalls: int = 0
    """The part of `cycles` that is spent waiting for flash."""

    def __add__(self, other: Cost) -> Cost:
        return Cost(*(sum(pair) for pair in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Footprint:
    """What the model takes in a linked image, library functions included, harness excluded."""

    flash_bytes: int
    static_bytes: int
    context_bytes: int
    symbols: Mapping[str, int]
    """Flash bytes by name in the source, with a compiler's clones added to their original."""


@dataclass(frozen=True)
class Timing:
    """What a board's own cycle counter read."""

    steps: tuple[int, ...]
    total: int
    hertz: int | None


@dataclass(frozen=True)
class Measurement:
    """The cost of one run. What a device cannot measure is None."""

    steps: tuple[Cost, ...] | None = None
    """For each of `Program.steps`."""
    overhead: Cost | None = None
    """Outside any step."""
    stack_bytes: int | None = None
    footprint: Footprint | None = None
    seconds: float | None = None
    timing: Timing | None = None
    warnings: tuple[str, ...] = ()


class Device(ABC):
    """A compiled model, initialized and ready to run. Close it, or use it in a `with`."""

    checks: tuple[str, ...]
    """What is watched during each run, for `verify` to state."""
    port: str | None = None
    """The serial port, for a board."""

    def __init__(self, program: Program, toolchain: Toolchain) -> None:
        self.program = program
        self.toolchain = toolchain
        self.peak_stack_bytes: int | None = None
        """The most that any run so far has used, where that can be measured."""
        self.trace: list[TraceRecord] = []
        """What the latest run's steps stored, in a traced build."""
        self._closed = False

    @property
    def warnings(self) -> tuple[str, ...]:
        """What went wrong so far and was put right, such as a reset of a board."""
        return ()

    def run(self, *inputs: ArrayLike) -> tuple[Array, ...]:
        """Run the model on one array for each input, and give one for each output."""
        outputs = self._execute(self._prepare(inputs))
        return tuple(
            np.frombuffer(stored, tensor.dtype).reshape(tensor.shape).copy()
            for stored, tensor in zip(outputs, self.program.outputs, strict=True)
        )

    def measure(self, *inputs: ArrayLike) -> Measurement:
        """Run the model, more slowly, and say what that cost."""
        return self._measure(self._prepare(inputs))

    def audit(self, *inputs: ArrayLike) -> None:  # noqa: B027
        """Make any checks that are too slow for every run. It may reset the model."""

    @abstractmethod
    def reset(self) -> None:
        """Fill the model's memory with fresh noise, and initialize it again."""

    def close(self) -> None:
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _execute(self, inputs: Sequence[bytes]) -> list[bytes]: ...

    @abstractmethod
    def _measure(self, inputs: Sequence[bytes]) -> Measurement: ...

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("the device is closed", "Open another with build.open().")

    def _prepare(self, inputs: Sequence[ArrayLike]) -> list[bytes]:
        self._check_open()
        self.trace = []
        return [array.tobytes() for array in conform_sample(inputs, self.program.inputs)]

    def _describe_step(self, index: int) -> str:
        step = self.program.steps[index]
        layer = f" (layer {step.layers[-1]})" if step.layers else ""
        return f"{step.function}{layer}"

    def _error(self, what: str, where: str = "", *details: str) -> DeviceError:
        place = f" {where}" if where else ""
        summary = f"{self.program.name} {what}{place} on {self.toolchain.target.name}"
        error = DeviceError(summary, *details, f"It was built with {self.toolchain.description}.")
        error.located = bool(where)
        return error


def pack(words: Iterable[int], word_bytes: int) -> bytes:
    return b"".join((word % (1 << 8 * word_bytes)).to_bytes(word_bytes, "little") for word in words)


def unpack(content: bytes, word_bytes: int) -> list[int]:
    return list(struct.unpack(f"<{len(content) // word_bytes}{_WORDS[word_bytes]}", content))


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
