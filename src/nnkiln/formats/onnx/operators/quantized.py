"""QuantizeLinear, DequantizeLinear, and the operators that stand for a layer between the two.

Each is read as its definition in real numbers. `finish` then finds the integer layers, so the QDQ
and the QOperator form of a model give the same graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import TensorProto

from nnkiln.formats.network import Value, apply, arange, reduce, take
from nnkiln.formats.network.quantized import Steps, dequantize, quantize
from nnkiln.formats.onnx.container import Narrow, stored_type, type_name
from nnkiln.formats.onnx.layer import Importer, Item, Layer, Results, as_value
from nnkiln.formats.reading import UnsupportedError, resolve_axis
from nnkiln.ir import Shape

MOVERS = (
    "Concat",
    "DepthToSpace",
    "Expand",
    "Flatten",
    "Gather",
    "MaxPool",
    "Reshape",
    "Slice",
    "SpaceToDepth",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
)
"""These only choose among their values, and so can work on the reals that those stand for."""


def moving_steps(importer: Importer) -> Importer:
    def read(layer: Layer) -> Results:
        first = layer.item(0)
        if not isinstance(first, Steps):
            return importer(layer)
        items = [i.real if isinstance(i, Steps) and i.is_like(first) else i for i in layer.items]
        if any(getattr(item, "dtype", None) == first.dtype for item in items):
            return importer(layer)
        results = importer(replace(layer, items=tuple(items)))
        values = map(as_value, results if isinstance(results, Sequence) else [results])
        return [replace(first, real=v) if v.dtype.kind == "f" else v for v in values]

    return read


def clipping_steps(importer: Importer) -> Importer:
    """Exporters narrow 8 bits to fewer by a Clip between QuantizeLinear and DequantizeLinear."""

    def read(layer: Layer) -> Results:
        steps, bounds = layer.item(0), (layer.optional(1), layer.optional(2))
        if not isinstance(steps, Steps) or any(each and each.data is None for each in bounds):
            return importer(layer)
        scale, zero = (layer.constant(*pair) for pair in steps.parameters)
        reals = (each and dequantize(each, scale, zero) for each in bounds)
        return replace(steps, real=layer.scope.call("Clip", [steps.real, *reals], {}))

    return read


def _spread(parameter: Value, shape: Shape, axis: int, block: int = 0) -> Value:
    """A scale or a zero point for all, for each position on an axis or for each block on it."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = resolve_axis(axis, len(shape))
    if block > 0 and parameter.rank == len(shape):
        parameter = take(parameter, arange(shape[axis]) // block, axis)
    elif parameter.rank == 1:
        parameter = parameter.reshape((-1, *[1] * (len(shape) - 1 - axis)))
    pairs = zip(parameter.shape[::-1], shape[::-1], strict=False)
    if parameter.rank > len(shape) or any(own not in (1, length) for own, length in pairs):
        raise ValueError(f"its scales or zero points do not suit shape {shape}")
    return parameter


def _operand(layer: Layer, position: int) -> Value | Steps:
    item = layer.item(position)
    return item if isinstance(item, Steps) else layer.input(position)


def _real(layer: Layer, position: int, axis: int = 1, block: int = 0) -> Value:
    """From three inputs: integers, their scale and their zero point."""
    stored, shape = _operand(layer, position), layer.shape(position)
    zero = layer.optional(position + 2) or layer.constant(0, stored.dtype)
    scale, zero = (_spread(v, shape, axis, block) for v in (layer.input(position + 1), zero))
    narrow = isinstance(stored, Value) and isinstance(stored.tensor, Narrow)
    return dequantize(stored, scale, zero, 4 if narrow else 8)


def _stored(layer: Layer, real: Value, position: int, default: int, axis: int = 1) -> Value | Steps:
    """By two inputs, a scale and a zero point. `default` is the type if the second is left out."""
    zero = layer.optional(position + 1)
    dtype, bits = stored_type(default)
    if zero is not None:
        dtype = zero.dtype
        bits = zero.tensor.bits if isinstance(zero.tensor, Narrow) else 8 * dtype.itemsize
    if dtype.kind not in "iu":
        raise UnsupportedError("to a type of float")
    pair = (layer.input(position), zero or layer.constant(0, dtype))
    block = layer["block_size"] if isinstance(layer["block_size"], int) else 0
    scale, zero = (_spread(each, real.shape, axis, block) for each in pair)
    result = quantize(real.astype(np.float32), scale.astype(np.float32), zero, bits)
    if bits < 8 and isinstance(result, Value) and (data := result.data) is not None:
        name = result.tensor.name
        return Value.of(real.network, Narrow(name, data.shape, dtype, data=data, bits=bits))
    return result


def read_quantize(layer: Layer) -> Item:
    if layer["precision"] and type_name(layer["precision"]) != "float32":
        raise UnsupportedError(f"that divides in {type_name(layer['precision'])}")
    return _stored(
        layer, layer.x, 1, layer["output_dtype"] or TensorProto.UINT8, layer.get("axis", 1)
    )


def read_dequantize(layer: Layer) -> Value:
    return _real(layer, 0, layer.get("axis", 1), layer.get("block_size", 0))


def _like_first(layer: Layer, real: Value, position: int) -> Value | Steps:
    return _stored(
        layer,
        real,
        position,
        TensorProto.INT8 if _operand(layer, 0).dtype == np.int8 else TensorProto.UINT8,
    )


def _bias(layer: Layer, position: int, scales: tuple[int, int]) -> Value | None:
    bias = layer.optional(position)
    first, second = (layer.input(each).reshape((-1,)) for each in scales)
    return bias and bias.astype(np.float32) * (first * second)


def _call(layer: Layer, operator: str, x: Value, *more: Value | None) -> Value:
    """onnxruntime's operators may take images with their channels last."""
    attributes = {k: v for k, v in layer.attributes.items() if k != "channels_last"}
    if layer["channels_last"]:
        return layer.scope.call(operator, [x.moveaxis(-1, 1), *more], attributes).moveaxis(1, -1)
    return layer.scope.call(operator, [x, *more], attributes)


def read_conv(layer: Layer) -> Item:
    operands = _real(layer, 3, axis=0), _bias(layer, 8, (1, 4))
    return _like_first(layer, _call(layer, "Conv", _real(layer, 0), *operands), 6)


def read_max_pool(layer: Layer) -> Value:
    return layer.scope.call("MaxPool", [layer.x.moveaxis(-1, 1)], layer.attributes).moveaxis(1, -1)


def read_matmul(layer: Layer) -> Item:
    product = layer.scope.call("MatMul", [_real(layer, 0, -2), _real(layer, 3, -1)], {})
    return _stored(layer, product, 6, TensorProto.UINT8, -2)


def read_gemm(layer: Layer) -> Item:
    weights = _real(layer, 3, 0 if layer["transB"] else 1)
    attributes = {**layer.attributes, "beta": layer.get("alpha", 1.0)}
    real = layer.scope.call("Gemm", [_real(layer, 0), weights, _bias(layer, 6, (1, 4))], attributes)
    return real if layer.item(7) is None else _like_first(layer, real, 7)


def read_between(operator: str, count: int, layer: Layer) -> Item:
    """onnxruntime's operators that have three inputs for each operand, and two for the result."""
    operands = [_real(layer, 3 * number) for number in range(count)]
    return _like_first(layer, _call(layer, operator, *operands), 3 * count)


def read_softmax(layer: Layer) -> Item:
    x, axis, opset = _real(layer, 0), layer.get("axis", -1), layer.get("opset", 13)
    if not (isinstance(axis, int) and isinstance(opset, int)):
        raise ValueError("one of its attributes has the wrong type")
    axis = resolve_axis(axis, x.rank)
    rows = x.reshape((*x.shape[:axis], -1)) if opset < 13 else x
    shares = layer.scope.call("Softmax", [rows], {"axis": axis})
    return _like_first(layer, shares.reshape(x.shape), 3)


def read_concat(layer: Layer) -> Item:
    parts = [_real(layer, position) for position in range(2, len(layer.items), 3)]
    return _stored(layer, layer.scope.call("Concat", parts, layer.attributes), 0, TensorProto.UINT8)


def read_where(layer: Layer) -> Item:
    chosen = layer.scope.call("Where", [layer.x, _real(layer, 1), _real(layer, 4)], {})
    return _stored(layer, chosen, 7, TensorProto.UINT8)


def read_standard(operator: str, read: Callable[[Layer], Item], layer: Layer) -> Item:
    """onnxruntime's own names for the two conversions, from before ONNX had all their types."""
    if set(layer.attributes) - {"axis"} or not isinstance(layer.get("axis", 1), int):
        raise ValueError(f"it does not have the attributes of {operator}")
    return read(layer)


def read_integer_product(operator: str, axes: tuple[int, int], layer: Layer) -> Value:
    """Sum in float32, which is exact below 2**24. Past that, the input goes four bits at a time."""
    left, right = (
        dequantize(
            value,
            value.constant(1, np.float32),
            _spread(layer.optional(2 + n) or value.constant(0), value.shape, axes[n]),
        )
        for n, value in enumerate((layer.x, layer.input(1)))
    )
    sizes = (
        apply("ABS", right) if right.data is not None else right.constant(np.full(right.shape, 255))
    )
    summed = range(1, right.rank) if operator == "Conv" else [-min(right.rank, 2)]
    gain = float(np.max(np.asarray(reduce("SUM", sizes, summed).settled().data), initial=0))

    def product(part: Value) -> Value:
        return layer.scope.call(operator, [part, right], layer.attributes).astype(np.int32)

    if 255 * gain <= 2**24:
        return product(left)
    if not 16 * gain <= 2**24:
        raise UnsupportedError("with sums of more than 28 bits")
    high = apply("FLOOR", left * (1 / 16))
    return product(high) * 16 + product(left - high * 16)


_MICROSOFT: dict[str, Importer] = {
    **{f"QLinear{name}": partial(read_between, name, 2) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": partial(read_between, name, 1)
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
    },
    "DequantizeLinear": partial(read_standard, "DequantizeLinear", read_dequantize),
    "NhwcMaxPool": moving_steps(read_max_pool),
    "QGemm": read_gemm,
    "QLinearConcat": read_concat,
    "QLinearConv": read_conv,
    "QLinearSoftmax": read_softmax,
    "QLinearWhere": read_where,
    "QuantizeLinear": partial(read_standard, "QuantizeLinear", read_quantize),
}

IMPORTERS: dict[str, Importer] = {
    "ConvInteger": partial(read_integer_product, "Conv", (1, 0)),
    "DequantizeLinear": read_dequantize,
    "MatMulInteger": partial(read_integer_product, "MatMul", (-2, -1)),
    "QLinearConv": read_conv,
    "QLinearMatMul": read_matmul,
    "QuantizeLinear": read_quantize,
    **{f"com.microsoft.{name}": importer for name, importer in _MICROSOFT.items()},
}
