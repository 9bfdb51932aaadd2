"""Remove channels that training left constant."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.ir import Array, Graph, Node, Tensor, ops
from nnkiln.passes.intervals import (
    Interval,
    channel_intervals,
    channel_weights,
    data_inputs,
    keeps_channels,
    reads_padding,
)


def fold_constant_channels(graph: Graph) -> Graph:
    """Drop each channel that is constant or unused wherever channels are mixed.

    Tensors joined by channel-wise layers (depthwise, pools, adds) form a family that keeps the same
    channels. A convolution or dense layer that reads a constant channel takes it into its bias,
    unless padding would make it differ at the edges.
    """
    intervals = channel_intervals(graph)
    kept: dict[Tensor, Array] = {}
    for family in _families(graph):
        needed = np.zeros(family[0].shape[-1], bool)
        for tensor in family:
            for reader in graph.consumers.get(tensor, ()):
                if not keeps_channels(reader):
                    needed |= _needed_by(reader, intervals[tensor], kept)
        needed[0] |= not needed.any()
        if not needed.all():
            kept.update(dict.fromkeys(family, np.flatnonzero(needed)))

    narrowed = {tensor: _narrowed(tensor, channels) for tensor, channels in kept.items()}
    nodes = (_rewritten(node, kept, narrowed, intervals) for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def _families(graph: Graph) -> list[list[Tensor]]:
    """The families that can lose channels, those nearest the outputs first."""
    seen: set[Tensor] = set()
    families = []
    for start in (tensor for node in reversed(graph.nodes) for tensor in node.outputs):
        if start in seen:
            continue
        family, closed = [start], True
        seen.add(start)
        for tensor in family:
            writer = graph.producers.get(tensor)
            closed &= writer is not None and tensor not in graph.results
            for node in filter(None, (writer, *graph.consumers.get(tensor, ()))):
                if keeps_channels(node):
                    joined = dict.fromkeys((*data_inputs(node), node.output))
                    family += [other for other in joined if other not in seen]
                    seen.update(joined)
                elif channel_weights(node) is None:
                    closed = False
        if closed:
            families.append(family)
    return families


def _needed_by(reader: Node, interval: Interval, kept: dict[Tensor, Array]) -> Array:
    weights = np.asarray(channel_weights(reader))[kept.get(reader.output, slice(None))]
    low, high = interval
    constant = (low == high) & (
        low == reader.inputs[0].zero_point if reads_padding(reader) else True
    )
    needed: Array = weights.any((0, 1)) & ~constant
    return needed


def _narrowed(tensor: Tensor, channels: Array) -> Tensor:
    shape = (*tensor.shape[:-1], len(channels))
    return replace(tensor, shape=shape, origin=(tensor, tuple(channels.tolist())))


def _rewritten(
    node: Node,
    kept: dict[Tensor, Array],
    narrowed: dict[Tensor, Tensor],
    intervals: dict[Tensor, Interval],
) -> Node:
    if not any(tensor in kept for tensor in (*node.inputs, *node.outputs)):
        return node
    op, output = node.op, narrowed.get(node.output, node.output)
    inputs = [narrowed.get(tensor, tensor) for tensor in node.inputs]
    if isinstance(op, ops.Reshape):
        op = replace(op, shape=output.shape)
    elif isinstance(op, ops.Conv2D | ops.DepthwiseConv2D | ops.FullyConnected):
        assert op.requantization is not None
        source, weights, bias = node.inputs
        if source in kept and not keeps_channels(node):
            weights, bias = _without_inputs(node, kept[source], intervals[source][0])
        if node.output in kept:
            channels = kept[node.output]
            axis = 3 if isinstance(op, ops.DepthwiseConv2D) else 0
            weights, bias = _taken(weights, channels, axis), _taken(bias, channels, 0)
            op = replace(op, requantization=op.requantization.select(channels.tolist()))
        inputs[1:] = weights, bias
    return Node(op, tuple(inputs), (output,), node.layers)


def _without_inputs(node: Node, channels: Array, values: Array) -> tuple[Tensor, Tensor]:
    """The weights for these input channels, and a bias that stands in for the others."""
    source, weights, bias = node.inputs
    by_channel = np.asarray(channel_weights(node))
    dropped = values - source.zero_point
    dropped[channels] = 0
    folded = np.asarray(bias.data) + by_channel.sum(1, np.int64) @ dropped
    remaining = by_channel[:, :, channels].reshape(*weights.shape[:-1], -1)
    return (
        replace(weights, shape=remaining.shape, data=remaining),
        replace(bias, data=folded.astype(bias.dtype)),
    )


def _taken(constant: Tensor, channels: Array, axis: int) -> Tensor:
    data = np.take(np.asarray(constant.data), channels, axis)
    quantization = constant.quantization
    if quantization and len(quantization.scales) > 1:
        quantization = replace(
            quantization,
            scales=tuple(quantization.scales[channel] for channel in channels),
            zero_points=tuple(quantization.zero_points[channel] for channel in channels),
        )
    return replace(constant, shape=data.shape, quantization=quantization, data=data)
