"""Memory on a core that shows when code strays out of it."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.codegen.program import Region
from nnkiln.execute.devices.core import Core

_WATCHED_SLACK = 4096


class GuardedRegion:
    """A region that lies flush against unmapped memory at one end, with noise at the other.

    Any access past the flush end faults, and a write past the other shows in the noise.
    Changing ends between runs therefore catches reads and writes at both.
    """

    def __init__(self, core: Core, region: Region, constant: bytes | None = None) -> None:
        self.region = region
        self.pages = core.map(region.size + region.alignment)
        self.address = self.pages.start
        self.constant = constant
        """What it holds, if the model may only read it."""
        self._core = core
        self._slack: dict[int, bytes] = {}

    def place(self, at_end: bool, random: np.random.Generator) -> None:
        pages, size, alignment = self.pages, self.region.size, self.region.alignment
        self.address = (pages.stop - size) // alignment * alignment if at_end else pages.start
        first, end = max(pages.start, self.address - _WATCHED_SLACK), self.address + size
        self._slack = {
            first: random.bytes(self.address - first),
            end: random.bytes(min(pages.stop - end, _WATCHED_SLACK)),
        }
        if self.constant is None:
            self.restore(random.bytes(size))
        else:
            self.fill(self.constant)

    def fill(self, constant: bytes) -> None:
        """Change what a read-only region holds."""
        self.constant = constant
        self._core.seal(self.pages, writable=True)
        self.restore(constant)
        self._core.seal(self.pages, writable=False)

    def content(self) -> bytes:
        return self._core.read(self.address, self.region.size)

    def restore(self, content: bytes) -> None:
        for address, written in (*self._slack.items(), (self.address, content)):
            if written:
                self._core.write(address, written)

    def stray_write(self) -> int | None:
        """Give the address of a byte outside the region that has changed, if there is one."""
        for address, noise in self._slack.items():
            if (found := self._core.read(address, len(noise))) != noise:
                return address + _first_difference(found, noise)
        return None

    def distance(self, address: int) -> int:
        return max(self.address - address, address - self.address - self.region.size, 0)

    def holds(self, address: int, size: int) -> bool:
        return self.address <= address <= self.address + self.region.size - size


class PaintedStack:
    """A stack with room to spare, painted so that its deepest write can be found."""

    def __init__(self, core: Core, addresses: range) -> None:
        self._core = core
        self._paint = np.random.default_rng(0).integers(1, 255, len(addresses), np.uint8).tobytes()
        self.addresses = addresses

    def paint(self) -> None:
        self._core.write(self.addresses.start, self._paint)

    def used(self) -> int | None:
        """Give None if the core's own writes hide the model's."""
        start, top = self.addresses.start, self.addresses.stop
        found = self._core.read(start, top - start)
        if found == self._paint:
            return 0
        deepest = start + _first_difference(found, self._paint) // 4 * 4
        return top - deepest if deepest < self._core.disturbed else None


def _first_difference(first: bytes, second: bytes) -> int:
    return int((np.frombuffer(first, np.uint8) != np.frombuffer(second, np.uint8)).argmax())
