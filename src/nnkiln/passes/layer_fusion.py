"""Move what follows a float layer into it: scales, offsets and activations."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.ir import Array, Dequantized, Graph, Node, Tensor, ops
from nnkiln.ir.ops import Activation

_CLAMPING = (ops.WeightedSum, ops.Add, ops.Sub, ops.Mul, ops.Pool2D)


def fuse_layers(graph: Graph) -> Graph:
    """Fold batch normalization and biases into weights, and fuse activations.

    A layer takes in its only reader, even across reshapes. The reader is left as a reshape.
    """
    nodes = list(graph.nodes)
    places = {tensor: index for index, node in enumerate(nodes) for tensor in node.outputs}

    def writer(tensor: Tensor) -> int | None:
        while tensor in places and len(graph.consumers[tensor]) == 1:
            if tensor in graph.results:
                break
            if not isinstance(nodes[places[tensor]].op, ops.Reshape):
                return places[tensor]
            (tensor,) = nodes[places[tensor]].inputs
        return None

    for index, node in enumerate(graph.nodes):
        computed = [tensor for tensor in node.inputs if tensor.data is None]
        if not isinstance(node.op, ops.Pointwise) or len(computed) != 1:
            continue
        (source,) = computed
        place = writer(source) if source.dtype == node.output.dtype == np.float32 else None
        if place is None or source.size != node.output.size:
            continue
        if fused := _fused(nodes[place], node):
            nodes[place] = replace(
                fused, layers=(*sorted({*node.layers} - {*fused.layers}), *fused.layers)
            )
            nodes[index] = replace(node, op=ops.Reshape(node.output.shape), inputs=(source,))
    return replace(graph, nodes=tuple(nodes))


def _fused(first: Node, second: Node) -> Node | None:
    op = first.op
    if not isinstance(op, _CLAMPING) or op.activation is not Activation.NONE:
        return None
    if second.op.name in Activation.__members__:
        return replace(first, op=replace(op, activation=Activation[second.op.name]))  # type: ignore[type-var]
    affine = affine_of(second, first.output.shape[-1]) if isinstance(op, ops.WeightedSum) else None
    if affine is None or any(tensor.data is None for tensor in first.inputs[1:]):
        return None
    assert isinstance(op, ops.WeightedSum)
    (factors, offsets), (source, weights, bias) = affine, first.inputs
    by_channel = factors.reshape(-1, *[1] * (len(weights.shape) - 1 - op.channel_axis))
    with np.errstate(all="ignore"):
        taps = (np.asarray(weights.data) * by_channel).astype(np.float32)
        sums = (np.asarray(bias.data) * factors + offsets).astype(np.float32)
    if not (np.isfinite(taps).all() and np.isfinite(sums).all()):
        return None
    if (factors != 1).any():
        weights = replace(weights, data=taps)
        if isinstance(weights, Dequantized):
            weights = replace(weights, scales=weights.scales * np.abs(by_channel))
    return replace(first, inputs=(source, weights, replace(bias, data=sums)))


def constant_by_channel(node: Node, channels: int) -> Array | None:
    """A node's one constant, if it repeats with the channel in the order of the node's output."""
    constants = [tensor.data for tensor in node.inputs if tensor.data is not None]
    if len(constants) != 1:
        return None
    (values,) = constants
    if values.size > 1:
        if node.output.size % channels:
            return None
        values = np.broadcast_to(values, node.output.shape).reshape(-1, channels)
        if (values != values[0]).any():
            return None
    return np.broadcast_to(values.flat[:channels], channels)


def affine_of(node: Node, channels: int) -> tuple[Array, Array] | None:
    """The factor and the offset for each channel, if that is all that a node does to its input."""
    constant = constant_by_channel(node, channels)
    if constant is None or getattr(node.op, "activation", None) is not Activation.NONE:
        return None
    values, leads = constant.astype(np.float64), node.inputs[0].data is not None
    ones = np.ones(channels)
    match node.op.name:
        case "ADD":
            return ones, values
        case "SUB":
            return (-ones, values) if leads else (ones, -values)
        case "MUL":
            return values, np.zeros(channels)
        case "DIV" if not leads and values.all():
            return 1 / values, np.zeros(channels)
    return None
