"""Conversions between real values and integers, as formats with explicit conversions have them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from nnkiln.formats.network.values import Value, apply, clip, pointwise
from nnkiln.ir import Dequantized, DType, Quantization, ops

_FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class Steps:
    """Integers of one scale, held as the real values that they stand for.

    What is quantized is nearly always dequantized next, and then the integers are never made.
    """

    real: Value
    scale: float
    zero_point: int
    dtype: DType

    @property
    def parameters(self) -> tuple[tuple[float, DType], tuple[int, DType]]:
        return (self.scale, _FLOAT), (self.zero_point, self.dtype)

    def is_like(self, other: Steps) -> bool:
        return self.parameters == other.parameters

    def scaled(self) -> Value:
        """The integers, in a tensor that has their scale."""
        quantization = Quantization((self.scale,), (self.zero_point,))
        return pointwise(ops.Quantize(None, to_even=True), [self.real], self.dtype, quantization)

    def stored(self) -> Value:
        """The integers as plain numbers."""
        return _labelled(self.scaled(), None)


def quantize(real: Value, scale: Value, zero: Value, bits: int) -> Value | Steps:
    """Divide, round halves to even, add the zero point, and saturate to `bits` of its type."""
    low = -(2 ** (bits - 1)) if zero.dtype.kind == "i" else 0
    high, pair = low + 2**bits - 1, _single(scale, zero)
    if pair is None or real.settled().data is not None:
        steps = apply("ROUND", real.settled() / scale) + zero.astype(_FLOAT)
        return clip(steps, low, high).astype(zero.dtype)
    step, zero_point = pair
    if bits < 8:
        real = clip(real, (low - zero_point) * step, (high - zero_point) * step)
    # The tuned kernels are for int8, which has the same steps as uint8 with its zero point moved.
    inner = Steps(real, step, zero_point, zero.dtype)
    if zero.dtype == np.uint8:
        inner = Steps(real, step, zero_point - 128, np.dtype(np.int8))
    rounded = pointwise(ops.Dequantize(), [inner.scaled()], _FLOAT)
    return Steps(rounded, step, zero_point, zero.dtype)


def dequantize(stored: Value | Steps, scale: Value, zero: Value, bits: int = 8) -> Value:
    """The scale and the zero point broadcast. `bits` is how many a constant is stored in."""
    pair = _single(scale, zero)
    if isinstance(stored, Steps):
        if pair == (stored.scale, stored.zero_point):
            return stored.real
        stored = stored.stored()
    stored = stored.settled()
    if stored.dtype != zero.dtype or scale.dtype != _FLOAT:
        raise ValueError(f"it mixes {stored.dtype}, {zero.dtype} and a scale of {scale.dtype}")
    if pair is not None and stored.data is None:
        labelled = _labelled(stored, Quantization(pair[:1], pair[1:]))
        return pointwise(ops.Dequantize(), [labelled], _FLOAT)
    real = (stored.astype(_FLOAT) - zero.astype(_FLOAT)) * scale
    if real.data is None or scale.data is None or stored.dtype.kind == "f":
        return real
    scales = np.broadcast_to(np.abs(scale.data), real.shape)
    fields = (stored.tensor.name, real.shape, _FLOAT, None, real.data)
    return Value.of(real.network, Dequantized(*fields, scales=scales, bits=bits))


def _single(scale: Value, zero: Value) -> tuple[float, int] | None:
    """The one scale and zero point, if a quantized tensor can have them."""
    if scale.data is None or zero.data is None or scale.rank or zero.rank:
        return None
    usable = (
        0 < scale.data.item() < math.inf and zero.dtype.kind in "iu" and zero.dtype.itemsize < 4
    )
    return (scale.data.item(), zero.data.item()) if usable else None


def _labelled(value: Value, quantization: Quantization | None) -> Value:
    op = ops.Reshape(value.tensor.shape)
    (tensor,) = value.network.add(op, [value.tensor], value.dtype, quantization=quantization)
    return replace(value, tensor=tensor)
