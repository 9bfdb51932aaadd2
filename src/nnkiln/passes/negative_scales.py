"""Leave no negative multiplier, so that every kernel's requantization rises with its sum."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnkiln.ir import Array, Graph, Node, Quantization, Tensor, ops
from nnkiln.ir.ops.functions import function
from nnkiln.ir.ops.scaled_functions import Call


def remove_negative_scales(graph: Graph) -> Graph:
    """Negate the sum of each channel whose weights have a negative scale, and that scale.

    The product of the two, which is all that is rounded, stays the same. A sum is negated through
    its weights and bias. If one of those weights is -128, which has no negative, it is negated
    through the input instead: the layer then runs on both signs, and each channel takes its own.
    """
    return replace(graph, nodes=tuple(new for node in graph.nodes for new in _rewritten(node)))


def _rewritten(node: Node) -> Iterator[Node]:
    op = node.op
    if not (isinstance(op, ops.WeightedSum) and op.requantization):
        yield node
        return
    source, weights, bias = node.inputs
    multipliers = op.requantization.multipliers
    if min(multipliers) >= 0:
        yield node
        return
    assert weights.quantization
    negative = np.broadcast_to(np.array(multipliers) < 0, bias.shape)
    scaling = replace(op.requantization, multipliers=tuple(map(abs, multipliers)))
    op = replace(op, requantization=scaling)  # type: ignore[type-var]
    scales = tuple(map(abs, weights.quantization.scales))
    weights = replace(weights, quantization=replace(weights.quantization, scales=scales))
    bias = _negated(bias, negative, 0)
    stored = np.compress(negative, np.asarray(weights.data), op.channel_axis)
    if stored.min() > -(2 ** (op.weight_bits - 1)):
        inputs = source, _negated(weights, negative, op.channel_axis), bias
        yield replace(node, op=op, inputs=inputs)
        return

    # Inverting the bits of a value and of its zero point negates their difference.
    mirror = Quantization((source.scale,), (~source.zero_point,))
    inverted = replace(source, name=f"{source.name}/negated", quantization=mirror, data=None)
    table = ~np.arange(256, dtype=np.uint8).view(np.int8)
    yield Node(ops.Table(table), (source,), (inverted,), node.layers)
    sides = [replace(node.output, name=f"{node.name}/{sign}") for sign in ("negative", "positive")]
    for operand, side in zip((inverted, source), sides, strict=True):
        yield Node(op, (operand, weights, bias), (side,), node.layers)
    choice = (Tensor(f"{node.name}/signs", bias.shape, negative.dtype, data=negative), *sides)
    yield Node(function("SELECT_V2", Call(choice, node.output)), choice, node.outputs, node.layers)


def _negated(constant: Tensor, channels: Array, axis: int) -> Tensor:
    data = np.asarray(constant.data)
    chosen = channels.reshape(-1, *[1] * (data.ndim - 1 - axis))
    return replace(constant, data=np.where(chosen, -data, data))
