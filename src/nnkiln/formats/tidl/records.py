"""The network binary: a header, then 256 slots of little-endian 32-bit words.

The layout is that of `sTIDL_Network_t`, in `tidl_create_params.h` of TI's TIDL API.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array, DType, Shape

FILE_BYTES = 484_384
_SLOTS = 256
_LAYOUTS = {FILE_BYTES: (8, 473), 483_364: (9, 472)}
"""By the file's size, the words in its header and in a slot. The second is from before 1.3."""

_START = rb"..\0\0([\x01\x02\x04]\0\0\0){5}"
"""The number of layers, and the sizes of five kinds of element."""

_KINDS = (
    *("Data", "Convolution", "Pooling", "ReLU", "PReLU", "EltWise", "InnerProduct", "SoftMax"),
    *("BatchNorm", "Bias", "Scale", "Deconv2D", "Concat", "Split", "Slice", "Crop", "Flatten"),
    *("DropOut", "ArgMax", "DetectionOutput"),
)
_KIND, _COUNTS, _INPUTS, _OUTPUTS, _GROUP, _STRIDE_OFFSET = 50, 51, 53, 261, 470, 472
_MOST_PORTS, _PORT_WORDS = 16, 13


@dataclass(frozen=True)
class Port:
    """A tensor, as a layer's input or output."""

    number: int
    element_type: int
    scale: int
    """For the model's input: a real value is its byte times 255, over this."""
    shape: Shape

    @property
    def name(self) -> str:
        return f"tensor{self.number}"


@dataclass(frozen=True)
class Record:
    position: int
    kind: str
    words: tuple[int, ...]
    """The parameters, whose meaning goes with the kind."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    group: int
    centred: bool
    """Strides start as TensorFlow's do, and not at the top left."""
    weight_type: DType
    slope_type: DType
    bias_type: DType

    def real(self, word: int) -> float:
        return float(np.int32(self.words[word]).view(np.float32))

    def pair(self, word: int) -> tuple[int, int]:
        """The height and the width, which are stored in the other order."""
        return self.words[word + 1], self.words[word]


def recognises(data: bytes) -> bool:
    return re.match(_START, data, re.DOTALL) is not None


def parse(data: bytes) -> list[Record]:
    if len(data) not in _LAYOUTS:
        raise ValueError(f"it has {len(data):,} bytes, and a TIDL network has {FILE_BYTES:,}")
    header, slot = _LAYOUTS[len(data)]
    words = np.frombuffer(data, "<i4")
    count, weight_bytes, slope_bytes, bias_bytes = words[:4].tolist()
    if not 0 < count <= _SLOTS:
        raise ValueError(f"it declares {count:,} layers, and has room for 1 to {_SLOTS}")
    types = (
        np.dtype(f"<u{weight_bytes}"),
        np.dtype(f"<u{slope_bytes}"),
        np.dtype(f"<i{bias_bytes}"),
    )
    return [
        Record(
            position,
            _KINDS[row[_KIND]] if 0 <= row[_KIND] < len(_KINDS) else f"type {row[_KIND]}",
            tuple(row[:_KIND].tolist()),
            _ports(row[_INPUTS:], row[_COUNTS], position),
            _ports(row[_OUTPUTS:], row[_COUNTS + 1], position),
            int(row[_GROUP]),
            bool((row[_STRIDE_OFFSET] if slot > _STRIDE_OFFSET else words[7]) == 1),
            *types,
        )
        for position, row in enumerate(words[header:].reshape(_SLOTS, slot)[:count])
    ]


def _ports(words: Array, count: int, position: int) -> tuple[Port, ...]:
    """A Data layer counts -1 on the side where it has none."""
    if not -1 <= count <= _MOST_PORTS:
        raise ValueError(f"layer {position} declares {count:,} inputs or outputs")
    rows = words[: max(count, 0) * _PORT_WORDS].reshape(-1, _PORT_WORDS).tolist()
    if any(min(row[9:]) < 1 for row in rows):
        raise ValueError(f"layer {position} has a tensor with a length below 1")
    return tuple(Port(row[0], row[1], row[3], tuple(row[9:])) for row in rows)
