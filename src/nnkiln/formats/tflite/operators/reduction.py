"""Operators over whole axes: reductions, CUMSUM, SOFTMAX and the other normalizations."""

from __future__ import annotations

import math
from functools import partial
from itertools import product

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.reading import UnsupportedError, resolve_axis
from nnkiln.formats.tflite.draft import Draft, Exporter, integers
from nnkiln.formats.tflite.layer import Imported, Importer, Layer, alike, quantized
from nnkiln.formats.tflite.operators.options import read_activation
from nnkiln.ir import Node, Operator, Tensor
from nnkiln.ir.ops import Activation, AlongAxes, Mean, Softmax
from nnkiln.ir.ops.arithmetic import integer_softmax, mean_requantization
from nnkiln.ir.ops.fixed_point import checked_split
from nnkiln.ir.ops.functions import BYTES, FLOAT, NUMBERS, SCALED, WHOLE
from nnkiln.ir.ops.reduction_formulas import REDUCTIONS, running_sum
from nnkiln.ir.ops.scaled_functions import Call
from nnkiln.ir.ops.softmax import INT16_DIFFERENCE_SCALE

_REDUCERS = {
    "REDUCE_ALL": ("bool",),
    "REDUCE_ANY": ("bool",),
    "REDUCE_MAX": NUMBERS,
    "REDUCE_MIN": NUMBERS,
    "REDUCE_PROD": (*FLOAT, *WHOLE),
    "SUM": NUMBERS,
}
_MOST_SQUARES = (2**31 - 1) // 255**2


def _axes(layer: Layer) -> tuple[tuple[int, ...], bool]:
    rank = len(layer.input(0).shape)
    named = {resolve_axis(axis, rank) for axis in layer.integers(1, "axes")}
    return tuple(sorted(named)), bool(layer.options("ReducerOptions").keepDims)


def _along(name: str, layer: Layer, axes: tuple[int, ...], keep_dims: bool = False) -> Imported:
    source = layer.input(0)
    count = math.prod(source.shape[axis] for axis in axes)
    term = REDUCTIONS[name](Call((source,), layer.output), count)
    return AlongAxes(name, term, axes, keep_dims), (source,)


def _require(output: Tensor, steps: int, zero_point: int) -> None:
    """Some operators' integer methods fix their output's quantization."""
    scale = quantized(output).scale
    if output.zero_point != zero_point or not math.isclose(scale, 1 / steps, rel_tol=1e-3):
        raise UnsupportedError(
            f"whose output does not have scale 1/{steps} and zero point {zero_point}"
        )


def read_mean(layer: Layer) -> Imported:
    source, (axes, keep_dims) = layer.input(0), _axes(layer)
    if source.dtype.itemsize > 2:
        return Mean(axes, keep_dims, None), (source,)
    requantization = mean_requantization(quantized(source), quantized(layer.output), axes)
    return Mean(axes, keep_dims, requantization), (source,)


def read_reducer(name: str, layer: Layer) -> Imported:
    source, output = layer.input(0), layer.output
    if source.dtype.name in SCALED and name != "SUM" and source.quantization != output.quantization:
        raise UnsupportedError("that changes the scale or zero point")
    return _along(name, layer, *_axes(layer))


def read_position(name: str, layer: Layer) -> Imported:
    return _along(name, layer, (resolve_axis(layer.integer(1, "axis"), len(layer.input(0).shape)),))


def read_cumsum(layer: Layer) -> Imported:
    source, output, options = layer.input(0), layer.output, layer.options("CumsumOptions")
    if source.dtype == np.int8:
        source, output = quantized(source), quantized(output)
    axes = (resolve_axis(layer.integer(1, "axis"), len(source.shape)),)
    reverse, exclusive = bool(options.reverse), bool(options.exclusive)
    term = running_sum(Call((source,), output), exclusive)
    return AlongAxes("CUMSUM", term, axes, reverse=reverse, exclusive=exclusive), (source,)


