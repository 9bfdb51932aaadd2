"""Elementwise operators, normalizations, reductions and products of matrices."""

from __future__ import annotations

import functools
import operator
from functools import partial

import numpy as np

from nnkiln.formats import network as net
from nnkiln.formats.network import Value, apply, decompositions
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tensorflow.layer import Importer, Layer
from nnkiln.ir.ops.functions import FUNCTIONS

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

_ROWS = {
    **{name: name.upper() for name in ("Abs", "Add", "Ceil", "Cos", "Div", "Elu", "Equal", "Exp")},
    **{name: name.upper() for name in ("Floor", "Greater", "Less", "Log", "Maximum", "Minimum")},
    **{name: name.upper() for name in ("Mul", "Neg", "Pow", "Relu", "Relu6", "Round", "Rsqrt")},
    **{name: name.upper() for name in ("Sign", "Sin", "Sqrt", "Square", "Sub", "Tanh")},
    "AddV2": "ADD",
    "FloorDiv": "FLOOR_DIV",
    "FloorMod": "FLOOR_MOD",
    "GreaterEqual": "GREATER_EQUAL",
    "LessEqual": "LESS_EQUAL",
    "LogicalAnd": "LOGICAL_AND",
    "LogicalNot": "LOGICAL_NOT",
    "LogicalOr": "LOGICAL_OR",
    "NotEqual": "NOT_EQUAL",
    "RealDiv": "DIV",
    "Sigmoid": "LOGISTIC",
    "SquaredDifference": "SQUARED_DIFFERENCE",
}
_REDUCTIONS = {
    "All": "REDUCE_ALL",
    "Any": "REDUCE_ANY",
    "Max": "REDUCE_MAX",
    "Mean": "MEAN",
    "Min": "REDUCE_MIN",
    "Prod": "REDUCE_PROD",
    "Sum": "SUM",
}


def _function(row: str, layer: Layer) -> Value:
    count = FUNCTIONS[row].operands if row in FUNCTIONS else 2
    return apply(row, *(layer[position] for position in range(count or 1)))


def _real(layer: Layer) -> Value:
    if layer[0].dtype.kind != "f":
        raise UnsupportedError(f"on {layer[0].dtype}")
    return layer[0]


def _clip(layer: Layer) -> Value:
    low, high = layer[1].data, layer[2].data
    if low is not None and high is not None and low.ndim == high.ndim == 0:
        return net.clip(layer[0], low.item(), high.item())
    return apply("MAXIMUM", apply("MINIMUM", layer[0], layer[2]), layer[1])


def _select(layer: Layer) -> Value:
    """The older operator matches a condition of one axis with the first."""
    condition = layer[0]
    if layer.node.op == "Select" and condition.rank == 1:
        condition = condition.reshape((-1, *[1] * (layer[1].rank - 1)))
    return net.where(condition, layer[1], layer[2])


def _normalized(image: Value, mean: Value, factor: Value, offset: Value) -> Value:
    return image * factor + (offset - mean * factor)


def _batch_norm(layer: Layer) -> Value:
    """A graph frozen in training mode normalizes by each batch's own statistics."""
    image, mean, variance = layer.image(), layer[3], layer[4]
    if layer.node.flag("is_training", True):
        axes = range(image.rank - 1)
        mean = net.reduce("MEAN", image, axes)
        variance = net.reduce("MEAN", apply("SQUARED_DIFFERENCE", image, mean), axes)
    factor = layer[1] * apply("RSQRT", variance + layer.node.real("epsilon", 1e-4))
    return layer.restored(_normalized(image, mean, factor, layer[2]))


def _global_batch_norm(layer: Layer) -> Value:
    factor = apply("RSQRT", layer[2] + layer.node.real("variance_epsilon"))
    if layer.node.flag("scale_after_normalization", None):
        factor = factor * layer[4]
    return _normalized(layer[0], layer[1], factor, layer[3])


def _local_response(layer: Layer) -> Value:
    node, image = layer.node, layer.ranked(0, 4)
    channels = image.shape[3]
    radius = min(node.integer("depth_radius", 5), channels - 1)
    if not 0 <= radius <= 64:
        raise UnsupportedError(f"with a radius of {radius}")
    squares = net.pad_axis(image * image, 3, radius, radius)
    shifted = (squares.along(3, slice(n, n + channels)) for n in range(2 * radius + 1))
    sums = functools.reduce(operator.add, shifted) * node.real("alpha", 1) + node.real("bias", 1)
    return image * apply("POW", sums, -node.real("beta", 0.5))


def _reduction(name: str, layer: Layer) -> Value:
    return net.reduce(name, layer[0], layer.integers(1, "axes"), layer.node.flag("keep_dims"))


def _position(name: str, layer: Layer) -> Value:
    positions = net.first_position(name, layer[0], layer.integer(1, "axis"))
    node = layer.node
    return positions.astype(
        node.dtype("output_type") if "output_type" in node.attributes else np.int64
    )


def _matmul(flags: tuple[str, str], layer: Layer) -> Value:
    left, right = (
        layer[position].moveaxis(-1, -2) if layer.node.flag(flag) else layer[position]
        for position, flag in enumerate(flags)
    )
    return net.matmul(left, right)


IMPORTERS: dict[str, Importer] = {
    **{op: partial(_function, row) for op, row in _ROWS.items()},
    **{op: partial(_reduction, name) for op, name in _REDUCTIONS.items()},
    **{f"BatchMatMul{v}": partial(_matmul, ("adj_x", "adj_y")) for v in ("", "V2", "V3")},
    **{f"FusedBatchNorm{v}": _batch_norm for v in ("", "V2", "V3")},
    "AddN": lambda layer: functools.reduce(operator.add, layer.values[1:], layer[0]),
    "ArgMax": partial(_position, "ARG_MAX"),
    "ArgMin": partial(_position, "ARG_MIN"),
    "BatchNormWithGlobalNormalization": _global_batch_norm,
    "BiasAdd": lambda layer: layer.restored(layer.image() + layer.ranked(1, 1)),
    "BiasAddV1": partial(_function, "ADD"),
    "Cast": lambda layer: layer[0].astype(layer.node.dtype("DstT")),
    "ClipByValue": _clip,
    "Erf": lambda layer: decompositions.erf(_real(layer)),
    "Erfc": lambda layer: 1 - decompositions.erf(_real(layer)),
    "LRN": _local_response,
    "LeakyRelu": lambda layer: apply(
        "LEAKY_RELU", layer[0], parameter=layer.node.real("alpha", 0.2)
    ),
    "LogSoftmax": lambda layer: net.softmax(_real(layer), -1, logarithmic=True),
    "MatMul": partial(_matmul, ("transpose_a", "transpose_b")),
    "Reciprocal": lambda layer: 1 / layer[0],
    "Select": _select,
    "SelectV2": _select,
    "Selu": lambda layer: decompositions.elu(_real(layer), _SELU_ALPHA) * _SELU_SCALE,
    "Softmax": lambda layer: net.softmax(_real(layer), -1),
    "Softplus": lambda layer: decompositions.softplus(_real(layer)),
}
