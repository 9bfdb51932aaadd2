"""A Hexagon DSP, which QEMU emulates in a child process. What it counts is packets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial

from nnkiln.execute.devices.core import AccessError, Core, StepListener, announce_steps
from nnkiln.execute.devices.device import Cost, Measurement, pack, unpack
from nnkiln.execute.devices.harness import Harness, port_source
from nnkiln.execute.devices.image import Image, build_image
from nnkiln.execute.devices.monitor import Event, Kind, Monitor
from nnkiln.execute.devices.monitored import PAGE, MonitoredCore
from nnkiln.execute.devices.qemu import find_qemu

_SPARE_STACK = 64 * 1024
_READ, _WRITE, _EXECUTE = 1, 2, 4
_GRACE_SECONDS = 30.0
_PACKETS_PER_SECOND = 2e7

# Offsets in `struct call`, in port_hexagon.c.
_FUNCTION, _PACKETS = 24, 32
_HOOK_FRAME = 1024
_BREAKPOINT_BYTES = 8


class HexagonCore(MonitoredCore):
    checks = ("arena edges", "stack depth")
    pointer_bytes = 4
    guard_bytes = 1 << 22
    image: Image
    stack: range

    def __init__(self, harness: Harness) -> None:
        qemu = find_qemu(harness.toolchain.target)
        self.image = build_image(
            harness, port_source("monitor.c", "linux.c", "port_hexagon.c", "hexagon_saves.c")
        )
        self._steps = len(harness.program.steps)
        self._seconds = _GRACE_SECONDS + harness.instruction_limit / _PACKETS_PER_SECOND
        self._counts: Counter[int] = Counter()
        self._running: list[int] = []
        self._writable: set[range] = set()
        self._monitor = Monitor([*qemu, self.image.path], self.pointer_bytes)
        self.exports, facts = self._monitor.start()
        self._reserve, self._permit, self._counted, self._breakpoint, self._call = facts
        self.stack = self.map(harness.program.stack_bytes + _SPARE_STACK)

    def seal(self, pages: range, writable: bool) -> None:
        (self._writable.add if writable else self._writable.discard)(pages)
        self._monitor.call(self._permit, pages.start, len(pages), _READ | _WRITE * writable)

    def call(self, function: int, arguments: Sequence[int], watch: StepListener | None) -> int:
        self.disturbed, self._counts, self._running = Core.disturbed, Counter(), []
        words = [*arguments, *[0] * (6 - len(arguments)), function, self.stack.stop]
        self.write(self._call, pack(words, 4))
        watched = list(self.image.entries) if watch else []
        self._patch(watched, breaking=True)
        event = self._run(self._counted, [self._call], partial(self._answer, watch=watch))
        self._patch(watched, breaking=False)
        if event.kind == Kind.TRAPPED:
            raise AccessError("reached", event.value)
        return event.value

    def measure(self, function: int, context: int) -> Measurement:
        """Breakpoints add to the total, so the same run is made twice."""
        before = {pages.start: self.read(pages.start, len(pages)) for pages in self._writable}
        self.call(function, [context], announce_steps(self._steps))
        steps = tuple(Cost(self._counts[step]) for step in range(self._steps))
        for address, content in before.items():
            self.write(address, content)
        self.call(function, [context], None)
        (total,) = unpack(self.read(self._call + _PACKETS, 4), 4)
        return Measurement(steps, Cost(total - sum(step.instructions for step in steps)))

    def _answer(self, event: Event, watch: StepListener | None) -> None:
        self.disturbed = 0  # The monitor is on the model's stack.
        if event.kind == Kind.CALLED_HOST:
            self._serve_host_call(event)
        elif words := unpack(event.payload, 4):
            assert watch
            (entry,) = self._running = words
            watch(self.image.entries[entry])
            self._patch(self._running, breaking=False)
            stack = (event.value - _HOOK_FRAME) & -8
            self.write(event.value + _FUNCTION, pack([entry, stack], 4))
        else:
            self._counts[self.image.entries[self._running[0]]] += event.value
            self._patch(self._running, breaking=True)

    def _patch(self, entries: Sequence[int], breaking: bool) -> None:
        for entry in entries:
            start = entry & -PAGE
            self._monitor.call(self._permit, start, PAGE, _READ | _WRITE | _EXECUTE)
            original = self.image.read(entry, _BREAKPOINT_BYTES)
            self.write(entry, _jump(entry, self._breakpoint) if breaking else original)


def _jump(source: int, destination: int) -> bytes:
    """Encode `{ r28 = pc; jump destination }`."""
    words = (destination - source) >> 2 & (1 << 22) - 1
    return pack([0x6A49_401C, 0x5800_C000 | (words >> 13) << 16 | (words & 0x1FFF) << 1], 4)
