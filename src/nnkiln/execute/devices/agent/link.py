"""Requests to the agent, repeated until they get through. agent.c.jinja gives the format."""

from __future__ import annotations

import errno
import random
import struct
import time
import zlib
from collections.abc import Iterator
from enum import IntEnum

from nnkiln.support.errors import InputError
from nnkiln.support.extras import missing

VERSION = 1
CHUNK_BYTES = 128
_REQUEST = struct.Struct("<BHHI")
_REPLY = struct.Struct("<BH")
FRAME_BYTES = _REQUEST.size + CHUNK_BYTES + 4

_END, _ESCAPE = b"\xc0", b"\xdb"
_PATIENCE_SECONDS = 5.0
"""Enough for a board that restarts when its port is opened."""
_REPEAT_SECONDS = 0.1
_PROBE_SECONDS = 1.0
"""A busy agent reads nothing, so it is asked again only seldom."""
_MOST_TRIES = 200


class Request(IntEnum):
    HELLO = 0
    INIT = 1
    RUN = 2
    STEP = 3
    WRITE = 4
    READ = 5
    CYCLES = 6


class _Reply(IntEnum):
    DONE = 0x80
    BUSY = 0x81
    DAMAGED = 0x82
    NOT_STARTED = 0x83
    REFUSED = 0x84


class ResetError(Exception):
    """The board has restarted, and lost the model's memory."""


class SilenceError(Exception):
    """No reply got through in the time allowed."""

    def __init__(self, seconds: float, received: int, busy: bool) -> None:
        self.seconds = seconds
        self.received = received
        """How many bytes came all the same."""
        self.busy = busy
        """Whether the agent had said that it was calling the model."""


class Link:
    def __init__(self, port: str, baud: int) -> None:
        if baud <= 0:
            raise InputError(f"the baud rate must be above zero, not {baud}")
        try:
            import serial
        except ImportError:
            raise missing("serial") from None
        self.port = port
        self.repeats = 0
        self._interval = _REPEAT_SECONDS + 10 * 2 * FRAME_BYTES / baud
        # Replies that an earlier program left in the port must not pass for ours.
        self._sequence = random.SystemRandom().randrange(1 << 16)
        self._pending = b""
        try:
            self._serial = serial.serial_for_url(
                port, baud, timeout=0.02, write_timeout=_PATIENCE_SECONDS, exclusive=True
            )
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(f"cannot open the port {port}", *_advise(error)) from error

    def close(self) -> None:
        self._serial.close()

    def ask(
        self, kind: Request, index: int = 0, offset: int = 0, data: bytes = b"", work: float = 0
    ) -> bytes:
        """Give the reply's data. `work` is the most seconds that the model itself may take."""
        self._sequence = (self._sequence + 1) % (1 << 16)
        try:
            return self._exchange(_REQUEST.pack(kind, self._sequence, index, offset) + data, work)
        except OSError as error:
            raise InputError(
                f"lost the connection on {self.port}: {error}",
                "Check the cable, and that no other program has the port open.",
            ) from error

    def _exchange(self, request: bytes, work: float) -> bytes:
        start = due = time.monotonic()
        busy, received, tries = False, 0, 0
        while (now := time.monotonic()) - start < _PATIENCE_SECONDS + work:
            if now >= due and tries < _MOST_TRIES:
                self._serial.write(_frame(request))
                self.repeats += tries > 0 and not busy
                tries += 1
                patient = busy or now - start > _PATIENCE_SECONDS
                due = now + (max(_PROBE_SECONDS, (now - start) / 2) if patient else self._interval)
            arrived = self._serial.read(max(self._serial.in_waiting, 1))
            received += len(arrived)
            for reply in self._replies(arrived):
                kind, sequence = _REPLY.unpack_from(reply)
                if kind == _Reply.DAMAGED:
                    due = min(due, now + self._interval / 20)
                elif sequence != self._sequence or kind < _Reply.DONE:
                    continue  # The answer to an earlier repeat, or an echo.
                elif kind == _Reply.BUSY:
                    busy, due = True, now + _PROBE_SECONDS
                elif kind == _Reply.NOT_STARTED:
                    raise ResetError
                elif kind == _Reply.DONE:
                    return reply[_REPLY.size :]
                else:
                    raise InputError(
                        f"the agent on {self.port} refused a request",
                        "Its firmware has changed. Start the command again.",
                    )
        raise SilenceError(now - start, received, busy)

    def _replies(self, arrived: bytes) -> Iterator[bytes]:
        """A frame that fails its check reads as the agent's own report of damage."""
        *frames, rest = (self._pending + arrived).split(_END)
        self._pending = rest[-4 * FRAME_BYTES :]
        for frame in frames:
            content = frame.replace(b"\xdb\xdc", _END).replace(b"\xdb\xdd", _ESCAPE)
            if len(content) >= _REPLY.size + 4 and _checked(content[:-4]) == content:
                yield content[:-4]
            elif frame:
                yield _REPLY.pack(_Reply.DAMAGED, 0)


def _checked(content: bytes) -> bytes:
    return content + zlib.crc32(content).to_bytes(4, "little")


def _frame(content: bytes) -> bytes:
    escaped = _checked(content).replace(_ESCAPE, b"\xdb\xdd").replace(_END, b"\xdb\xdc")
    return _END + escaped + _END


def _advise(error: Exception) -> list[str]:
    from serial.tools.list_ports import comports

    number = getattr(error, "errno", None)
    # On Windows a port in use is a PermissionError, of which pyserial keeps only the text.
    if number in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in str(error):
        return ["It is busy. Close the terminal, IDE or other program that has it open."]
    if number == errno.EACCES:
        return ["You may not use it. On Linux, join the group that owns it, often dialout."]
    cause = "There is no such port" if number == errno.ENOENT else str(error)
    found = ", ".join(sorted(each.device for each in comports()))
    return [f"{cause}.", f"This machine has {found}." if found else "Is the board plugged in?"]
