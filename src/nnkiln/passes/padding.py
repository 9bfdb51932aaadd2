"""Let windows do their own padding."""

from dataclasses import replace

from nnkiln.ir import Graph, Node
from nnkiln.ir.ops import Axis, Conv2D, DepthwiseConv2D, Pad, Window


def fold_padding(graph: Graph) -> Graph:
    """Fold a Pad of rows and columns into each convolution that reads it.

    Only padding with the zero point is folded: that is what a convolution reads outside its input.
    """
    return replace(graph, nodes=tuple(_folded(graph, node) for node in graph.nodes))


def _folded(graph: Graph, node: Node) -> Node:
    if not isinstance(node.op, Conv2D | DepthwiseConv2D):
        return node
    padded = node.inputs[0]
    pad = graph.producers.get(padded)
    if pad is None or not isinstance(pad.op, Pad):
        return node
    (source,) = pad.inputs
    batches, rows, columns, channels = pad.op.paddings
    if any(batches + channels) or not pad.op.value == padded.zero_point == source.zero_point:
        return node
    window = Window(_widened(node.op.window.rows, rows), _widened(node.op.window.columns, columns))
    op = replace(node.op, window=window)
    folded = Node(op, (source, *node.inputs[1:]), node.outputs, pad.layers + node.layers)
    return _folded(graph, folded)


def _widened(axis: Axis, margins: tuple[int, int]) -> Axis:
    return replace(axis, before=axis.before + margins[0], after=axis.after + margins[1])
