"""Weights as portable C keeps them in flash: as narrow as the model has them, or packed further."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.unit import Unit
from nnkiln.ir import Array


@dataclass(frozen=True)
class StoredWeights:
    symbol: str
    element: str
    """The array's C type."""
    reader: str
    """C for one weight, with a place for the array and one for the index."""

    def at(self, index: str, array: str | None = None) -> str:
        return self.reader.format(array or self.symbol, index)


def store_weights(unit: Unit, weights: Array, bits: int) -> StoredWeights:
    """Indices count weights, in the order of `weights.ravel()`."""
    flat, reader = weights.ravel(), "{}[{}]"
    if bits == 4:
        nibbles = np.pad(flat, (0, flat.size % 2)).astype(np.uint8) & 15
        flat, reader = nibbles[::2] | nibbles[1::2] << 4, unit.library("nibble") + "({}, {})"
    elif flat.dtype == np.float16:
        flat, reader = flat.view(np.int16), f"{unit.library('widen_f16')}({reader})"
    return StoredWeights(unit.constant("weights", flat), unit.dialect.type(flat.dtype), reader)


def pack_weights(unit: Unit, weights: Array, values: range) -> StoredWeights:
    """In as few bits as `values` need. Each is unpacked where it is used, so this takes no RAM."""
    bits = len(values).bit_length() - 1
    fields = (weights.reshape(-1, 1).astype(np.int16) - values.start).astype(np.uint8)
    stream = np.unpackbits(fields, 1, bits, "little").ravel()
    # A spare word follows, since two are always read.
    words = np.packbits(np.pad(stream, (0, -stream.size % 32 + 32)), bitorder="little").view("<u4")
    reader = unit.library(
        "packed_weight",
        pointer=unit.dialect.pointer("uint32_t", const=True),
        bits=bits,
        mask=len(values) - 1,
        first=values.start,
    )
    return StoredWeights(unit.constant("weights", words), "uint32_t", reader + "({}, {})")
