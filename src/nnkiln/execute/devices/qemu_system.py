"""A Cortex-M with Helium, which QEMU emulates in a child process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nnkiln.execute.devices.an547 import CALLEE_SAVED, Board, Fault, Trap, Window
from nnkiln.execute.devices.core import (
    UNDEFINED,
    AccessError,
    Core,
    StepListener,
    StopError,
    announce_steps,
    check_restored,
    hang,
)
from nnkiln.execute.devices.device import Cost, Measurement, pack
from nnkiln.execute.devices.harness import Harness, port_source
from nnkiln.execute.devices.image import AddressSpace, Image, build_image
from nnkiln.execute.devices.qemu import find_qemu
from nnkiln.execute.devices.thumb import TRAP

# As port_an547.c has them.
_RETURN_OFFSET, _ENTER_INSTRUCTIONS, _HOST_CALL_OFFSET = 16, 6, 12


class QemuSystemCore(Core):
    checks = ("arena edges", "stack depth", "alignment", "callee-saved registers")
    pointer_bytes = 4
    image: Image
    stack: range

    def __init__(self, harness: Harness) -> None:
        qemu = find_qemu(harness.toolchain.target)
        self.image = build_image(harness, port_source("monitor.c", "port_an547.c"))
        self.exports = self.image.exports
        self._steps = len(harness.program.steps)
        self._limit = harness.instruction_limit
        self._space = AddressSpace(harness)
        self.stack = self._space.stack
        self._board = Board(qemu, self.image, self.stack)
        self._breakpoints: dict[int, Callable[[], None]] = {}
        self._step: int | None = None
        self._nested: list[int] = []
        self._counts: Counter[int | None] = Counter()
        noise = np.random.default_rng(0).integers(1 << 32, size=len(CALLEE_SAVED))
        self._saved = dict(zip(CALLEE_SAVED, noise.tolist(), strict=True))

    @property
    def closed(self) -> bool:
        return self._board.monitor.closed

    def map(self, size: int) -> range:
        pages = self._space.take(size)
        self.seal(pages, writable=True)
        return pages

    def seal(self, pages: range, writable: bool) -> None:
        self._board.permit(Window(pages, writable))

    def read(self, address: int, size: int) -> bytes:
        return self._board.monitor.read(address, size)

    def write(self, address: int, content: bytes) -> None:
        self._board.monitor.write(address, content)

    def call(self, function: int, arguments: Sequence[int], watch: StepListener | None) -> int:
        board = self._board
        self.disturbed, self._step, self._counts = Core.disturbed, None, Counter()
        passed = dict(zip(("r0", "r1"), arguments, strict=False))
        board.set_alarm(self._limit)
        board.start(board.enter, self._saved | passed | {"r12": function, "r3": self.stack.stop})
        if watch:
            for address in self.image.entries:
                self._break_at(address, partial(self._on_step, address, watch))
        try:
            while not self._advance():
                pass
        finally:
            for address in list(self._breakpoints):
                self._unbreak(address)
        registers = board.registers | {"sp": board.registers["r1"]}
        check_restored(self._saved | {"sp": self.stack.stop}, registers.__getitem__)
        return registers["r0"]

    def measure(self, function: int, context: int) -> Measurement:
        self.call(function, [context], announce_steps(self._steps))
        steps = tuple(Cost(self._counts[step]) for step in range(self._steps))
        return Measurement(steps, Cost(self._counts[None] - _ENTER_INSTRUCTIONS))

    def close(self) -> None:
        self._board.monitor.close()

    def _advance(self) -> bool:
        """Run to the next trap and deal with it; say whether the call has returned."""
        board = self._board
        trap = board.resume()
        self._counts[self._step] += trap.instructions
        code = board.registers["pc"]
        if board.registers["frame"] in self.stack:
            self.disturbed = min(self.disturbed, board.registers["frame"])
        if trap.fault & Fault.STACKING:
            raise StopError("overflowed its stack")
        if trap.alarm:
            raise hang(self._limit, code)
        if code in self._breakpoints:
            self._unbreak(code)()
        elif code == (self.exports.call_host & ~1) + _HOST_CALL_OFFSET:
            self.write(self.exports.host_words, pack([self.serve(trap.host_words)], 4))
            board.registers["pc"] += 2
        elif code == (board.enter & ~1) + _RETURN_OFFSET:
            return True
        elif not (trap.fault & Fault.ADDRESS_KNOWN and board.readmit(trap.fault_address)):
            raise self._explain(trap, code)
        return False

    def _on_step(self, address: int, watch: StepListener) -> None:
        """Stop again when the step returns. A step inside another is charged to the outer."""
        if self._step is not None:
            self._nested.append(address)
            return
        self._step, self._nested = self.image.entries[address], [address]
        watch(self._step)

        def on_return() -> None:
            self._step = None
            for entry in self._nested:
                self._break_at(entry, partial(self._on_step, entry, watch))

        self._break_at(self._board.registers["lr"] & ~1, on_return)

    def _break_at(self, address: int, action: Callable[[], None]) -> None:
        """Call `action` the next time that the core reaches `address`."""
        self._breakpoints[address] = action
        self.write(address, TRAP)

    def _unbreak(self, address: int) -> Callable[[], None]:
        self.write(address, self.image.read(address, len(TRAP)))
        return self._breakpoints.pop(address)

    def _explain(self, trap: Trap, code: int) -> Exception:
        if trap.fault & Fault.ADDRESS_KNOWN:
            # One bit tells a load from a store, but for the short form of LDRSB.
            first = int.from_bytes(self.image.read(code, 2), "little")
            loads = first & 0x10 if first >= 0xE800 else first & 0x800 or first >> 9 == 0x2B
            return AccessError("read" if loads else "wrote", trap.fault_address, code)
        if trap.fault & Fault.UNALIGNED:
            return StopError("made an unaligned access", [], code)
        if trap.fault & (Fault.FETCH | Fault.INVALID_STATE):
            return StopError("faulted", [f"It jumped to {code:#010x}."], code)
        cause = UNDEFINED if trap.fault & Fault.UNDEFINED else f"CFSR is {trap.fault:#010x}."
        return StopError("faulted", [cause], code)
