"""A RISC-V core with vectors, which QEMU emulates in a child process."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from nnkiln.execute.devices.core import (
    UNDEFINED,
    AccessError,
    Core,
    StepListener,
    StopError,
    check_restored,
)
from nnkiln.execute.devices.device import Measurement, pack, unpack
from nnkiln.execute.devices.harness import Harness, port_source
from nnkiln.execute.devices.image import PAGE, AddressSpace, Image, build_image
from nnkiln.execute.devices.monitor import Event, Kind, Monitor
from nnkiln.execute.devices.monitored import MonitoredCore
from nnkiln.execute.devices.qemu import find_qemu
from nnkiln.execute.devices.qemu_log import count_log, logging_options
from nnkiln.support.progress import announce

_READ, _WRITE, _EXECUTE = 1, 2, 4
_SIGILL, _SIGUSR1 = 4, 10
_BREAKPOINT = b"\x02\x90"
_GRACE_SECONDS = 30.0
_INSTRUCTIONS_PER_SECOND = 2e7
_LOGGING_SLOWDOWN = 50


class RiscvCore(MonitoredCore):
    checks = ("arena edges", "stack depth", "callee-saved registers")
    pointer_bytes = 4
    image: Image
    stack: range

    def __init__(self, harness: Harness) -> None:
        self._qemu = find_qemu(harness.toolchain.target)
        self.image = build_image(harness, port_source("monitor.c", "linux.c", "port_riscv.c"))
        self._steps = len(harness.program.steps)
        self._seconds = _GRACE_SECONDS + harness.instruction_limit / _INSTRUCTIONS_PER_SECOND
        self._space, self._mapped = AddressSpace(harness), list[range]()
        self._passed: list[int] = []
        self._start([])
        self.stack = self._add(self._space.stack)
        self._saved = {f"s{n}": 0x5EED_0000 + n for n in range(12)} | {"sp": self.stack.stop}

    def _start(self, options: Sequence[str]) -> None:
        self._monitor = Monitor([*self._qemu, *options, self.image.path], self.pointer_bytes)
        self.exports, (self._map, self._permit, self._enter, self._record) = self._monitor.start()

    def _add(self, pages: range) -> range:
        self._monitor.call(self._map, pages.start, len(pages))
        self._mapped.append(pages)
        return pages

    def map(self, size: int) -> range:
        return self._add(self._space.take(size))

    def seal(self, pages: range, writable: bool) -> None:
        self._monitor.call(self._permit, pages.start, len(pages), _READ | _WRITE * writable)

    def call(self, function: int, arguments: Sequence[int], watch: StepListener | None) -> int:
        self.disturbed, self._passed = Core.disturbed, []
        self.write(self._record, pack([*self._saved.values(), *[*arguments, 0][:2], function], 4))
        watched = list(self.image.entries) if watch else []
        self._patch(watched, breaking=True)
        event = self._run(self._enter, [], partial(self._answer, watch=watch))
        self._patch(watched, breaking=False)
        if event.kind == Kind.TRAPPED:
            raise self._explain(event.value, *unpack(event.payload, 4))
        left = unpack(self.read(self._record, 4 * len(self._saved)), 4)
        check_restored(self._saved, dict(zip(self._saved, left, strict=True)).__getitem__)
        return event.value

    def measure(self, function: int, context: int) -> Measurement:
        """QEMU cannot turn its log on later, so a second one makes the call, on a copy."""
        announce("Counting instructions")
        contents = {pages: self.read(pages.start, len(pages)) for pages in self._mapped}
        own = self._monitor, self._seconds
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
            os.mkfifo(log := Path(folder, "log"))
            counted = pool.submit(self._count, log)
            # While this end is open, the reader neither waits to start nor stops early.
            with log.open("wb"):
                self._start(logging_options(self.image, str(log)))
                self._seconds *= _LOGGING_SLOWDOWN
                try:
                    for pages, content in contents.items():
                        self._monitor.call(self._map, pages.start, len(pages))
                        self.write(pages.start, content)
                    self.call(function, [context], None)
                finally:
                    self.close()
                    self._monitor, self._seconds = own
            self.call(function, [context], None)
            return counted.result()

    def _stop(self) -> None:
        self._monitor.interrupt(_SIGUSR1)

    def _explain(self, address: int, signal: int, code: int) -> Exception:
        if signal == _SIGUSR1:
            return StopError(
                "did not finish", [f"It was stopped after {self._seconds:.0f} s."], code
            )
        if signal == _SIGILL:
            return StopError("faulted", [UNDEFINED], code)
        if code == address:
            return StopError("faulted", [f"It jumped to {code:#010x}."], code)
        # One bit tells a store from a load, in a long instruction and in a compressed one.
        low, high = self.image.read(code, 2)
        stores = low & 0x20 if low & 3 == 3 else high & 0x80
        return AccessError("wrote" if stores else "read", address, code)

    def _count(self, log: Path) -> Measurement:
        with log.open("rb") as lines:
            return count_log(lines, self.image, self._steps)

    def _answer(self, event: Event, watch: StepListener | None) -> None:
        if event.kind == Kind.CALLED_HOST:
            self.disturbed = 0  # The monitor is on the model's stack.
            self._serve_host_call(event)
            return
        _, entry = unpack(event.payload, 4)
        if not watch or entry not in self.image.entries:
            raise StopError("faulted", ["It ran EBREAK."], entry)
        watch(self.image.entries[entry])
        self._patch(self._passed, breaking=True)
        self._passed = [entry]
        self._patch(self._passed, breaking=False)

    def _patch(self, entries: Sequence[int], breaking: bool) -> None:
        for entry in entries:
            self._monitor.call(self._permit, entry & -PAGE, PAGE, _READ | _WRITE | _EXECUTE)
            self.write(entry, _BREAKPOINT if breaking else self.image.read(entry, len(_BREAKPOINT)))
