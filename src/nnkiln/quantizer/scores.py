"""Make attention's scores cheaper: a mask becomes a sum, and a factor goes into the softmax."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnkiln.ir import Graph, Node, Tensor, ops
from nnkiln.ir.ops.elementwise import is_uniform

_LINEAR = (ops.Reshape, ops.Transpose, ops.BatchMatMul)
_LEAST_MASK = 1e4


def add_constant_masks(graph: Graph) -> Graph:
    """Before a softmax, adding a very low number hides a score as well as choosing it does."""
    changed: dict[Node, Node] = {}
    for softmax in (node for node in graph.nodes if isinstance(node.op, ops.Softmax)):
        node = _private_writer(graph, softmax.inputs[0], ops.Elementwise)
        if not node or node.op.name != "SELECT_V2" or node.inputs[0].data is None:
            continue
        scores, fill = sorted(node.inputs[1:], key=is_uniform)
        hidden = node.inputs[0].data == (fill is node.inputs[1])
        if not is_uniform(fill) or scores.shape != node.output.shape or scores.data is not None:
            continue
        low = np.asarray(fill.data).flat[0]
        if low <= -_LEAST_MASK and not np.broadcast_to(hidden, scores.shape).all(-1).any():
            data = np.where(hidden, low, 0).astype(scores.dtype)
            mask = Tensor(fill.name, data.shape, data.dtype, data=data)
            add = ops.Add(ops.Activation.NONE, None)
            changed[node] = replace(node, op=add, inputs=(scores, mask))
    return replace(graph, nodes=tuple(changed.get(node, node) for node in graph.nodes))


def fold_score_factors(graph: Graph) -> Graph:
    """The factor may be on the scores, or on the queries and keys, and before a constant mask."""
    changed: dict[Node, Node] = {}
    for node in graph.nodes:
        if not isinstance(node.op, ops.Softmax):
            continue
        masking = _private_writer(graph, node.inputs[0], ops.Add)
        scores = [t for t in (masking or node).inputs if t.data is None]
        beta = 1.0
        for product, values, factor in _factors(graph, scores[0]) if len(scores) == 1 else ():
            changed[product] = replace(product, op=ops.Reshape(values.shape), inputs=(values,))
            beta *= factor
        if beta == 1:
            continue
        changed[node] = replace(node, op=replace(node.op, beta=node.op.beta * beta))
        if masking:
            changed[masking] = replace(
                masking, inputs=tuple(_over(t, beta) for t in masking.inputs)
            )
    return replace(graph, nodes=tuple(changed.get(node, node) for node in graph.nodes))


def _private_writer(graph: Graph, tensor: Tensor, *kinds: type) -> Node | None:
    """Its writer, if that is of one of these kinds and clamps nothing, and it is read only once."""
    node, readers = graph.producers.get(tensor), graph.consumers[tensor]
    if not node or not isinstance(node.op, kinds) or tensor in graph.results:
        return None
    plain = getattr(node.op, "activation", ops.Activation.NONE) is ops.Activation.NONE
    return node if plain and sum(n.inputs.count(tensor) for n in readers) == 1 else None


def _factors(graph: Graph, tensor: Tensor) -> Iterator[tuple[Node, Tensor, float]]:
    """Each product with a positive number that scales it, the other operand, and that number."""
    if node := _private_writer(graph, tensor, *_LINEAR):
        for operand in node.inputs:
            yield from _factors(graph, operand)
    elif node := _private_writer(graph, tensor, ops.Mul):
        values, constant = sorted(node.inputs, key=is_uniform)
        factor = float(np.asarray(constant.data).flat[0]) if is_uniform(constant) else 0
        if 0 < factor <= 1 and values.shape == tensor.shape:
            yield node, values, factor
            yield from _factors(graph, values)


def _over(tensor: Tensor, factor: float) -> Tensor:
    if tensor.data is None:
        return tensor
    return Tensor(tensor.name, tensor.shape, tensor.dtype, data=np.asarray(tensor.data / factor))
