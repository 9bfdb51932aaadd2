"""Running as a child process, so that a crash or a hang is contained."""

from __future__ import annotations

import os
import platform
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path

from nnkiln.execute.devices.core import AccessError, StepListener
from nnkiln.execute.devices.device import Measurement
from nnkiln.execute.devices.harness import Harness, port_source
from nnkiln.execute.devices.monitor import Kind, Monitor
from nnkiln.execute.devices.monitored import MonitoredCore
from nnkiln.support.errors import InputError
from nnkiln.targets import Target

_GRACE_SECONDS = 10.0
_INSTRUCTIONS_PER_SECOND = 1e9
_EMULATION_SLOWDOWN = 20
_BATCH_MICROSECONDS = 100_000
_SANITIZER_OPTIONS = {"UBSAN_OPTIONS": "halt_on_error=1", "ASAN_OPTIONS": "detect_leaks=0"}


class ProcessCore(MonitoredCore):
    checks = ("arena edges",)
    guard_bytes = 1 << 24

    def __init__(self, harness: Harness) -> None:
        toolchain = harness.toolchain
        self._emulator = self.find_emulator(toolchain.target)
        native = struct.calcsize("P")
        self.pointer_bytes = toolchain.target.pointer_bytes if self._emulator else native
        command = [*self._emulator, str(self.link(harness))]
        seconds = harness.instruction_limit / _INSTRUCTIONS_PER_SECOND
        self._seconds = _GRACE_SECONDS + seconds * (_EMULATION_SLOWDOWN if self._emulator else 1)
        environment = _SANITIZER_OPTIONS | dict(os.environ)
        try:
            self._monitor = Monitor(command, self.pointer_bytes, environment=environment)
        except OSError as error:
            raise InputError(
                f"cannot run what {toolchain.version} built: {error.strerror}",
                f"The {toolchain.target.name} target runs here, so it needs a native compiler.",
            ) from error
        self.exports, (self._reserve, self._permit, self._time) = self._monitor.start()

    def find_emulator(self, target: Target) -> list[str]:
        return _emulator(target)

    def link(self, harness: Harness) -> Path:
        toolchain = harness.toolchain
        objects = toolchain.compile(harness.sources())
        objects += toolchain.compile(port_source("monitor.c", "port_process.c"))
        return toolchain.link_program(objects)

    def seal(self, pages: range, writable: bool) -> None:
        self._monitor.call(self._permit, pages.start, len(pages), writable)

    def call(self, function: int, arguments: Sequence[int], watch: StepListener | None) -> int:
        event = self._run(function, arguments, self._serve_host_call)
        if event.kind == Kind.TRAPPED:
            self.close()
            raise AccessError("reached", event.value)
        return event.value

    def measure(self, function: int, context: int) -> Measurement:
        if self._emulator:
            return Measurement()
        # Batches double until one is long enough that reading the clock does not matter.
        runs = 1
        while (spent := self.call(self._time, [function, context, runs], None)) < (
            _BATCH_MICROSECONDS
        ):
            runs *= 2
        return Measurement(seconds=spent / 1e6 / runs)


def _emulator(target: Target) -> list[str]:
    """Give what must precede the program's name, if this machine cannot run it itself."""
    if target.runs_here:
        return []
    emulator = target.qemu if platform.system() == "Linux" else None
    if emulator and (program := shutil.which(emulator.program)):
        return [program, *emulator.options]
    raise InputError(
        f"this machine cannot run code for {target.name}",
        "Its processor lacks some of the instructions. `nnkiln compile` still works.",
        "Use --target host to run here: an integer model gives the same bits.",
        *([f"Or install {emulator.program}, from the package qemu-user."] if emulator else []),
    )
