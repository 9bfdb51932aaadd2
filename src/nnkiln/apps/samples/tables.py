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


def open_table(path: Path, inputs: Sequence[Tensor], preprocessing: Preprocessing) -> Source:
    tensor = only_input(path, inputs)
    lengths = squeezed(tensor.shape) or (1,)
    widths = {math.prod(lengths[axis:]) for axis in range(len(lengths))}
    channels_first = {lengths[0]} - widths if len(lengths) == 2 else set()
    body, notices = _find_body(Table(path), tensor, widths | channels_first)
    each = tensor.size // len(body.columns)
    total, whole = 0, True
    for row in body.rows(each):
        total, whole = total + 1, whole and bool((row == np.rint(row)).all())
    count, rest = divmod(total, each)
    if not count:
        raise InputError(
            f"sample 0 of {path} is cut short: it has {total} of {each} rows", *wanted(inputs)
        )
    if rest:
        notices.append(f"the last {rest} row(s) of {path} are too few for a sample of {each}")
    stored = whole and tensor.quantization is not None and not preprocessing.normalizes
    if stored:
        notices.append("a table of whole numbers holds the input's stored values, not real ones")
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
