"""Rewrite float layers into those that both LiteRT and TFLite Micro have in integers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from nnkiln.formats.network import Network, Value, apply, clip, concatenate, convolve
from nnkiln.formats.network import reduce as reduce_axes
from nnkiln.ir import Graph, Node, Shape, Tensor, ops
from nnkiln.ir.ops.functions import ROUNDINGS
from nnkiln.quantizer.axes import with_fewer_axes
from nnkiln.quantizer.recurrent import UNROLLERS
from nnkiln.quantizer.settings import Settings

_MOST_PARTS = 10
"""In one of TFLite Micro's concatenations."""
_MOST_FACTORS = 8
_GELU_FLAT = 4.0
"""Beyond this, the gate is within 0.0001 of 0 or 1."""


def substitute_equivalents(graph: Graph, settings: Settings) -> Graph:
    network, nodes = Network(), []
    pending = list(reversed(graph.nodes))
    while pending:
        node = pending.pop()
        network.position, network.name = node.layers[-1], node.name
        values = _equivalent(node, [Value.of(network, t) for t in node.inputs], settings)
        for value, output in zip(values, node.outputs, strict=False):
            laid = value.laid()
            network.nodes.append(Node(ops.Reshape(output.shape), (laid,), (output,), node.layers))
        if not values:
            nodes.append(node)
        # What was made may need rewriting in its turn.
        pending += reversed(network.nodes)
        network.nodes.clear()
    return replace(graph, nodes=tuple(nodes))


def carry_clamps(graph: Graph) -> Graph:
    """Fuse each lone clamp into a product with 1.

    TFLite Micro lacks RELU_N1_TO_1, and its RELU6 ignores the output's scale.
    """
    one = Tensor("one", (), np.dtype(np.float32), data=np.ones((), np.float32))
    nodes = (
        replace(n, op=ops.Mul(ops.Activation[n.op.name], None), inputs=(*n.inputs, one))
        if n.op.name in ("RELU6", "RELU_N1_TO_1")
        else n
        for n in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def _equivalent(node: Node, values: Sequence[Value], settings: Settings) -> Sequence[Value]:
    """The node's outputs computed in another way, or none if it is to stay."""
    op = node.op
    if type(op) in UNROLLERS:
        return UNROLLERS[type(op)](op, *values)
    if fewer := with_fewer_axes(node, values):
        return [fewer]
    if op.name in ROUNDINGS.values():
        # TFLite has no such layer, and quantizing rounds more coarsely.
        return values
    match op:
        case ops.Concatenation() if len(values) > _MOST_PARTS:
            starts = range(0, len(values), _MOST_PARTS)
            parts = [concatenate(values[n : n + _MOST_PARTS], op.axis) for n in starts]
            return [concatenate(parts, op.axis)]
        case ops.AveragePool2D() if _is_global(op.window, values[0].shape):
            # Unlike a pool, a mean may have a finer scale than its input.
            return [clip(reduce_axes("MEAN", values[0], [1, 2], True), *op.activation.bounds)]
        case ops.FullyConnected() if settings.weights == "int4" and values[1].data is not None:
            return [_as_convolution(op, *values)]
        case ops.Tile():
            tiled = values[0]
            for axis, times in enumerate(op.multiples):
                tiled = concatenate([tiled] * times, axis)
            return [tiled]
        case ops.Elementwise(name="SIGN"):
            (x,) = values
            return [(x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)]
        case ops.AlongAxes(name="REDUCE_ANY"):
            none = reduce_axes("REDUCE_ALL", apply("LOGICAL_NOT", values[0]), op.axes, True)
            return [apply("LOGICAL_NOT", none)]
        case ops.Elementwise() | ops.Mul() if node.output.dtype.kind == "f":
            value = _function(op, values, settings)
            if value is not None and op.activation is not ops.Activation.NONE:
                value = apply(op.activation.name, value)
            return [] if value is None else [value]
    return []


def _is_global(window: ops.Window, shape: Shape) -> bool:
    return not window.padded and (window.rows.taps, window.columns.taps) == shape[1:3]


def _as_convolution(op: ops.FullyConnected, rows: Value, weights: Value, bias: Value) -> Value:
    """TFLite Micro's dense layer allows 4-bit weights only one scale in all."""
    units, depth = weights.shape
    taps, pixels = weights.reshape((units, 1, 1, depth)), rows.reshape((1, -1, 1, depth))
    return pixels.moved(ops.Conv2D(ops.Window(), 1, op.activation, None), taps.laid(), bias.tensor)


def _function(
    op: ops.Elementwise | ops.Mul, values: Sequence[Value], settings: Settings
) -> Value | None:
    x, last = values[0], values[-1].data
    match op.name:
        case "ADD_N":
            return reduce(operator.add, values)
        case "NEG":
            return x * -1
        case "SQUARE":
            return x * x
        case "POW" if last is not None and last.size == 1:
            return _power(x, last.item())
        case "DIV" if last is not None and last.all():
            return x * (1 / last)
        case "GELU":
            return _gelu(x)
        case "HARD_SWISH" if settings.activations == "int16":
            return x * (apply("RELU6", x + 3) * (1 / 6))
        case "PRELU" if settings.activations == "int16":
            return apply("RELU", x) * (1 - values[1]) + x * values[1]
        case "MUL":
            return _scaled_channels(*sorted(values, key=lambda value: value.data is not None))
    return None


def _power(x: Value, power: float) -> Value | None:
    """TFLite Micro has no POW."""
    if abs(power) == 0.5:
        return apply("SQRT" if power > 0 else "RSQRT", x)
    if power % 1:
        return apply("EXP", apply("LOG", x) * power)
    if not 0 < abs(power) <= _MOST_FACTORS:
        return None
    product = reduce(operator.mul, [x] * int(abs(power)))
    return product if power > 0 else 1 / product


def _scaled_channels(image: Value, factors: Value) -> Value | None:
    """As a depthwise layer, a lone batch normalization has a scale for each factor."""
    suits = image.rank == 4 and factors.shape[-1:] == image.shape[-1:] == (factors.size,)
    if factors.data is None or not suits or factors.size == 1:
        return None
    return convolve(image, factors.reshape((-1, 1, 1, 1)), [ops.Axis()] * 2, factors.size)


def _gelu(x: Value) -> Value:
    """The usual cubic, in a sigmoid. Clamping first keeps every value in a narrow range."""
    unit = apply("RELU_N1_TO_1", x * (1 / _GELU_FLAT))
    slope = 2 * _GELU_FLAT * math.sqrt(2 / math.pi)
    return x * apply("LOGISTIC", unit * (unit * unit * (slope * 0.044715 * _GELU_FLAT**2) + slope))
