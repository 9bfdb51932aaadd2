"""Compute cores. Each is a thread that takes its jobs in the order that they were started."""

from __future__ import annotations

import os
import threading
import time
import weakref
from enum import Enum, IntEnum
from queue import SimpleQueue
from typing import ClassVar

from nnkiln.runtime.engines import Engine, Frame
from nnkiln.support.errors import InputError

_POLL_SECONDS = 0.2
"""On Windows, Ctrl-C is seen only between waits."""


class DeviceType(Enum):
    """Values are those of TIDL's time stamps. Threads of this machine stand for its DSPs."""

    CPU = 0
    DSP = 0
    EVE = 1
    OPENCL = 2


class DeviceId(IntEnum):
    """Any other index may be given as an `int`."""

    ID0 = 0
    ID1 = 1
    ID2 = 2
    ID3 = 3


def processor_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Job:
    """One frame through one group. It can be started again once it has been waited for."""

    def __init__(self, stage: Worker, source: Frame, result: Frame, earlier: Job | None) -> None:
        self.stage, self.source, self.result, self.earlier = stage, source, result, earlier
        self.error: BaseException | None = None
        self.began = self.ended = 0
        """In nanoseconds."""
        self.done = True
        self._running = threading.Lock()

    def start(self) -> None:
        # A new lock, since Ctrl-C during the last wait may have left the old one held.
        self._running = threading.Lock()
        self._running.acquire()
        self.done = False
        self.stage.core.jobs.put(self)

    def wait(self) -> None:
        running = self._running
        while not self.done:
            if running.acquire(timeout=_POLL_SECONDS):
                running.release()

    def run(self) -> None:
        """It waits here for the job before, so the application need not pass a frame on."""
        try:
            if self.earlier:
                self.earlier.wait()
            self.error = self.earlier.error if self.earlier else None
            self.began = time.perf_counter_ns()
            if not self.error:
                self.stage.process(self.source, self.result)
            self.ended = time.perf_counter_ns()
            self.stage.last_nanoseconds = self.ended - self.began
        except BaseException as error:
            self.error = error
        finally:
            running, self.done = self._running, True
            running.release()


class Core:
    _open: ClassVar = weakref.WeakValueDictionary[tuple[DeviceType, int], "Core"]()

    def __init__(self, kind: DeviceType, index: int) -> None:
        self.kind, self.index, self.name = kind, index, f"{kind.name}{index}"
        self.jobs: SimpleQueue[Job | None] = SimpleQueue()
        threading.Thread(target=_serve, args=[self.jobs], name=self.name, daemon=True).start()
        weakref.finalize(self, self.jobs.put, None)

    @classmethod
    def of(cls, kind: DeviceType, index: int) -> Core:
        """Executors that name one core share it. Its thread ends when none does."""
        return cls._open.get((kind, index)) or cls._open.setdefault((kind, index), cls(kind, index))


def _serve(jobs: SimpleQueue[Job | None]) -> None:
    while job := jobs.get():
        job.run()
        del job  # It holds the core, which must be free to end.


class Worker:
    """A group's code and memory, on a core."""

    def __init__(self, engine: Engine, core: Core) -> None:
        self.core, self._engine = core, engine
        self._in_use = threading.Lock()
        self._closer = weakref.finalize(self, engine.close)
        self._closed = False
        self.last_nanoseconds = 0

    def process(self, source: Frame, result: Frame) -> None:
        with self._in_use:
            self.check_open()
            self._engine.process(source, result)

    def check_open(self) -> None:
        if self._closed:
            raise InputError("the executor is closed")

    def close(self) -> None:
        """Waits for the frame in hand. Those behind it fail without being computed."""
        self._closed = True
        with self._in_use:
            self._closer()
