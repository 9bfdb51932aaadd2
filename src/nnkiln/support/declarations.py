"""Declare an option once, as a field of a dataclass.

The field's name is the keyword of the Python API, and with hyphens the flag. Its type says what
the flag takes: nothing for a `bool`, one of the choices of a `Literal`, a number, or text.
"""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from nnkiln.support.errors import InputError

_T = TypeVar("_T")


@dataclass(frozen=True)
class Declaration:
    keyword: str
    default: Any
    kind: Any
    """The field's type; of a union, the first member."""
    heading: str
    help: str
    metavar: str | None
    flags: tuple[str, ...]
    """Ours, and then any vendors' spellings."""
    read: Callable[[Any], Any] | None
    """From the keyword's value to the field's."""
    collect: Callable[[list[str], str], Any] | None
    """For a flag that may be repeated: from its values and its name to the keyword's value."""

    @property
    def flag(self) -> str:
        return self.flags[0]

    def accept(self, value: Any) -> Any:
        if value is None:
            return self.default
        if get_origin(self.kind) is Literal and value not in (choices := get_args(self.kind)):
            raise InputError(f"{self.flag} cannot be {value!r}", f"Choose {' or '.join(choices)}.")
        return self.read(value) if self.read else value


def option(
    default: _T,
    heading: str,
    help: str,
    metavar: str | None = None,
    *,
    flags: tuple[str, ...] = (),
    read: Callable[[Any], Any] | None = None,
    collect: Callable[[list[str], str], Any] | None = None,
) -> _T:
    """A field that users set. `heading` is where `--help` lists it."""
    declared = {"heading": heading, "help": help, "metavar": metavar, "flags": flags}
    return field(default=default, metadata=declared | {"read": read, "collect": collect})


def declarations(options: type) -> dict[str, Declaration]:
    found = {}
    for each in fields(options):
        if each.metadata:
            flags = each.metadata["flags"] or (f"--{each.name.replace('_', '-')}",)
            declared = {**each.metadata, "flags": flags}
            found[each.name] = Declaration(each.name, each.default, _kind(each.type), **declared)
    return found


def from_keywords(options: type[_T], keywords: Mapping[str, object]) -> _T:
    """Check and convert what a user gave. None stands for the default."""
    known = declarations(options)
    for keyword in sorted(keywords.keys() - known.keys()):
        hints = [f"; did you mean {k!r}?" for k in difflib.get_close_matches(keyword, known, 1)]
        raise TypeError(f"there is no option {keyword!r}{''.join(hints)}")
    return options(**{keyword: known[keyword].accept(each) for keyword, each in keywords.items()})


def changed(options: object) -> list[tuple[Declaration, Any]]:
    """The options that differ from their defaults, and their values."""
    declared = declarations(type(options)).values()
    values = ((each, getattr(options, each.keyword)) for each in declared)
    return [(each, value) for each, value in values if value != each.default]


def _kind(annotation: Any) -> Any:
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return next(member for member in members if member is not NoneType)
