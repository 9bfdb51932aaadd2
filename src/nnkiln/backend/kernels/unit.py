"""The functions and constants of one model, each kept once however many layers use it."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from importlib import resources

import numpy as np

from nnkiln.ir import Array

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
    def __init__(self, name: str, word_bytes: int = 1) -> None:
        self.name, self._word_bytes = name, word_bytes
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

    def library(self, symbol: str, *needs: str) -> str:
        """Add the function in `portable/c/SYMBOL.c`, after those that it calls."""
        for name in (*needs, symbol):
            if name not in self._symbols:
                source = resources.files("nnkiln.backend.kernels.portable") / "c" / f"{name}.c"
                text = source.read_text(encoding="utf-8").rstrip("\n")
                # What is not marked inline is long, so one copy serves every layer.
                text = re.sub(
                    r"^static (?!inline|const)", f"{self.name.upper()}_STEP ", text, flags=re.M
                )
                self._symbols[name] = name
                self.definitions.append(Function(name, text, estimate_code(text)))
        return symbol

    def constant(self, stem: str, values: Array, alignment: int = 1) -> str:
        """Add an array in flash, unless an equal one exists, and give its name."""
        flat = np.ascontiguousarray(values).ravel()
        flat = flat.astype(np.int16) if flat.itemsize < self._word_bytes else flat
        key = (flat.dtype, alignment, hashlib.sha256(flat.tobytes()).digest())
        if key not in self._symbols:
            symbol = self._symbols[key] = f"{self.name}_{self._numbered(stem)}"
            self.definitions.append(Constant(symbol, flat, alignment))
        return self._symbols[key]

    def _numbered(self, stem: str) -> str:
        self._uses[stem] += 1
        return f"{stem}_{self._uses[stem]}"


def estimate_code(text: str) -> int:
    """Guess the bytes of machine code for some C."""
    return _BYTES_PER_C_LINE * sum(line.endswith((";", "{")) for line in text.splitlines())
