"""Drop the transpose between an image and the dense layer that flattens it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.ir import Graph, Node, ops


def absorb_transposes(graph: Graph) -> Graph:
    """Reorder a dense layer's weights, so that it reads a flattened image as it lies."""
    return replace(graph, nodes=tuple(new for n in graph.nodes for new in _absorbed(graph, n)))


def _absorbed(graph: Graph, node: Node) -> list[Node]:
    if not isinstance(node.op, ops.FullyConnected) or node.inputs[1].data is None:
        return [node]
    rows, weights, bias = node.inputs
    writer = graph.producers.get(rows)
    while writer and isinstance(writer.op, ops.Reshape):
        writer = graph.producers.get(writer.inputs[0])
    if writer is None or not isinstance(writer.op, ops.Transpose):
        return [node]
    (source,), depth = writer.inputs, weights.shape[1]
    (positions,) = writer.op.evaluate(writer, [np.arange(source.size).reshape(source.shape)])
    positions = positions.reshape(-1, depth) - np.arange(0, source.size, depth)[:, None]
    if (positions != positions[0]).any() or positions.max() >= depth:
        return [node]
    weights = replace(weights, data=node.inputs[1].data[:, np.argsort(positions[0])])
    flat = replace(rows)
    return [
        Node(ops.Reshape(flat.shape), (source,), (flat,), writer.layers),
        replace(node, inputs=(flat, weights, bias)),
    ]
