"""Normalizations."""

from __future__ import annotations

from collections.abc import Iterable

from nnkiln.formats.network import Value, apply, broadcast_to, pad_axis, reduce, where
from nnkiln.formats.network.windows import unfold
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.formats.reading import UnsupportedError
from nnkiln.ir.ops import Axis


def _mean(x: Value, axes: Iterable[int]) -> Value:
    return reduce("MEAN", x, axes, keep_dims=True)


def _standardized(x: Value, axes: range, epsilon: float) -> tuple[Value, Value, Value]:
    """Also the mean, and the inverse of the standard deviation."""
    mean = _mean(x, axes)
    centred = x - mean
    inverse = apply("RSQRT", _mean(centred * centred, axes) + epsilon)
    return centred * inverse, mean, inverse


def _by_channel(layer: Layer, position: int) -> Value:
    """An input that starts at the channel axis, made to broadcast."""
    value = layer.input(position)
    shape = (*value.shape, *[1] * (layer.x.rank - 1 - value.rank))
    if value.shape != (layer.x.shape[1 : 1 + value.rank] or (1,)):
        raise ValueError(f"input {position} of shape {value.shape} does not suit {layer.x.shape}")
    return value.reshape(shape)


def read_batch_normalization(layer: Layer) -> list[Value]:
    x, (scale, bias, mean, variance) = layer.x, (_by_channel(layer, n) for n in range(1, 5))
    running = []
    if layer["training_mode"]:
        axes, kept = [0, *range(2, x.rank)], layer["momentum"]
        earlier, mean = (mean, variance), _mean(x, axes)
        variance = _mean(apply("SQUARED_DIFFERENCE", x, mean), axes)
        pairs = zip(earlier, (mean, variance), strict=True)
        running = [(old * kept + new * (1 - kept)).reshape((-1,)) for old, new in pairs]
    elif any(layer.wanted[1:]):
        raise UnsupportedError("in training mode")
    factor = scale / apply("SQRT", variance + layer["epsilon"])
    return [x * factor + (bias - mean * factor), *running]


def read_instance_normalization(layer: Layer) -> Value:
    result, *_ = _standardized(layer.x, range(2, layer.x.rank), layer["epsilon"])
    return result * _by_channel(layer, 1) + _by_channel(layer, 2)


def read_group_normalization(layer: Layer) -> Value:
    """Before opset 21 it has a scale and a bias for each group, and from then for each channel."""
    x, groups = layer.x, layer["num_groups"]
    grouped = x.reshape((x.shape[0], groups, -1, *x.shape[2:]))
    result, *_ = _standardized(grouped, range(2, grouped.rank), layer["epsilon"])
    shape = (groups, -1, *[1] * (x.rank - 2))
    result = result * layer.input(1).reshape(shape) + layer.input(2).reshape(shape)
    return result.reshape(x.shape)


def read_layer_normalization(layer: Layer) -> list[Value]:
    axes = range(layer.axis(), layer.x.rank)
    result, mean, inverse = _standardized(layer.x, axes, layer["epsilon"])
    return [broadcast_to(result * layer.input(1) + layer.input(2, 0), result.shape), mean, inverse]


def read_rms_normalization(layer: Layer) -> Value:
    x = layer.x
    mean_square = _mean(x * x, range(layer.axis(), x.rank))
    return x * apply("RSQRT", mean_square + layer["epsilon"]) * layer.input(1)


def read_lp_normalization(layer: Layer) -> Value:
    x, order = layer.x, layer["p"]
    if order not in (1, 2):
        raise ValueError(f"its p is {order}, and must be 1 or 2")
    total = reduce("SUM", x * x if order == 2 else apply("ABS", x), [layer.axis()], True)
    length = apply("SQRT", total) if order == 2 else total
    return x / where(length.equals(0), 1, length)


def read_local_response(layer: Layer) -> Value:
    x, size = layer.x, layer["size"]
    if size < 1:
        raise ValueError("its size must be positive")
    padded = pad_axis(x * x, 1, (size - 1) // 2, size // 2)
    mean_square = reduce("MEAN", unfold(padded, 1, Axis(size), 0), [2])
    return x * apply("POW", mean_square * layer["alpha"] + layer["bias"], -layer["beta"])


IMPORTERS: dict[str, Importer] = {
    "BatchNormalization": read_batch_normalization,
    "GroupNormalization": read_group_normalization,
    "InstanceNormalization": read_instance_normalization,
    "LRN": read_local_response,
    "LayerNormalization": read_layer_normalization,
    "LpNormalization": read_lp_normalization,
    "RMSNormalization": read_rms_normalization,
}
