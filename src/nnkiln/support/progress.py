"""Telling whoever is waiting what long work is under way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import length_hint
from threading import Event
from typing import TypeVar

Item = TypeVar("Item")

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)

interrupted = Event()
"""Set once the user of the command line has pressed Ctrl-C."""


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Pass announcements to `listener`. Without one, the library is silent."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(activity: str) -> None:
    if listener := _listener.get():
        listener(activity)


def counted(activity: str, items: Iterable[Item], total: int = 0) -> Iterator[Item]:
    """Yield each item, announcing how far along it is. Items with no length need a `total`."""
    total = length_hint(items, total)
    for position, item in enumerate(items, 1):
        announce(f"{activity} {position} of {total}")
        yield item
