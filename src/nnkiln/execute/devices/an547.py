"""QEMU's Arm MPS3 AN547 board, stopped at an exception, as a debugger would hold it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntFlag
from itertools import chain, cycle

from nnkiln.execute.devices.core import StopError
from nnkiln.execute.devices.device import pack, unpack
from nnkiln.execute.devices.image import Image
from nnkiln.execute.devices.monitor import Monitor
from nnkiln.execute.devices.watchdog import Watchdog
from nnkiln.support.errors import InputError

# With shift=7 an instruction takes 128 ns of virtual time, and the counter runs at 32 MHz.
_OPTIONS = (
    "-nodefaults -display none -nic none -semihosting-config enable=on,target=native"
    " -icount shift=7,sleep=off"
)
_TICKS_AN_INSTRUCTION = 128 * 32 / 1000
_START_SECONDS = 120
_ALARM = 16 + 3
_TO_THREAD = 0xFFFF_FFFD
"""The exception return to thread mode, on the process stack, with no vector registers saved."""
_THUMB = 1 << 24

FRAME = ("r0", "r1", "r2", "r3", "r12", "lr", "pc", "xpsr")
CALLEE_SAVED = (*(f"r{n}" for n in range(4, 12)), *(f"s{n}" for n in range(16, 32)))
_SAVED = ("frame", *CALLEE_SAVED[:8], "exception_return", *CALLEE_SAVED[8:])


class Fault(IntFlag):
    """Bits of the Configurable Fault Status Register."""

    FETCH = 1 << 0
    STACKING = 1 << 4 | 1 << 12
    ADDRESS_KNOWN = 1 << 7
    UNDEFINED = 1 << 16
    INVALID_STATE = 1 << 17
    UNALIGNED = 1 << 24


@dataclass(frozen=True)
class Window:
    addresses: range
    writable: bool
    executable: bool = False


@dataclass(frozen=True)
class Trap:
    alarm: bool
    fault: int
    fault_address: int
    instructions: int
    """Since the core last resumed, without the instruction that trapped."""
    host_words: Sequence[int]


class Board:
    def __init__(self, qemu: Sequence[str], image: Image, stack: range) -> None:
        command = [*qemu, *_OPTIONS.split(), "-kernel", str(image.path)]
        self.registers: dict[str, int] = {}
        """As the latest trap left them. `resume` takes them up again."""
        self._ticks = self._overhead = self._saved = 0
        try:
            self.monitor = Monitor(command, 4, mailboxes=True)
            with Watchdog(_START_SECONDS, self.monitor.kill):
                _, facts = self.monitor.start()
        except (OSError, StopError) as error:
            details = error.details if isinstance(error, StopError) else [f"{error.strerror}."]
            raise InputError(
                f"{qemu[0]} did not start", *details, "nnkiln needs QEMU 7.2 or newer."
            ) from error
        self._set_window, self._set_alarm, self.enter, self.spare_stack, slots = facts
        self._windows: dict[range, Window] = {}
        self._slots: dict[range, int] = {}
        linked = [Window(each.addresses, each.writable, each.executable) for each in image.segments]
        # An exception cannot be taken without these, so they keep their slots.
        pinned = [Window(stack, True), *(w for w in linked if w.executable or w.writable)]
        self._next_slot = chain(range(len(pinned)), cycle(range(len(pinned), slots)))
        constants = [window for window in linked if window not in pinned]
        self._windows |= {window.addresses: window for window in constants}
        for window in (*pinned, *constants[-1:]):
            self.permit(window)
        self._read_trap()
        # Going from one trap straight to the same again shows what the handler adds to a count.
        self.start(self.registers["pc"], {})
        self._overhead = self.resume().instructions

    def permit(self, window: Window) -> None:
        """Let the model use a window. If the MPU has too few slots, they take turns."""
        addresses = window.addresses
        self._windows[addresses] = window
        if (slot := self._slots.get(addresses)) is None:
            slot = next(self._next_slot)
            self._slots = {held: n for held, n in self._slots.items() if n != slot}
            self._slots[addresses] = slot
        base = addresses.start | (0b010 if window.writable else 0b110) | (not window.executable)
        self.monitor.call(self._set_window, slot, base, addresses.stop - 32 | 1)

    def readmit(self, address: int) -> bool:
        """Give a slot to the window that holds an address, if it was waiting for one."""
        for addresses, window in self._windows.items():
            if address in addresses and addresses not in self._slots:
                self.permit(window)
                return True
        return False

    def set_alarm(self, instructions: int) -> None:
        high, low = divmod(int(instructions * _TICKS_AN_INSTRUCTION), 1 << 32)
        self.monitor.call(self._set_alarm, low, high)

    def start(self, address: int, registers: dict[str, int]) -> None:
        """Abandon what was running, so that `resume` goes to `address`."""
        self.registers |= registers | {
            "pc": address & ~1,
            "xpsr": _THUMB,
            "frame": self.spare_stack - 4 * len(FRAME),
            "exception_return": _TO_THREAD,
        }

    def resume(self) -> Trap:
        registers = self.registers
        self.monitor.write(registers["frame"], pack((registers[name] for name in FRAME), 4))
        self.monitor.write(self._saved, pack((registers[name] for name in _SAVED), 4))
        return self._read_trap()

    def _read_trap(self) -> Trap:
        _, self._saved, payload = self.monitor.resume()
        exception, fault, address, low, high, *words = unpack(payload, 4)
        self.registers = dict(zip((*FRAME, *_SAVED), words[:8] + words[13:], strict=True))
        before, self._ticks = self._ticks, high << 32 | low
        instructions = round((self._ticks - before) / _TICKS_AN_INSTRUCTION) - self._overhead
        return Trap(exception == _ALARM, fault, address, instructions, words[8:13])
