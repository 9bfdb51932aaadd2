"""Reading a user's file, with errors that name it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnkiln.support.errors import InputError
from nnkiln.support.sizes import format_size

_LARGEST_JSON = 1 << 30
"""COCO's annotations take half of this."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"cannot read {error.filename or path}: {cause}") from error


def read_text(path: Path, most_bytes: int) -> str:
    try:
        with reading(path), path.open(encoding="utf-8-sig") as file:
            text = file.read(most_bytes + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from None
    if len(text) > most_bytes:
        raise InputError(f"{path} is too large: the limit is {format_size(most_bytes)}")
    return text


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, _LARGEST_JSON))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON", f"{error}") from None
