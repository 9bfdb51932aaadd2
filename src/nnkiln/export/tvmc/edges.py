"""Leave a model's float edges to the application: `skip_normalize` and `output_int`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnkiln.export.tvmc.request import Request
from nnkiln.ir import Array, Graph, Node, Tensor, ops
from nnkiln.passes.dead_layers import drop_dead_layers

_LEAST_SHIFT, _MOST_SHIFT = 8, 16
"""With fewer bits, truncating before the shift is often wrong. More leave outliers no room."""


@dataclass(frozen=True)
class Edge:
    """An input or an output, as the application has it."""

    tensor: Tensor
    dtype: np.dtype[Any]
    offset: int = 0
    """What the model's stored value exceeds the application's by."""


@dataclass(frozen=True, eq=False)
class Normalization:
    """`clip(floor((x + bias) * scale) >> shift, low, high)`. Arrays broadcast to the input."""

    bias: Array
    scale: Array
    shift: Array
    low: int
    high: int


@dataclass(frozen=True)
class Edges:
    graph: Graph
    inputs: tuple[Edge, ...]
    outputs: tuple[Edge, ...]
    normalization: Normalization | None


def cut_edges(graph: Graph, request: Request) -> Edges:
    """An edge that lacks the layer keeps the model's type, as with TI's compiler."""
    inputs = [Edge(tensor, tensor.dtype) for tensor in graph.inputs]
    outputs = [Edge(tensor, tensor.dtype) for tensor in graph.outputs]
    notices, normalization = list(graph.notices), None
    if request.skip_normalize:
        if chain := _normalizing_chain(graph):
            graph, normalization = _without_normalization(graph, chain)
            inputs = [_whole_numbers(graph.inputs[0])]
        else:
            notices.append("skip_normalize found no normalization of a sole input to skip")
    for index, tensor in enumerate(graph.outputs if request.output_int else ()):
        node = graph.producers.get(tensor)
        if node and isinstance(node.op, ops.Dequantize) and node.inputs[0].dtype.kind in "iu":
            outputs[index] = _whole_numbers(node.inputs[0])
        elif tensor.dtype.kind == "f":
            notices.append(f"output_int leaves output {index} float, as it is not made of integers")
    graph = replace(graph, outputs=tuple(edge.tensor for edge in outputs), notices=tuple(notices))
    return Edges(drop_dead_layers(graph), tuple(inputs), tuple(outputs), normalization)


def _whole_numbers(stored: Tensor) -> Edge:
    """With a scale of 1 the application has the model's own numbers, so 0 to 255 is uint8."""
    if stored.scale != 1 or not stored.zero_point:
        return Edge(stored, stored.dtype)
    limits, zero = np.iinfo(stored.dtype), stored.zero_point
    ends = (np.min_scalar_type(end - zero) for end in (limits.min, limits.max))
    return Edge(stored, np.result_type(*ends), zero)


def _normalizing_chain(graph: Graph) -> list[Node]:
    """The layers that only move the input's values, and then the one that normalizes them."""
    chain: list[Node] = []
    tensor = graph.inputs[0] if len(graph.inputs) == 1 else None
    while tensor and tensor not in graph.results and len(graph.consumers.get(tensor, ())) == 1:
        (node,) = graph.consumers[tensor]
        chain.append(node)
        if isinstance(node.op, ops.Normalize):
            return chain
        tensor = node.output if isinstance(node.op, ops.Reshape | ops.Transpose) else None
    return []


def _without_normalization(graph: Graph, chain: list[Node]) -> tuple[Graph, Normalization]:
    *moves, last = chain
    assert isinstance(last.op, ops.Normalize)
    (source,), stored = graph.inputs, last.output
    start = current = replace(stored, name=source.name, shape=source.shape)
    places: Array = np.arange(source.size).reshape(source.shape)
    nodes = []
    for move in (*moves, Node(ops.Reshape(stored.shape), (), (stored,), last.layers)):
        result = stored if move.output is stored else replace(stored, shape=move.output.shape)
        nodes.append(Node(move.op, (current,), (result,), move.layers))
        (places,) = move.op.evaluate(nodes[-1], [places])
        current = result
    nodes += [node for node in graph.nodes if node not in chain]

    pairs: Array = np.empty((2, source.size), np.float32)
    for row, constant in zip(pairs, last.inputs[1:], strict=True):
        row[places] = np.asarray(constant.data)
    pairs = pairs.reshape(2, *source.shape)
    for axis in range(1, pairs.ndim):
        if (pairs == (first := pairs.take([0], axis))).all():
            pairs = first
    bias, scale = pairs
    shift = np.full(scale.shape, _MOST_SHIFT, np.int32)
    for bits in reversed(range(_LEAST_SHIFT, _MOST_SHIFT)):
        shift[np.ldexp(scale, bits) % 1 == 0] = bits
    found = Normalization(bias, np.ldexp(scale, shift), shift, last.op.low, last.op.high)
    return replace(graph, inputs=(start,), nodes=tuple(nodes)), found
