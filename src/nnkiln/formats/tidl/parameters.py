"""The parameter binary. It has no header: each layer's numbers follow those of the one before."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nnkiln.formats.tidl.records import Record
from nnkiln.ir import Array, DType

PRELU = 1
_ACTIVATIONS = {
    "Convolution": (28, 40),
    "Deconv2D": (28, 40),
    "EltWise": (25, 26),
    "InnerProduct": (17, 18),
    "BatchNorm": (14, 15),
}
"""The word that turns a layer's ReLU on, and the first word of that ReLU's own record."""


@dataclass(frozen=True)
class Block:
    """Stored numbers, each of which stands for `(stored - zero) * unit / scale`."""

    dtype: DType
    shape: tuple[int, ...]
    scale: int = 1
    zero: int = 0
    unit: int = 256

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def decode(self, data: bytes, offset: int) -> Array:
        if self.scale <= 0:
            raise ValueError(f"the scale of its parameters is {self.scale}")
        stored = np.frombuffer(data, self.dtype, math.prod(self.shape), offset).astype(np.float64)
        return ((stored - self.zero) * (self.unit / self.scale)).reshape(self.shape)


def activation(record: Record) -> tuple[int, ...] | None:
    """The words of the ReLU record that applies to the layer, if any. The last is its kind."""
    if record.kind in ("ReLU", "PReLU"):
        return (*record.words[:9], PRELU if record.kind == "PReLU" else record.words[9])
    switch, first = _ACTIVATIONS.get(record.kind, (0, 0))
    words = record.words[first : first + 10]
    # A BatchNorm's PReLU applies without being turned on.
    on = first and (record.words[switch] or (record.kind, words[9]) == ("BatchNorm", PRELU))
    return words if on else None


def blocks(record: Record) -> dict[str, Block]:
    """A layer's parameters, in the order in which the file has them."""
    word, found = record.words, {}
    match record.kind:
        case "Convolution" | "Deconv2D":
            shape = (word[10], word[9] // max(word[11], 1), *record.pair(12))
            found["weights"] = Block(record.weight_type, shape, word[20], word[21])
            if word[26]:
                found["bias"] = Block(record.bias_type, (word[10],), word[22])
        case "InnerProduct":
            found["weights"] = Block(record.weight_type, (word[10], word[9]), word[11], word[12])
            found["bias"] = Block(record.bias_type, (word[10],), word[13])
        # With no scale for its weights, the import tool has stored nothing for it.
        case "BatchNorm" if word[12]:
            found["weights"] = Block(record.weight_type, (word[8],), word[12], word[13])
            found["bias"] = Block(record.bias_type, (word[8],), word[9])
        case "Bias":
            found["bias"] = Block(record.bias_type, (word[4],), word[5])
        case "DetectionOutput":
            found["priors"] = Block(np.dtype("<f4"), (word[4],), unit=1)
    if (relu := activation(record)) and relu[9] == PRELU and record.outputs:
        channels = record.outputs[0].shape[3 if record.kind == "InnerProduct" else 1]
        found["slopes"] = Block(record.slope_type, (channels,), relu[7], relu[8], unit=1)
    if any(min(block.shape) < 1 for block in found.values()):
        raise ValueError(f"layer {record.position} declares no channels, or an empty kernel")
    return found
