"""A time limit on a blocking call."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self


class Watchdog:
    """Calls `stop` from another thread if its block outlasts `seconds`."""

    def __init__(self, seconds: float, stop: Callable[[], None]) -> None:
        self.expired = False
        self._deadline = time.monotonic() + seconds
        self._stop = stop
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._wait, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    @contextmanager
    def paused(self) -> Iterator[None]:
        remaining, self._deadline = self._deadline - time.monotonic(), math.inf
        try:
            yield
        finally:
            self._deadline = time.monotonic() + remaining

    def _wait(self) -> None:
        while not self._done.wait(min(self._deadline - time.monotonic(), 1)):
            if time.monotonic() >= self._deadline:
                self.expired = True
                self._stop()
                return