def read_l2_normalization(layer: Layer) -> Imported:
    source, output = layer.input(0), layer.output
    axis = resolve_axis(-1, len(source.shape))
    if read_activation(layer.options("L2NormOptions")) is not Activation.NONE:
        raise UnsupportedError("with a fused activation")
    if source.dtype.kind != "f":
        _require(output, 128, np.iinfo(output.dtype).min + 128)
        if quantized(source).shape[axis] > _MOST_SQUARES:
            raise UnsupportedError(f"over more than {_MOST_SQUARES:,} values")
    return _along("L2_NORMALIZATION", layer, (axis,))


def read_log_softmax(layer: Layer) -> Imported:
    source, output = layer.input(0), layer.output
    if source.dtype.kind != "f":
        _require(output, 16, np.iinfo(quantized(source).dtype).max)
    return _along("LOG_SOFTMAX", layer, (resolve_axis(-1, len(source.shape)),))


def write_along(draft: Draft, op: Mean | AlongAxes, node: Node) -> None:
    inputs, options = node.inputs, None
    if op.name == "MEAN" or op.name in _REDUCERS:
        inputs += (integers(f"{node.name}/axes", op.axes),)
        options = schema.ReducerOptionsT(keepDims=op.keep_dims)
    elif op.name in ("ARG_MAX", "ARG_MIN", "CUMSUM"):
        inputs += (integers(f"{node.name}/axis", op.axes[0]),)
        if isinstance(op, AlongAxes) and op.name == "CUMSUM":
            options = schema.CumsumOptionsT(op.exclusive, op.reverse)
        else:
            kind = schema.ArgMaxOptionsT if op.name == "ARG_MAX" else schema.ArgMinOptionsT
            options = kind(getattr(schema.TensorType, node.output.dtype.name.upper()))
    draft.add(op.name, inputs, node.outputs, options)


def read_softmax(layer: Layer) -> Imported:
    logits, output = layer.input(0), layer.output
    beta = layer.options("SoftmaxOptions").beta
    if not 0 < beta < math.inf:
        raise ValueError(f"its beta is {beta}, which is no positive number")
    if logits.dtype.kind == "f":
        return Softmax(beta, 0, 0), (logits,)
    if quantized(logits).dtype == np.int16:
        _require(output, 2**15, 0)
        scale = min(logits.scale * beta / INT16_DIFFERENCE_SCALE, 2**29)
        return Softmax(beta, *checked_split(scale)), (logits,)
    limits = np.iinfo(output.dtype)
    _require(output, 2**limits.bits, limits.min)
    return integer_softmax(logits, beta), (logits,)


def write_softmax(draft: Draft, op: Softmax, node: Node) -> None:
    draft.add(op.name, node.inputs, node.outputs, schema.SoftmaxOptionsT(beta=op.beta))


IMPORTERS = {
    **{name: Importer(partial(read_reducer, name), alike(*_REDUCERS[name])) for name in _REDUCERS},
    **{
        name: Importer(partial(read_position, name), tuple(product((*NUMBERS, "bool"), WHOLE)))
        for name in ("ARG_MAX", "ARG_MIN")
    },
    "CUMSUM": Importer(read_cumsum, alike(*FLOAT, "int8", *WHOLE)),
    "L2_NORMALIZATION": Importer(read_l2_normalization, alike(*FLOAT, *BYTES)),
    "LOG_SOFTMAX": Importer(read_log_softmax, alike(*FLOAT, *BYTES)),
    "MEAN": Importer(read_mean, alike(*FLOAT, *SCALED, "int32")),
    "SOFTMAX": Importer(read_softmax, (*alike(*FLOAT, *SCALED), ("int8", "int16"))),
}
EXPORTERS: dict[type[Operator], Exporter] = {
    Mean: write_along,
    AlongAxes: write_along,
    Softmax: write_softmax,
}
