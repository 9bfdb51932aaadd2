"""A core in a child process, whose monitor reads, writes and calls on our behalf."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnkiln.execute.devices.core import Core, StopError
from nnkiln.execute.devices.device import pack, round_up, unpack
from nnkiln.execute.devices.monitor import Event, Kind, Monitor
from nnkiln.execute.devices.watchdog import Watchdog
from nnkiln.support.errors import InputError

PAGE = 1 << 16
"""A multiple of every system's own."""


class MonitoredCore(Core):
    guard_bytes: int
    _monitor: Monitor
    _reserve: int
    """The address of the port's function that sets pages aside, with no access."""
    _seconds: float
    """How long a call may take."""

    @property
    def closed(self) -> bool:
        return self._monitor.closed

    def map(self, size: int) -> range:
        size = round_up(max(size, 1), PAGE)
        if not (base := self._monitor.call(self._reserve, size + 2 * self.guard_bytes).value):
            raise InputError(f"there is no room for {size:,} more bytes to run the model in")
        pages = range(base + self.guard_bytes, base + self.guard_bytes + size)
        self.seal(pages, writable=True)
        return pages

    def read(self, address: int, size: int) -> bytes:
        return self._monitor.read(address, size)

    def write(self, address: int, content: bytes) -> None:
        self._monitor.write(address, content)

    def close(self) -> None:
        self._monitor.close()

    def _run(
        self, function: int, arguments: Sequence[int], answer: Callable[[Event], None]
    ) -> Event:
        """Give a call's return or trap, having answered each pause. A hang closes the core."""
        with Watchdog(self._seconds, self._stop) as watchdog:
            try:
                event = self._monitor.call(function, *arguments)
                while event.kind in (Kind.CALLED_HOST, Kind.STARTED):
                    with watchdog.paused():
                        answer(event)
                    event = self._monitor.resume()
            except BaseException:
                self.close()
                if watchdog.expired:
                    stopped = f"It was stopped after {self._seconds:.0f} s."
                    raise StopError("did not finish", [stopped]) from None
                raise
        return event

    def _stop(self) -> None:
        self._monitor.kill()

    def _serve_host_call(self, event: Event) -> None:
        result = self.serve(unpack(event.payload, self.pointer_bytes))
        self.write(self.exports.host_words, pack([result], self.pointer_bytes))
