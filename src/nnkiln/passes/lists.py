"""See through slices of concatenations, as which Keras keeps the list of a loop's results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkiln.ir import Graph, Node, Tensor, ops


def join_parts_once(graph: Graph) -> Graph:
    """A slice that holds whole parts of a concatenation stands for those parts.

    So a list that is cut and joined again for each item is joined once, and a concatenation that
    is read only for one part is not made. What is no longer read is left to `drop_dead_layers`.
    """
    parts: dict[tuple[Tensor, int], list[Tensor]] = {}
    """Of a tensor, along an axis."""
    slices, nodes = set[Tensor](), list(graph.nodes)
    for index, node in enumerate(graph.nodes):
        if isinstance(node.op, ops.Concatenation):
            if any(tensor.quantization != node.output.quantization for tensor in node.inputs):
                continue
            known = [(t, parts.get((t, node.op.axis), [t])) for t in node.inputs]
            parts[node.output, node.op.axis] = [part for _, each in known for part in each]
            inputs = tuple(part for t, each in known for part in (each if t in slices else [t]))
            nodes[index] = node if inputs == node.inputs else replace(node, inputs=inputs)
        elif isinstance(node.op, ops.Slice):
            (whole,) = node.inputs
            for axis in range(len(whole.shape)):
                taken = _taken(node.op, whole, axis, parts.get((whole, axis), ()))
                if not taken or whole.quantization != node.output.quantization:
                    continue
                if node.op.shape == node.op.size:
                    parts[node.output, axis] = taken
                    slices.add(node.output)
                if len(taken) == len(graph.consumers[whole]) == 1 and taken[0].data is None:
                    nodes[index] = Node(
                        ops.Reshape(node.op.shape), (*taken,), node.outputs, node.layers
                    )
    return replace(graph, nodes=tuple(nodes))


def _taken(op: ops.Slice, whole: Tensor, axis: int, parts: Sequence[Tensor]) -> list[Tensor]:
    """None, if it cuts along another axis too, or through a part that is no constant."""
    if set(op.step) != {1} or any(op.size[n] < m for n, m in enumerate(whole.shape) if n != axis):
        return []
    taken, start = [], -op.begin[axis]
    for part in parts:
        length = part.shape[axis]
        inside = range(max(-start, 0), min(op.size[axis] - start, length))
        start += length
        if len(inside) == length:
            taken.append(part)
        elif inside:
            if part.data is None:
                return []
            data = np.take(part.data, inside, axis)
            taken.append(Tensor(part.name, data.shape, part.dtype, part.quantization, data))
    return taken
