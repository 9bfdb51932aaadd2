"""C that replaces a vendor's library on a device, and hands its work to Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol


class Memory(Protocol):
    """The running model's memory. An access outside it raises DeviceError."""

    @property
    def pointer_bytes(self) -> int: ...

    def read(self, address: int, size: int) -> bytes: ...

    def write(self, address: int, content: bytes) -> None: ...


HostCall = Callable[[Memory, int, int, int, int], int]


@dataclass(frozen=True)
class StandIn:
    files: Mapping[str, str]
    """Sources and headers to build beside the model. They are not charged to its footprint."""
    calls: Mapping[str, HostCall]
    """For each, the harness defines `uintptr_t NAME(uintptr_t, uintptr_t, uintptr_t, uintptr_t)`.

    To place a fault, a run may be repeated from the start, with the memory as it was then.
    """
