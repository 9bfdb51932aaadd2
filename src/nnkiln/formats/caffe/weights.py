"""The arrays of a .caffemodel, by the name of their layer."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from nnkiln.formats.caffe.schema import binary_message
from nnkiln.formats.limits import MAX_TENSORS, check_limit, check_shape
from nnkiln.formats.selection import spelled
from nnkiln.ir import Array, Shape
from nnkiln.support.names import quoted

_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


class MismatchError(ValueError):
    """The file's array for a layer is absent, or is not the one that the layer needs."""

    def __init__(self, cause: str, surplus: int = 0) -> None:
        super().__init__(cause)
        self.surplus = surplus
        """How many more numbers the layer needs than the file has."""


class Weights:
    def __init__(self, data: bytes, path: Path) -> None:
        """Raise ValueError if the file is cut short or damaged."""
        self._file, net = path.name, binary_message()
        try:
            net.ParseFromString(data)
        except DecodeError:
            raise ValueError("it is truncated or damaged") from None
        check_limit(len(net.layer) + len(net.layers), MAX_TENSORS, "layers in its weights")
        layers = [*net.layer, *net.layers, *(layer.v0 for layer in net.layers)]
        self._blobs = {
            each.name.decode(errors="replace"): each.blobs for each in layers if each.blobs
        }

    def sizes(self, layer: str) -> list[int]:
        return [math.prod(_shape(blob)) for blob in self._blobs.get(layer, ())]

    def depth(self, layer: str) -> int | None:
        """The input channels, within a group, of a convolution's weights."""
        shape = _shape(self._blobs[layer][0]) if layer in self._blobs else ()
        return shape[1] if len(shape) > 2 else None

    def take(self, layer: str, index: int, shape: Shape) -> Array:
        """Axes of length 1 do not count, since old files give every array four."""
        wanted = f"{math.prod(shape):,} numbers ({spelled(shape)})"
        if index >= len(self._blobs.get(layer, ())):
            raise MismatchError(
                f"it needs {wanted} as array {index}, and {self._file} has"
                f" {len(self.sizes(layer))} array(s) for {quoted(layer)}"
            )
        blob = self._blobs[layer][index]
        if [n for n in _shape(blob) if n != 1] != [n for n in shape if n != 1]:
            size = math.prod(_shape(blob))
            raise MismatchError(
                f"it needs {wanted}, and {self._file} has {size:,} ({spelled(_shape(blob))})",
                math.prod(shape) - size,
            )
        values = _values(blob)
        if values.size != math.prod(shape):
            raise MismatchError(f"it needs {wanted}, and {self._file} holds {values.size:,}")
        return values.astype(np.float32).reshape(shape)


class Tally(Weights):
    """Stands in for a file that cannot be read, and counts what the layers ask of it."""

    def __init__(self) -> None:
        self._blobs, self.numbers = {}, 0

    def take(self, layer: str, index: int, shape: Shape) -> Array:
        check_shape(shape, f"the weights of {quoted(layer)}")
        self.numbers += math.prod(shape)
        return np.broadcast_to(np.float32(1), shape)


def _shape(blob: Any) -> Shape:
    if blob.HasField("shape") or not blob.num:
        return tuple(blob.shape.dim[:32])
    return blob.num, blob.channels, blob.height, blob.width


def _values(blob: Any) -> Array:
    if blob.raw_data and blob.raw_data_type in _RAW_TYPES:
        dtype = np.dtype(_RAW_TYPES[blob.raw_data_type])
        return np.frombuffer(blob.raw_data, dtype, len(blob.raw_data) // dtype.itemsize)
    return np.array(blob.double_data or blob.data)
