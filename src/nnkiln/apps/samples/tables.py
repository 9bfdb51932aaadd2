"""CSV files, in which a row is a whole sample or one step of it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from nnkiln.apps.samples.preprocessing import Preprocessing
from nnkiln.apps.samples.rows import LABEL_HEADINGS, Table, is_number
from nnkiln.apps.samples.source import Source, only_input
from nnkiln.apps.samples.values import Sample, squeezed, wanted
from nnkiln.ir import Array, Tensor
from nnkiln.ir.ops.formula import extremes
from nnkiln.support.errors import InputError

_BOOKKEEPING = (*LABEL_HEADINGS, "", "unnamed: 0", "id", "index", "time", "timestamp")


@dataclass(frozen=True)
class _Body:
    """The part of a table that holds the samples."""

    table: Table
    first_line: int
    width: int
    columns: tuple[int, ...]
    headings: tuple[str, ...]

    def rows(self, each_sample: int) -> Iterator[Array]:
        rows = (row for row in self.table.rows() if row[0] >= self.first_line)
        for index, (line, cells) in enumerate(rows):
            where = f"line {line} of {self.table.path} (sample {index // each_sample})"
            if not self.columns[-1] < len(cells) <= self.width:
                raise InputError(f"{where} has {len(cells)} cell(s) where others have {self.width}")
            yield np.array([self.table.number(cells[column], where) for column in self.columns])


class _Census:
    """Tells whether a table for a quantized input holds real values or stored ones."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._nonzero, self._remote, self._storable = tensor, 0, 0, True
        self._open = tensor.quantization is not None and (tensor.scale, tensor.zero_point) != (1, 0)
        """Whether every number so far is whole, and the two readings would differ."""

    def add(self, row: Array) -> None:
        self._open = self._open and bool((row == np.rint(row)).all())
        if self._open:
            low, high = extremes(self._tensor.dtype)
            steps = row / self._tensor.scale + self._tensor.zero_point
            self._storable &= bool(low <= row.min() and row.max() <= high)
            self._nonzero += int(np.count_nonzero(row))
            self._remote += int(((steps < 2 * low - high) | (steps > 2 * high - low)).sum())

    def holds_stored_values(self, path: Path) -> bool:
        """They are not real if most would lie a whole range's width outside the input's range."""
        if not self._open or 2 * self._remote > self._nonzero:
            return self._open
        if not self._storable:
            return False
        tensor = self._tensor
        raise InputError(
            f"{path} has only whole numbers, which could be real values or stored ones",
            f"The input {tensor.name!r} is {tensor.dtype}, with the scale {tensor.scale:.9g}"
            f" and the zero point {tensor.zero_point}.",
            "For real values give --std 1. For stored ones give"
            f" --mean={tensor.zero_point} --std {1 / tensor.scale:.9g}.",
        )


def open_table(path: Path, inputs: Sequence[Tensor], preprocessing: Preprocessing) -> Source:
    tensor = only_input(path, inputs)
    lengths = squeezed(tensor.shape) or (1,)
    widths = {math.prod(lengths[axis:]) for axis in range(len(lengths))}
    channels_first = {lengths[0]} - widths if len(lengths) == 2 else set()
    body, notices = _find_body(Table(path), tensor, widths | channels_first)
    each = tensor.size // len(body.columns)
    total, census = 0, _Census(tensor)
    for row in body.rows(each):
        total += 1
        census.add(row)
    count, rest = divmod(total, each)
    if not count:
        raise InputError(
            f"sample 0 of {path} is cut short: it has {total} of {each} rows", *wanted(inputs)
        )
    if rest:
        notices.append(f"the last {rest} row(s) of {path} are too few for a sample of {each}")
    stored = not preprocessing.normalizes and census.holds_stored_values(path)
    if stored:
        notices.append(f"{path} is far from the input's real range, so it holds stored values")
    target = Tensor(tensor.name, tensor.shape, tensor.dtype) if stored else tensor

    def read() -> Iterator[Sample]:
        rows = body.rows(each)
        for index in range(count):
            values = np.stack(list(islice(rows, each)))
            values = values.T if len(body.columns) in channels_first else values
            yield (preprocessing.store(values, target, f"sample {index} of {path}"),)

    return Source(path, count, read, count > 1, notices=tuple(notices), headings=body.headings)


def _find_body(table: Table, tensor: Tensor, widths: set[int]) -> tuple[_Body, list[str]]:
    """Pass over titles and headings. A full row with some numbers in it is data, however bad."""
    headings: list[str] = []
    notices = []
    for position, (line, cells) in enumerate(table.rows()):
        filled = [cell for cell in cells if cell]
        title = not is_number(filled[0]) and len(filled) < min(widths)
        if title or not any(map(is_number, cells)) or _numbers_columns(table, position, cells):
            headings = cells if len(cells) > len(headings) else headings
            continue
        if position:
            notices.append(f"the lines above line {line} of {table.path} are taken as headings")
        columns = [*range(len(cells))]
        named = dict(enumerate(heading.lower() for heading in headings))
        features = [n for n in columns if named.get(n, "?" * bool(cells[n])) not in _BOOKKEEPING]
        headed = len(headings) == len(cells)
        if len(cells) not in widths or (headed and len(features) in widths):
            columns = features
        elif headed and features != columns:
            extra = ", ".join(repr(headings[n]) for n in columns if n not in features)
            notices.append(f"the column(s) {extra} go to the model, which needs {len(cells)} a row")
        if len(columns) not in widths | {1} or (len(columns) == 1 and len(widths) > 1):
            raise InputError(
                f"line {line} of {table.path} (sample 0) has {len(cells)} cell(s)",
                *wanted([tensor]),
                f"A row needs {' or '.join(map(str, sorted(widths)))} numbers. "
                "Another column must have the heading label, index or time.",
            )
        names = tuple(named[n] for n in columns) if headed else ()
        return _Body(table, line, len(cells), tuple(columns), names), notices
    raise InputError(f"{table.path} holds no samples", "It has no row of numbers.")


def _numbers_columns(table: Table, position: int, cells: Sequence[str]) -> bool:
    """Whether a first row is the 0, 1, 2 with which pandas heads columns, and not a sample."""
    numbers = [cell for cell in cells if cell and cell.lower() not in _BOOKKEEPING]
    if position or len(numbers) < 3 or numbers != [str(n) for n in range(len(numbers))]:
        return False
    following = (cell for _, row in islice(table.rows(), 1, 2) for cell in row)
    return len(numbers) < len(cells) or any("." in cell for cell in following)
