"""The true class of each sample."""

from __future__ import annotations

import math
import os
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nnkiln.apps.samples.arrays import stored_arrays
from nnkiln.apps.samples.rows import LABEL_HEADINGS, Table, is_number
from nnkiln.apps.samples.stream import Samples
from nnkiln.ir import Array
from nnkiln.support.errors import InputError
from nnkiln.support.loading import read_json, reading

Entry = TypeVar("Entry")

_FORMS = "Give a class number for each sample, in order, or a file name and a number on each line."
_MOST_VALUES = 2**27


def read_labels(given: str | os.PathLike[str] | ArrayLike, samples: Samples) -> Array:
    """Give a class number for each sample, from a file or from the numbers themselves."""
    if not isinstance(given, str | os.PathLike):
        return _conform(given, samples, "the list of labels")
    path = Path(given)
    suffix = path.suffix.lower()
    with reading(path):
        if suffix in (".npy", ".npz"):
            found = _from_numpy(path)
        else:
            found = (_from_json if suffix == ".json" else _from_text)(path, samples)
    return _conform(found, samples, str(path))


def _conform(given: ArrayLike, samples: Samples, source: str) -> Array:
    """Take a number or a one-hot row for each sample, or for each file."""
    try:
        labels = np.atleast_1d(np.asarray(given, np.float64))
    except (TypeError, ValueError):
        raise InputError(f"{source} holds labels that are not numbers", _FORMS) from None
    if len(labels) not in (len(samples), len(samples.sources)) or not labels.size:
        raise InputError(
            f"{source} has {len(labels):,} labels for {len(samples):,} samples", _FORMS
        )
    rows = labels.reshape(len(labels), -1)
    if rows.shape[1] > 1 and not np.allclose(rows.sum(1), 1):
        raise InputError(f"{source} has {rows.shape[1]} numbers for each sample", _FORMS)
    labels = rows.argmax(1) if rows.shape[1] > 1 else rows[:, 0]
    for index in np.flatnonzero(~((labels >= 0) & (labels < 2**31) & (labels == np.rint(labels)))):
        raise InputError(f"{source} has {labels[index]:g} for sample {index}, which is no class")
    if len(labels) < len(samples):
        if len(labels) == 1:
            raise InputError(f"{source} has 1 label for {len(samples):,} samples", _FORMS)
        labels = np.repeat(labels, [each.count for each in samples.sources])
    return labels.astype(np.int64)


def _from_numpy(path: Path) -> ArrayLike:
    arrays = stored_arrays(path)
    keys = [*arrays] if len(arrays) == 1 else [k for k in (*LABEL_HEADINGS, "y") if k in arrays]
    if not keys:
        raise InputError(
            f"cannot tell which array in {path} has the labels", "Name it labels or y."
        )
    array = arrays[keys[0]]
    if array.dtype.kind not in "biuf" or math.prod(array.shape) > _MOST_VALUES:
        raise InputError(f"{path} holds {array.dtype} {array.shape}, not class numbers", _FORMS)
    (values,) = array.pieces(1)
    return values.reshape(array.shape)


def _from_json(path: Path, samples: Samples) -> ArrayLike:
    content = read_json(path)
    return _by_file(content, path, samples) if isinstance(content, dict) else content


def _from_text(path: Path, samples: Samples) -> ArrayLike:
    table = Table(path)
    rows = list(table.rows())
    classes = {" ".join(cells): number for number, (_, cells) in enumerate(rows)}
    if all(origin.path.parent.name in classes for origin in samples.origins()) and not any(
        map(is_number, classes)
    ):
        return [classes[origin.path.parent.name] for origin in samples.origins()]
    column = None
    while rows and column is None and not _is_entry(rows[0][1]):
        headings = [cell.lower() for cell in rows.pop(0)[1]]
        column = next((headings.index(h) for h in LABEL_HEADINGS if h in headings), None)
    if not rows:
        raise InputError(f"{path} has no class numbers", _FORMS)
    by_file = not is_number(rows[0][1][0]) and "." in rows[0][1][0]
    if column is None and not by_file and sum(map(bool, rows[0][1])) > 1:
        grid = [[table.number(c, f"line {n} of {path}") for c in cells] for n, cells in rows]
        return grid[0] if len(grid) == 1 < len(samples) else grid
    numbers = [table.number(_cell(cells, column), f"line {n} of {path}") for n, cells in rows]
    if not by_file:
        return numbers
    names = (" ".join(cells[:-1]) if column is None else cells[0] for _, cells in rows)
    labels: dict[str, float] = {}
    for name, number, (line, _) in zip(names, numbers, rows, strict=True):
        if labels.setdefault(name, number) is not number and labels[name] != number:
            raise InputError(f"line {line} of {path} gives {name} a second, different label")
    return _by_file(labels, path, samples)


def _cell(cells: Sequence[str], column: int | None) -> str:
    return cells[-1] if column is None else "".join(cells[column : column + 1])


def _is_entry(cells: Sequence[str]) -> bool:
    """A title may end in a number too, but does not start with a number or a file's name."""
    first = next(filter(None, cells))
    named = any(PureWindowsPath(cell).suffix[1:].isalpha() for cell in cells)
    return is_number(cells[-1]) and (is_number(first) or named)


def _by_file(labels: Mapping[str, float], path: Path, samples: Samples) -> ArrayLike:
    return entries_for([origin.path for origin in samples.origins()], labels, path)


def entries_for(files: Sequence[Path], entries: Mapping[str, Entry], path: Path) -> list[Entry]:
    """A name may have as many of its folders before it as tell it from others."""

    def split(name: object) -> tuple[str, ...]:
        # macOS spells an accented letter as two characters.
        return PureWindowsPath(unicodedata.normalize("NFC", str(name))).parts

    known = {split(name): entry for name, entry in entries.items()}
    found = []
    for file in files:
        parts = split(file)
        tail = next((parts[n:] for n in range(len(parts)) if parts[n:] in known), None)
        if tail is None:
            raise InputError(f"{path} has no label for {file}")
        found.append(known[tail])
    return found
