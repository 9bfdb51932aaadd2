"""Reading, writing and calling in a child process that runs c/monitor.c."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import IO, NamedTuple

from nnkiln.execute.devices.core import StopError
from nnkiln.execute.devices.device import pack, unpack
from nnkiln.execute.devices.harness import Exports


class _Request(IntEnum):
    READ = 0
    WRITE = 1
    CALL = 2
    RESUME = 3


class Kind(IntEnum):
    ANSWERED = 0
    STARTED = 1
    CALLED_HOST = 2
    TRAPPED = 3


class Event(NamedTuple):
    kind: int
    value: int
    payload: bytes


class Monitor:
    """With `mailboxes`, the messages go through two files, and the pipes only pass the turn."""

    def __init__(
        self,
        command: Sequence[str | Path],
        word_bytes: int,
        *,
        environment: Mapping[str, str] | None = None,
        mailboxes: bool = False,
    ) -> None:
        self._word_bytes = word_bytes
        self._mailboxes = mailboxes
        self._outgoing: list[bytes] = []
        resources = contextlib.ExitStack()
        self._release = weakref.finalize(self, _release, resources)
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="nnkiln-")))

        def create(name: str) -> IO[bytes]:
            return resources.enter_context((folder / name).open("w+b", buffering=0))

        # A file, since a full pipe would block the child while we wait for its reply.
        self._errors = create("errors")
        boxes = (create("requests"), create("events")) if mailboxes else None
        self._child = child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            cwd=folder,
            env=environment,
        )
        resources.enter_context(child)
        resources.callback(child.kill)
        assert child.stdin
        assert child.stdout
        self._bells = (child.stdin, child.stdout)
        self._requests, self._events = boxes or self._bells

    @property
    def closed(self) -> bool:
        return not self._release.alive

    def start(self) -> tuple[Exports, list[int]]:
        """Give the harness's table, and the words with which the port announces itself."""
        _, table, payload = self._receive()
        exports = self.read(table, len(Exports._fields) * self._word_bytes)
        return Exports(*unpack(exports, self._word_bytes)), unpack(payload, self._word_bytes)

    def read(self, address: int, size: int) -> bytes:
        return self._ask(_Request.READ, address, size).payload if size else b""

    def write(self, address: int, content: bytes) -> None:
        self._queue(_Request.WRITE, address, len(content))
        self._outgoing.append(content)

    def call(self, function: int, *arguments: int) -> Event:
        return self._ask(_Request.CALL, function, *arguments)

    def resume(self) -> Event:
        return self._ask(_Request.RESUME)

    def kill(self) -> None:
        self._child.kill()

    def interrupt(self, number: int) -> None:
        self._child.send_signal(number)

    def close(self) -> None:
        self._release()

    def _queue(self, *words: int) -> None:
        self._outgoing.append(pack([*words, 0, 0, 0, 0][:5], self._word_bytes))

    def _ask(self, *words: int) -> Event:
        self._queue(*words)
        message, self._outgoing = b"".join(self._outgoing), []
        with contextlib.suppress(OSError):  # If the child is gone, receiving says why.
            if self._mailboxes:
                self._requests.seek(0)
                self._requests.write(message)
            self._bells[0].write(b"!" if self._mailboxes else message)
            self._bells[0].flush()
        return self._receive()

    def _receive(self) -> Event:
        try:
            if self._mailboxes:
                self._take(self._bells[1], 1)
                self._events.seek(0)
            header = self._take(self._events, 3 * self._word_bytes)
            kind, value, size = unpack(header, self._word_bytes)
            return Event(kind, value, self._take(self._events, size))
        except BaseException:
            self.close()
            raise

    def _take(self, stream: IO[bytes], size: int) -> bytes:
        content = stream.read(size)
        if len(content) == size:
            return content
        status = self._child.wait()
        cause = signal.strsignal(-status) if status < 0 else f"It exited with status {status:#x}"
        self._errors.seek(0)
        message = self._errors.read(4096).decode(errors="replace").strip("=\n").splitlines()
        raise StopError("crashed", [f"{cause}.", *message[:8]])


def _release(resources: contextlib.ExitStack) -> None:
    with contextlib.suppress(OSError):  # Closing the pipe flushes it to a child that is gone.
        resources.close()
