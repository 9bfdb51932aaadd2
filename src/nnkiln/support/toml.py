"""Read a user's TOML file, and name the key and the cause of any fault in it."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from nnkiln.support.errors import InputError
from nnkiln.support.sizes import parse_size

_Word = TypeVar("_Word", bound=str)
_Result = TypeVar("_Result")


def parse_toml(
    text: str, where: str, version: int, read: Callable[[dict[str, Any]], _Result]
) -> _Result:
    try:
        entries = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = 'Text, and a size with a unit, go in quotes: size = "256K".'
        raise InputError(f"{where} is not valid TOML: {error}", hint) from error
    try:
        # A later version may have keys that this one does not know.
        if type(given := entries.get("version", version)) is not int:
            raise InputError(f"version must be a whole number without quotes, not {given!r}")
        if given != version:
            raise InputError(f"version is {given}, and this nnkiln reads version {version}")
        return read(entries)
    except InputError as error:
        raise InputError(f"{where}: {error.summary}", *error.details) from error


class Table:
    def __init__(self, entries: object, path: str, known: Sequence[str]) -> None:
        self._path = path
        if not isinstance(entries, dict):
            raise InputError(f"{path[:-1]} must be a table, headed [{path[:-1]}]")
        self.entries: dict[str, Any] = entries
        for key in entries:
            if key not in known:
                nearest = difflib.get_close_matches(key.lower(), known, n=1)
                hint = [f"Did you mean {name}?" for name in nearest]
                self.refuse(key, "is not a known key", *hint, f"The keys are {', '.join(known)}.")

    def refuse(self, key: str, cause: str, *details: str) -> NoReturn:
        raise InputError(f"{self._path}{key} {cause}", *details)

    def require(self, *keys: str) -> None:
        for key in keys:
            if key not in self.entries:
                self.refuse(key, "is missing")

    def value(self, key: str, kinds: tuple[type, ...], wanted: str) -> Any:
        found = self.entries.get(key)
        if found is not None and type(found) not in kinds:
            self.refuse(key, f"must be {wanted}, not {found!r}")
        return found

    def name(self, key: str, pattern: str) -> str | None:
        """Text that goes into a linker script or a command, and so must be one plain word."""
        found: str | None = self.value(key, (str,), "a name in quotes")
        if found is not None and not re.fullmatch(pattern, found.strip()):
            self.refuse(key, f"must be one plain name, not {found!r}")
        return found and found.strip()

    def choice(self, key: str, choices: tuple[_Word, ...], default: _Word) -> _Word:
        return self._chosen(key, self.entries.get(key, default), choices)

    def choices(
        self, key: str, choices: tuple[_Word, ...], default: Sequence[_Word]
    ) -> frozenset[_Word]:
        listed = self.value(key, (list,), f'a list, such as ["{choices[0]}"]')
        given = default if listed is None else listed
        return frozenset(self._chosen(key, each, choices) for each in given)

    def size(self, key: str, default: int | None = None) -> int:
        found = self.value(key, (int, str), 'a size, such as "256K"')
        if default is not None and found in (None, 0):
            return default if found is None else 0
        return parse_size(found, f"{self._path}{key}")

    def _chosen(self, key: str, given: object, choices: tuple[_Word, ...]) -> _Word:
        word = given.strip().lower() if isinstance(given, str) else None
        if word not in choices:
            self.refuse(key, f"cannot be {given!r}", f"Choose from {', '.join(choices)}.")
        return choices[choices.index(word)]
