"""Undo the detour by which TensorFlow exports dilated convolutions."""

from __future__ import annotations

from dataclasses import replace

from nnkiln.ir import Graph, Node, Shape, Tensor
from nnkiln.ir.ops import Axis, BatchToSpace, Conv2D, DepthwiseConv2D, Reshape, SpaceToBatch, Window


def fold_dilation(graph: Graph) -> Graph:
    """Turn SpaceToBatch, a convolution of stride 1 and BatchToSpace into one dilated convolution.

    Reshapes may lie between them, as they do for a 1-D signal. The layers that are left unread
    are for `drop_dead_layers`.
    """
    nodes = (new for node in graph.nodes for new in _folded(graph, node) or [node])
    return replace(graph, nodes=tuple(nodes))


def _folded(graph: Graph, last: Node) -> list[Node] | None:
    if not isinstance(last.op, BatchToSpace):
        return None
    middle = _writer(graph, last.inputs[0], alone=True)
    if middle is None or not isinstance(middle.op, Conv2D | DepthwiseConv2D):
        return None
    first = _writer(graph, middle.inputs[0], alone=False)
    if first is None or not isinstance(first.op, SpaceToBatch) or first.op.block != last.op.block:
        return None
    source, image, output = first.inputs[0], middle.inputs[0], last.output
    if (source.quantization, output.quantization) != (
        image.quantization,
        middle.output.quantization,
    ) or first.output.zero_point != image.zero_point:
        return None

    # A signal has one axis fewer than an image. `added` is where the convolution has the other.
    added = None if len(source.shape) == 4 else 1 if image.shape[1] == 1 else 2
    regrouped = (_as_image(tensor.shape, added) for tensor in (first.output, last.inputs[0]))
    if tuple(regrouped) != (image.shape, middle.output.shape):
        return None
    blocks = zip(first.op.block, first.op.paddings, last.op.crops, strict=True)
    axes = [middle.op.window.rows, middle.op.window.columns]
    spatial = [index for index in (0, 1) if index + 1 != added]
    if len(first.op.block) > len(spatial):
        return None
    for index, (block, paddings, crops) in zip(spatial, blocks, strict=False):
        axis = axes[index]
        before = axis.before * block + paddings[0] - crops[0]
        after = axis.after * block + paddings[1] - crops[1]
        if axis.stride > 1 or min(before, after) < 0:
            return None
        axes[index] = Axis(axis.taps, 1, axis.dilation * block, before, after)

    layers = first.layers + middle.layers + last.layers
    op = replace(middle.op, window=Window(*axes))
    if added is None:
        return [Node(op, (source, *middle.inputs[1:]), (output,), layers)]
    wide = replace(image, shape=_as_image(source.shape, added))
    result = replace(output, shape=_as_image(output.shape, added))
    return [
        Node(Reshape(wide.shape), (source,), (wide,), first.layers),
        Node(op, (wide, *middle.inputs[1:]), (result,), layers),
        Node(Reshape(output.shape), (result,), (output,), last.layers),
    ]


def _writer(graph: Graph, tensor: Tensor, alone: bool) -> Node | None:
    """The node that makes a tensor's values, before any reshapes; if `alone`, for no one else."""
    while not alone or (len(graph.consumers[tensor]) == 1 and tensor not in graph.results):
        node = graph.producers.get(tensor)
        if node is None or not isinstance(node.op, Reshape):
            return node
        (tensor,) = node.inputs
    return None


def _as_image(shape: Shape, added: int | None) -> Shape:
    return shape if added is None else (*shape[:added], 1, *shape[added:])
