"""Move the factor by which attention scales its scores into the softmax, where it costs nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnkiln.ir import Graph, Node, Tensor, ops
from nnkiln.ir.ops.elementwise import is_uniform

_LINEAR = (ops.Reshape, ops.Transpose, ops.BatchMatMul)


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
