"""Files that name a model's classes."""

from __future__ import annotations

import re
from pathlib import Path

from nnkiln.support.errors import InputError
from nnkiln.support.loading import read_json, read_text

_MOST_BYTES = 16 << 20
_NUMBERED = re.compile(r"(\d{1,6})\s*[\s:,;]\s*(.+)")
_BACKGROUND = ("???", "background", "__background__")
_FORMS = "Give a name on each line, in the order of the classes."


def read_class_names(path: Path, count: int | None, skips_background: bool) -> tuple[str, ...]:
    """Read `count` names, if that is known. An SSD's classes start after the background's."""
    names = _from_json(path) if path.suffix.lower() == ".json" else _from_lines(path)
    if skips_background and names and names[0].lower() in _BACKGROUND and len(names) != count:
        del names[0]
    if not names or count not in (None, len(names)):
        classes = "" if count is None else f", and the model has {count:,} classes"
        raise InputError(f"{path} has {len(names):,} labels{classes}", _FORMS)
    return tuple(names)


def _from_lines(path: Path) -> list[str]:
    """Each line may start with its class's number, from 0 up; a number may then be left out."""
    lines = [line.strip() for line in read_text(path, _MOST_BYTES).split("\n") if line.strip()]
    numbered = {int(each[1]): each[2] for each in map(_NUMBERED.fullmatch, lines) if each}
    if len(numbered) < len(lines) or 0 not in numbered or max(numbered) >= 2 * len(lines):
        return lines
    return [numbered.get(number, str(number)) for number in range(max(numbered) + 1)]


def _from_json(path: Path) -> list[str]:
    names = read_json(path)
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"{path} does not hold labels", 'Give a list of names, or {"0": "cat", "1": "dog"}.'
        )
    return names
