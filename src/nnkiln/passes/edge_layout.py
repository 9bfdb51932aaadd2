"""Give a model's image inputs their channels first, or last."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.ir import Graph, Node, Shape, Tensor, ops
from nnkiln.passes.reshapes import merge_reshapes
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_MOST_COLOURS = 4
_WINDOWED = (ops.Conv2D, ops.DepthwiseConv2D, ops.Pool2D)


def lay_out_inputs(graph: Graph, channels_last: bool) -> Graph:
    """Transpose each input of four axes whose channels are at the other end.

    The transposition sinks through elementwise layers. If it then meets the model's own, as before
    the first convolution of an ONNX model, both go.
    """
    images = [index for index, tensor in enumerate(graph.inputs) if len(tensor.shape) == 4]
    if not images:
        raise InputError("no input has a layout to change", "That takes an input of four axes.")
    for index in images:
        if _has_channels_last(graph, graph.inputs[index]) != channels_last:
            graph = _transposed(graph, index, _TO_LAST if channels_last else _TO_FIRST)
    return graph


def _has_channels_last(graph: Graph, source: Tensor) -> bool:
    """The first convolution or pool shows where the channels are, or else an image's shape."""
    axes: dict[Tensor, Shape] = {source: (0, 1, 2, 3)}
    for node in graph.nodes:
        read = next((tensor for tensor in node.inputs if tensor in axes), None)
        if read and isinstance(node.op, _WINDOWED) and axes[read][3] in (1, 3):
            return axes[read][3] == 3
        order = _permutation(node) if isinstance(node.op, ops.Reshape | ops.Transpose) else range(4)
        if read and order:
            moved = tuple(axes[read][axis] for axis in order)
            axes |= {tensor: moved for tensor in node.outputs if len(tensor.shape) == 4}
    first, last = (source.shape[axis] <= _MOST_COLOURS for axis in (1, 3))
    if first != last and source.shape[2] > _MOST_COLOURS:
        return last
    raise InputError(
        f"cannot tell which axis of the input {quoted(source.name)} holds its channels",
        "No convolution or pool reads it as an image.",
    )


def _permutation(node: Node) -> Shape | None:
    """A reshape may be a transposition that moves only an axis of length 1."""
    if isinstance(node.op, ops.Transpose):
        return node.op.permutation
    before = node.inputs[0].shape
    orders = ((0, 1, 2, 3), _TO_LAST, _TO_FIRST) if len(before) == 4 else ()
    fitting = (each for each in orders if _permuted(before, each) == node.output.shape)
    return next((each for each in fitting if _moves_nothing(before, each)), None)


def _transposed(graph: Graph, index: int, order: Shape) -> Graph:
    def turned(tensor: Tensor) -> Tensor:
        shape = (1,) * (4 - len(tensor.shape)) + tensor.shape
        data = None if tensor.data is None else tensor.data.reshape(shape).transpose(order).copy()
        return Tensor(tensor.name, _permuted(shape, order), tensor.dtype, tensor.quantization, data)

    old = graph.inputs[index]
    first = new = turned(old)
    changes: dict[Node, Node] = {}
    while (reader := _sole_reader(graph, old)) and _commutes(reader, old):
        inputs = tuple(new if tensor is old else turned(tensor) for tensor in reader.inputs)
        old, new = reader.output, turned(reader.output)
        changes[reader] = replace(reader, inputs=inputs, outputs=(new,))

    back = tuple(map(int, np.argsort(order)))
    nodes = [changes.get(node, node) for node in graph.nodes]
    if reader and isinstance(reader.op, ops.Transpose):
        both = _permuted(back, reader.op.permutation)
        nodes[nodes.index(reader)] = _transposition(new, reader.output, both, reader.layers)
    else:
        layers = next((node.layers[-1:] for node in graph.consumers.get(old, ())), ())
        place = max((nodes.index(node) + 1 for node in changes.values()), default=0)
        nodes.insert(place, _transposition(new, old, back, layers))
    inputs = (*graph.inputs[:index], first, *graph.inputs[index + 1 :])
    return merge_reshapes(replace(graph, inputs=inputs, nodes=tuple(nodes)))


def _sole_reader(graph: Graph, tensor: Tensor) -> Node | None:
    readers = graph.consumers.get(tensor, ())
    return readers[0] if len(readers) == 1 and tensor not in graph.results else None


def _commutes(node: Node, source: Tensor) -> bool:
    constants = [tensor for tensor in node.inputs if tensor is not source]
    whole = all(not c.quantization or len(c.quantization.scales) == 1 for c in constants)
    plain = whole and all(constant.data is not None for constant in constants)
    return isinstance(node.op, ops.Pointwise) and plain and node.output.shape == source.shape


def _transposition(source: Tensor, result: Tensor, order: Shape, layers: tuple[int, ...]) -> Node:
    free = _moves_nothing(source.shape, order)
    op = ops.Reshape(result.shape) if free else ops.Transpose(order)
    return Node(op, (source,), (result,), layers)


def _moves_nothing(shape: Shape, order: Shape) -> bool:
    long = [axis for axis in order if shape[axis] > 1]
    return long == sorted(long)


def _permuted(values: Shape, order: Shape) -> Shape:
    return tuple(values[axis] for axis in order)
