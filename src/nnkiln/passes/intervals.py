"""Bound each channel of each int8 tensor, over all possible inputs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.ir import Array, Graph, Node, Tensor, ops

Interval = tuple[Array, Array]


def is_plain_int8(node: Node) -> bool:
    """Whether a node works in int8 throughout, and any weights are constant and symmetric."""
    tensors = (*node.inputs[:2], *node.outputs)
    if any(tensor.dtype != np.int8 or not tensor.shape for tensor in tensors):
        return False
    if not isinstance(node.op, ops.WeightedSum):
        return True
    constant = all(tensor.data is not None for tensor in node.inputs[1:])
    return constant and node.inputs[1].zero_point == 0


def keeps_channels(node: Node) -> bool:
    """Whether output channel `c` depends on channel `c` of the data inputs alone."""
    if not is_plain_int8(node):
        return False
    same = all(t.shape[-1] == node.outputs[0].shape[-1] for t in data_inputs(node))
    if isinstance(node.op, ops.Mean):
        return same and len(node.inputs[0].shape) - 1 not in node.op.axes
    return same and isinstance(node.op, ops.DepthwiseConv2D | ops.Pool2D | ops.Reshape | ops.Add)


def data_inputs(node: Node) -> tuple[Tensor, ...]:
    """A node's inputs, less its weights and bias."""
    return node.inputs[:1] if isinstance(node.op, ops.WeightedSum) else node.inputs


def channel_weights(node: Node) -> Array | None:
    """The weights of a layer that mixes all channels, as (output channel, tap, input channel)."""
    dense = isinstance(node.op, ops.FullyConnected)
    if not (dense or (isinstance(node.op, ops.Conv2D) and node.op.groups == 1)):
        return None
    if not is_plain_int8(node):
        return None
    weights, depth = np.asarray(node.inputs[1].data), node.inputs[0].shape[-1]
    return None if weights.shape[-1] % depth else weights.reshape(len(weights), -1, depth)


def reads_padding(node: Node) -> bool:
    return isinstance(node.op, ops.Conv2D | ops.DepthwiseConv2D) and node.op.window.padded


def channel_intervals(graph: Graph) -> dict[Tensor, Interval]:
    """Give the lowest and highest stored value of each channel, for the tensors that it bounds."""
    known: dict[Tensor, Interval] = {}
    for node in graph.nodes:
        weights = channel_weights(node)
        if weights is None and not keeps_channels(node):
            continue
        inputs = [known.get(tensor) or _unbounded(tensor) for tensor in data_inputs(node)]
        if isinstance(node.op, ops.WeightedSum):
            known[node.output] = _weighted_sum(node, node.op, weights, inputs[0])
        elif isinstance(node.op, ops.Pool2D):
            low, high = (np.clip(end, node.op.minimum, node.op.maximum) for end in inputs[0])
            known[node.output] = low, high
        elif isinstance(node.op, ops.Add | ops.Mean | ops.Reshape):
            known[node.output] = _monotonic(node, inputs)
    return known


def _unbounded(tensor: Tensor) -> Interval:
    depth = tensor.shape[-1]
    if tensor.data is not None:
        pixels = tensor.data.reshape(-1, depth).astype(np.int64)
        return pixels.min(0), pixels.max(0)
    return np.full(depth, -128), np.full(depth, 127)


def _monotonic(node: Node, inputs: list[Interval]) -> Interval:
    """These operators never fall as an input rises, so the extremes come from the extremes."""
    if isinstance(node.op, ops.Reshape):
        return inputs[0]
    if not isinstance(node.op, ops.Mean):
        *pixels, result = (replace(t, shape=t.shape[-1:]) for t in (*node.inputs, node.output))
        node = replace(node, inputs=tuple(pixels), outputs=(result,))
    ends = []
    for end in (0, 1):
        pairs = zip(inputs, node.inputs, strict=True)
        values = [np.broadcast_to(bounds[end].astype(np.int8), t.shape) for bounds, t in pairs]
        (bound,) = node.op.evaluate(node, values)
        ends.append(bound.reshape(-1, bound.shape[-1])[0].astype(np.int64))
    return ends[0], ends[1]


def _weighted_sum(
    node: Node, op: ops.WeightedSum, weights: Array | None, interval: Interval
) -> Interval:
    assert op.requantization is not None
    low, high = (end - node.inputs[0].zero_point for end in interval)
    if reads_padding(node):
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    if weights is None:
        taps = np.asarray(node.inputs[1].data).reshape(-1, len(low)).T
        weights, low, high = taps[:, :, None], low[:, None], high[:, None]
    positive = np.maximum(weights, 0).sum(1, np.int64)
    negative = np.minimum(weights, 0).sum(1, np.int64)
    bias = np.asarray(node.inputs[2].data)
    lowest = (positive * low + negative * high).sum(1) + bias
    highest = (positive * high + negative * low).sum(1) + bias
    ordered = op.requantization.rises_over(lowest, highest)
    return (
        np.where(ordered, op.requantization.apply(lowest), -128),
        np.where(ordered, op.requantization.apply(highest), 127),
    )
