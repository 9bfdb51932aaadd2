"""Constant arrays as C."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.syntax import INDENT, c_type, literal
from nnkiln.backend.kernels.unit import Constant
from nnkiln.ir import Array

_PER_LINE = {1: 20, 2: 12}
_MOST_LISTED_BYTES = 512 << 10
"""A C compiler takes over a second and 100 MB for each megabyte of a list of numbers."""
_LEAST_STRING, _STRING_LINE = 1024, 256
_OCTAL = np.array([b"\\%03o" % byte for byte in range(256)])


@dataclass(frozen=True)
class StoredArray:
    """A constant in `NAME_weights.c`."""

    constant: Constant
    as_string: bool
    """Its bytes are spelled as a string, in a union with the array."""

    @property
    def overaligned(self) -> bool:
        return self.constant.alignment > self.constant.values.itemsize

    @property
    def declaration(self) -> str:
        symbol, values = self.constant.symbol, self.constant.values
        kind = c_type(values.dtype)
        if not self.as_string:
            return f"extern const {kind} {symbol}[{values.size}];"
        members = f"char text[{values.nbytes + 1}]; {kind} values[{values.size}];"
        return f"extern const union {symbol} {{ {members} }} {symbol};"

    def definition(self, prefix: str) -> str:
        symbol, values = self.constant.symbol, self.constant.values
        if self.as_string:
            head, rows = f"union {symbol} {symbol}", f"\n{INDENT}".join(_strings(values))
        else:
            head = f"{c_type(values.dtype)} {symbol}[{values.size}]"
            rows = f",\n{INDENT}".join(_lists(values))
        aligned = f"{prefix}_ALIGNED({self.constant.alignment}) " * self.overaligned
        return f"{aligned}const {head} = {{\n{INDENT}{rows}\n}};"


def store(constants: Sequence[Constant], iso_c: bool) -> list[StoredArray]:
    """ISO C promises neither long strings nor a byte order, so it always gets lists."""
    large = not iso_c and sum(each.nbytes for each in constants) > _MOST_LISTED_BYTES
    return [StoredArray(each, large and each.nbytes >= _LEAST_STRING) for each in constants]


def little_endian(values: Array) -> bytes:
    return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()


def _strings(values: Array) -> list[str]:
    text = _OCTAL[np.frombuffer(little_endian(values), np.uint8)].tobytes().decode()
    width = _OCTAL.itemsize * _STRING_LINE
    return [f'"{text[start : start + width]}"' for start in range(0, len(text), width)]


def _lists(values: Array) -> list[str]:
    texts, width = _literals(values), _PER_LINE.get(values.itemsize, 8)
    return [", ".join(texts[start : start + width]) for start in range(0, len(texts), width)]


def _literals(values: Array) -> list[str]:
    if values.itemsize == 1:
        kind = np.int8 if values.dtype.kind == "i" else np.uint8
        spellings = np.array([str(value) for value in np.arange(256).astype(kind)], object)
        return list(spellings[values.view(np.uint8)])
    if values.dtype.kind == "u":
        return [f"{value:#0{2 + 2 * values.itemsize}x}" for value in values.tolist()]
    return [literal(value) for value in values.tolist()]
