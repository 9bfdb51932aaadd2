"""Check a stored tensor's type, shape, data and quantization, and make a Tensor of it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nnkiln.formats.limits import check_shape
from nnkiln.formats.reading import FourBitTensor, UnsupportedError
from nnkiln.formats.tflite.container import StoredTensor
from nnkiln.formats.tflite.sparsity import densified
from nnkiln.ir import Array, Quantization, Tensor
from nnkiln.support.names import quoted

_INTEGERS = (f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(name) for name in (*_INTEGERS, "bool", "float16", "float32")
}


def import_tensor(stored: StoredTensor) -> Tensor:
    what = f"tensor {quoted(stored.name)}"
    if stored.storage:
        raise UnsupportedError(f"with a tensor that is {stored.storage}")
    if stored.type == "complex64":
        stored = replace(stored, type="float32", shape=(*stored.shape, 2))
    packed = stored.type == "int4" and stored.data.size > 0 and not stored.sparsity
    if stored.type not in DTYPES and not packed:
        raise UnsupportedError(f"with {stored.type} tensors")
    if min(stored.shape, default=0) < 0:
        raise ValueError(f"{what} has a negative length in its shape {stored.shape}")
    check_shape(tuple(max(length, 1) for length in stored.shape), what)
    dtype = DTYPES["int8" if packed else stored.type]
    quantization = _quantization(stored, dtype, what)
    if packed:
        return FourBitTensor(stored.name, stored.shape, dtype, quantization, _nibbles(stored, what))
    return Tensor(stored.name, stored.shape, dtype, quantization, _data(stored, dtype, what))


def _data(stored: StoredTensor, dtype: np.dtype[Any], what: str) -> Array | None:
    if stored.sparsity:
        whole = stored.data[: stored.data.size - stored.data.size % dtype.itemsize]
        values = whole.view(dtype.newbyteorder("<")).astype(dtype)
        return densified(values, stored.shape, stored.sparsity, what)
    needed = math.prod(stored.shape) * dtype.itemsize
    if needed and not stored.data.size:
        return None
    _check_length(stored, needed, what)
    # Any byte but 0 is true.
    values = stored.data if dtype.kind == "b" else stored.data.view(dtype.newbyteorder("<"))
    return values.astype(dtype, copy=False).reshape(stored.shape)


def _nibbles(stored: StoredTensor, what: str) -> Array:
    """The low half of each byte comes first."""
    count = math.prod(stored.shape)
    _check_length(stored, (count + 1) // 2, what)
    pairs = stored.data.view(np.int8)
    return (np.stack([pairs << 4, pairs], 1) >> 4).ravel()[:count].reshape(stored.shape)


def _check_length(stored: StoredTensor, needed: int, what: str) -> None:
    if stored.data.size != needed:
        raise ValueError(
            f"{what} has {stored.data.size:,} bytes of data, "
            f"but {stored.type} {stored.shape} needs {needed:,}"
        )


def _quantization(stored: StoredTensor, dtype: np.dtype[Any], what: str) -> Quantization | None:
    scales, zero_points, shape = stored.scales, stored.zero_points, stored.shape
    # A bias's scale is implied by its layer's input and weights, and no kernel reads it.
    # QUANTIZE does read the scale of an int32 tensor that is computed.
    computed = dtype == np.int32 and not stored.data.size and scales.size == 1 and scales[0] > 0
    if dtype.kind not in "iu" or not scales.size or (dtype.itemsize > 2 and not computed):
        return None
    if zero_points.size not in (1, scales.size):
        raise ValueError(f"{what} has {scales.size} scales but {zero_points.size} zero points")
    per_channel = scales.size > 1
    # Older converters named an axis that a rank-1 tensor does not have.
    axis = stored.quantized_dimension if per_channel and len(shape) != 1 else 0
    if per_channel and not (0 <= axis < len(shape) and shape[axis] == scales.size):
        raise ValueError(f"{what} has {scales.size} scales for axis {axis} of shape {shape}")
    # A channel whose weights are all zero may have a scale of zero.
    usable = np.isfinite(scales) & (scales >= 0 if per_channel else scales > 0)
    # Folding a negative factor of batch normalization into the scale makes that negative.
    if dtype == np.int8 and stored.data.size and not zero_points.any():
        usable |= np.isfinite(scales) & (scales < 0)
    if not usable.all():
        raise ValueError(f"{what} has the scale {scales[~usable][0]}, which is no positive number")
    outside = (zero_points < np.iinfo(dtype).min) | (zero_points > np.iinfo(dtype).max)
    if outside.any():
        raise ValueError(f"{what} has the zero point {zero_points[outside][0]}, outside {dtype}")
    zero_points = np.broadcast_to(zero_points, scales.shape)
    return Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)
