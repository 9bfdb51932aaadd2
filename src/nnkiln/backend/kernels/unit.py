"""The functions and constants of one model, each kept once however many layers use it."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import resources
from string import Template

import numpy as np

from nnkiln.backend.kernels.dialects import Dialect
from nnkiln.backend.kernels.syntax import OUT_OF_LINE
from nnkiln.ir import Array
from nnkiln.targets.timing import Timing

SELF = "@self@"
"""Stands for a function's own name in its text."""

_BYTES_PER_C_LINE = 12


@dataclass(frozen=True, eq=False)
class Function:
    symbol: str
    text: str
    nbytes: int
    """An estimate."""


@dataclass(frozen=True, eq=False)
class Constant:
    symbol: str
    values: Array
    alignment: int = 1
    """In bytes, where that of its type is not enough."""

    @property
    def nbytes(self) -> int:
        return self.values.nbytes


class Unit:
    def __init__(
        self, name: str, dialect: Dialect | None = None, timing: Timing | None = None
    ) -> None:
        self.name, self.dialect = name, dialect or Dialect()
        self.pipeline = timing.pipeline if timing else None
        """What assembly is scheduled for."""
        self.owner = "shared"
        """What new constants are named for, such as `layer3`."""
        self.has_assembly = False
        self.definitions: list[Function | Constant] = []
        """In the order of first use, so that each function follows those that it calls."""
        self._symbols: dict[object, str] = {}
        self._uses: Counter[str] = Counter()

    def function(self, stem: str, text: str, nbytes: int | None = None) -> str:
        """Add a static function, unless an equal one exists, and give its name."""
        if text not in self._symbols:
            symbol = self._symbols[text] = self._numbered(stem)
            size = estimate_code(text) if nbytes is None else nbytes
            self.definitions.append(Function(symbol, text.replace(SELF, symbol), size))
        return self._symbols[text]

    def library(self, stem: str, **words: object) -> str:
        """Add the function in `portable/c/STEM.c.in`, with its `$words` filled in. Give its name.

        Any other word is one of the dialect's, or else a function that it uses, and is added too.
        """
        if not words and stem in self._symbols:
            return self._symbols[stem]
        dialect = self.dialect
        symbol = SELF if words else dialect.identifier(stem)
        known = _Words(self.library)
        known |= {"self": symbol, "out_of_line": OUT_OF_LINE}
        known |= {"global ": dialect.space, "local_table": dialect.local_table}
        known |= {name: dialect.type(name) for name in ("int8_t", "uint8_t")} | words
        text = _source(stem).substitute(known)
        if words:
            return self.function(stem, text)
        self._symbols[stem] = symbol
        self.definitions.append(Function(symbol, text, estimate_code(text)))
        return symbol

    def constant(self, stem: str, values: Array, alignment: int = 1) -> str:
        """Add an array in flash, unless an equal one exists, and give its name."""
        flat = np.ascontiguousarray(values).ravel()
        flat = flat.astype(np.int16) if flat.itemsize < self.dialect.word_bytes else flat
        key = (flat.dtype, alignment, hashlib.sha256(flat.tobytes()).digest())
        if key not in self._symbols:
            symbol = self._symbols[key] = self.unique(f"{self.name}_{self.owner}_{stem}")
            self.definitions.append(Constant(symbol, flat, alignment))
        return self._symbols[key]

    def unique(self, name: str) -> str:
        """The name itself the first time, and then with a number."""
        numbered = self._numbered(name)
        return numbered if self._uses[name] > 1 else name

    def _numbered(self, stem: str) -> str:
        self._uses[stem] += 1
        return f"{stem}_{self._uses[stem]}"


class _Source(Template):
    """`$global` takes the space after it along, since most dialects spell it as nothing."""

    idpattern = r"global[ ]|[a-z]\w*"


class _Words(dict[str, object]):
    def __init__(self, find: Callable[[str], str]) -> None:
        self._find = find

    def __missing__(self, word: str) -> str:
        return self._find(word)


@cache
def _source(stem: str) -> _Source:
    path = resources.files("nnkiln.backend.kernels.portable") / "c" / f"{stem}.c.in"
    return _Source(path.read_text(encoding="utf-8").rstrip("\n"))


def estimate_code(text: str) -> int:
    """Guess the bytes of machine code for some C."""
    return _BYTES_PER_C_LINE * sum(line.endswith((";", "{")) for line in text.splitlines())
