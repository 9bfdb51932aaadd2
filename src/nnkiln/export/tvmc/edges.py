"""Leave a model's float edges to the application: `skip_normalize` and `output_int`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnkiln.export.tvmc.request import Request
from nnkiln.ir import Array, Graph, Node, Tensor, ops
from nnkiln.passes.dead_layers import drop_dead_layers
from nnkiln.passes.edge_types import retype_inputs, retype_outputs, stored_output
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted

_INT8, _UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
_LEAST_SHIFT, _MOST_SHIFT = 8, 16
"""With fewer bits, truncating before the shift is often wrong. More leave outliers no room."""


@dataclass(frozen=True)
class Edge:
    """An input or an output, as the application has it."""

    tensor: Tensor
    dtype: np.dtype[Any]
    offset: int = 0
    """What the model's stored value exceeds the application's by."""
    quantized: bool = False
    """The header gives its scale and zero point in arrays, as for generic quantization."""

    @property
    def zero_point(self) -> int:
        return self.tensor.zero_point - self.offset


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
    """TI's applications then have 8-bit buffers, so an edge that cannot be one is an error."""
    inputs = [Edge(tensor, tensor.dtype) for tensor in graph.inputs]
    outputs = [Edge(tensor, tensor.dtype) for tensor in graph.outputs]
    normalization = None
    if request.skip_normalize and (chain := _normalizing_chain(graph)):
        graph, normalization = _without_normalization(graph, chain)
        inputs = [_whole_numbers(graph.inputs[0]) or Edge(graph.inputs[0], graph.inputs[0].dtype)]
    elif request.skip_normalize:
        with _blaming("skip_normalize"):
            graph = retype_inputs(graph, _INT8)
            inputs = [_byte(tensor, "input", _UINT8) for tensor in graph.inputs]
    for index in range(len(outputs) if request.output_int else 0):
        with _blaming("output_int"):
            stored = stored_output(graph, index)
            own = _whole_numbers(stored) if stored else None
            graph = retype_outputs(graph, stored.dtype if stored and own else _INT8, [index])
            result = graph.outputs[index]
            outputs[index] = replace(own, tensor=result) if own else _byte(result, "output", _INT8)
    return Edges(drop_dead_layers(graph), tuple(inputs), tuple(outputs), normalization)


@contextmanager
def _blaming(option: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        advice = f"Or say {option}=false, and leave {option.upper()} undefined in the application."
        raise InputError(f"{option}=true, but {error.summary}", *error.details, advice) from error


def _byte(tensor: Tensor, role: str, dtype: np.dtype[Any]) -> Edge:
    """TI's library quantizes inputs to 0..255 and reads outputs as signed, whatever the model's."""
    if tensor.dtype != _INT8:
        raise InputError(f"the {role} {quoted(tensor.name)} is {tensor.dtype.name}, not 8 bits")
    return Edge(tensor, dtype, -128 if dtype == _UINT8 else 0, quantized=True)


def _whole_numbers(stored: Tensor) -> Edge | None:
    """With a scale of 1 the application has the model's own numbers, so 0 to 255 is uint8."""
    limits, zero = np.iinfo(stored.dtype), stored.zero_point
    dtype = {(-128, 127): _INT8, (0, 255): _UINT8}.get((limits.min - zero, limits.max - zero))
    return Edge(stored, dtype, zero) if stored.scale == 1 and dtype is not None else None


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
