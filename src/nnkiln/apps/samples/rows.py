"""The rows and numbers of a text table, as spreadsheets save it."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from nnkiln.support.errors import InputError

LABEL_HEADINGS = ("label", "labels", "class", "target")

_DELIMITERS = "\t;|, "
"""A cell may hold a later one, as a decimal comma does between semicolons."""
_LINES_TO_JUDGE_BY = 30
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_FAILURE = re.compile(r"#[A-Z][A-Z/0]*[!?]?|#{4,30}")
"""What a spreadsheet shows for a formula that failed, which is no comment."""
_PERHAPS_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._marks: set[str] = set()
        lines = islice(filter(str.strip, self._lines()), _LINES_TO_JUDGE_BY)
        bare = [re.sub(r'"[^"]*"', '""', line.strip("\r\n ")) for line in lines]
        # Each line with a digit votes, the later lines winning a tie, so that a title does not.
        votes = Counter(
            next((each for each in _DELIMITERS if each in line), ",")
            for line in reversed(bare)
            if re.search(r"\d", line)
        )
        self._delimiter = votes.most_common(1)[0][0] if votes else ","

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Give each line's number and cells, without empty rows, comments or empty last cells."""
        reader = csv.reader(self._lines(), delimiter=self._delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and (not cells[0].startswith("#") or _FAILURE.fullmatch(cells[0])):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(f"line {reader.line_num} of {self.path} is not CSV: {error}") from None

    def number(self, cell: str, where: str) -> float:
        """Read a cell, refusing a comma or a point that may separate thousands."""
        if not is_number(cell):
            raise InputError(
                f"{where} has {repr(cell[:40]) if cell else 'an empty cell'} in place of a number",
                "Write plain numbers, with no units or separators of thousands.",
            )
        self._marks.update(mark for mark in ".," if mark in cell)
        doubtful = self._delimiter != ";" and "," in cell and _PERHAPS_THOUSANDS.fullmatch(cell)
        if doubtful or len(self._marks) > 1:
            raise InputError(
                f"{where} has {cell!r}, whose mark may be decimal or may separate thousands",
                "Save the numbers with a decimal point and no separator of thousands.",
            )
        return float(cell.replace(",", "."))

    def _lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                yield from file
        except UnicodeDecodeError:
            raise InputError(f"{self.path} is not UTF-8 text", "Save it as CSV UTF-8.") from None


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None
