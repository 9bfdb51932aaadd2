"""Operators whose results follow from attributes and shapes."""

from __future__ import annotations

import math

import numpy as np

from nnkiln.formats.limits import check_shape
from nnkiln.formats.network import Value, arange, broadcast_to
from nnkiln.formats.onnx.container import computing_type
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.formats.reading import UnsupportedError
from nnkiln.ir import Tensor


def read_constant(layer: Layer) -> Value:
    if len(layer.attributes) != 1:
        raise ValueError("it must have one value")
    ((name, value),) = layer.attributes.items()
    if isinstance(value, Tensor):
        return Value.of(layer.scope.network, value)
    if "string" in name:
        raise UnsupportedError("on string")
    return layer.constant(value, np.float32 if "float" in name else np.int64)


def read_filled(layer: Layer) -> Value:
    fill = layer["value"]
    value = Value.of(layer.scope.network, fill) if fill else layer.constant(0, np.float32)
    return broadcast_to(value.reshape(()), layer.integers("shape", 0) or ())


def read_shape(layer: Layer) -> Value:
    return layer.constant(layer.shape(0)[layer["start"] : layer["end"]], np.int64)


def read_range(layer: Layer) -> Value:
    start, limit, delta = (layer.array(position, "bounds").item() for position in range(3))
    count = max(math.ceil((limit - start) / delta), 0)
    return layer.x.constant(start + arange(count) * delta)


def read_eye(layer: Layer) -> Value:
    if layer.x.rank != 2:
        raise ValueError("its input must be a matrix")
    dtype = layer.x.dtype if layer["dtype"] is None else computing_type(layer["dtype"])
    rows, columns = layer.x.shape
    return layer.constant(np.eye(rows, columns, layer["k"], bool), dtype)


def read_nonzero(layer: Layer) -> Value:
    values = layer.array(0, "number of results")
    check_shape((values.ndim, values.size), "the positions of a tensor's elements")
    return layer.constant(np.argwhere(values).T, np.int64)


IMPORTERS: dict[str, Importer] = {
    "Constant": read_constant,
    "ConstantOfShape": read_filled,
    "EyeLike": read_eye,
    "NonZero": read_nonzero,
    "Range": read_range,
    "Shape": read_shape,
    "Size": lambda layer: layer.constant(math.prod(layer.shape(0)), np.int64),
}
