"""Recognise activations that exporters spell out, whichever way they spell them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.ir import Graph, Node, Tensor, ops
from nnkiln.ir.ops.elementwise import is_uniform
from nnkiln.ir.ops.functions import function
from nnkiln.ir.ops.scaled_functions import Call

_KNOWN = (("GELU", 0.0), ("GELU", 1.0), ("HARD_SWISH", 0.0))
_NONLINEAR = {"GELU", "TANH", "RELU6", "MINIMUM"}
_PLAIN = {"ABS", "ADD", "DIV", "MAXIMUM", "MUL", "POW", "RELU", "SIGN", "SQUARE", "SUB"}
_MOST_NODES = 24

_FAR = np.geomspace(1e-6, 1e9, 64)
_PROBES = np.concatenate([np.linspace(-8, 8, 257), _FAR, -_FAR]).astype(np.float32)


def recognise_activations(graph: Graph) -> Graph:
    """Replace a subgraph of elementwise layers on one tensor by GELU or HARD_SWISH.

    It must give the same values, to float32's precision, across its whole range and far past it.
    """
    order = {tensor: index for index, node in enumerate(graph.nodes) for tensor in node.outputs}
    nodes = (
        _recognised(graph, order, n) if n.op.name in ("MUL", "DIV") else n for n in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def _recognised(graph: Graph, order: dict[Tensor, int], last: Node) -> Node:
    subgraph: list[Node] = []
    frontier = {last.output}
    while frontier and len(subgraph) < _MOST_NODES and last.output.dtype == np.float32:
        node = graph.producers.get(max(frontier, key=lambda tensor: order.get(tensor, -1)))
        if node is None or node.op.name not in _NONLINEAR | _PLAIN:
            break
        computed = {tensor for tensor in node.inputs if not is_uniform(tensor)}
        if any(t.data is not None or t.shape != last.output.shape for t in computed):
            break
        subgraph.insert(0, node)
        frontier = frontier - {node.output} | computed
        if len(frontier) == 1 and any(each.op.name in _NONLINEAR for each in subgraph):
            (source,) = frontier
            if op := _match(source, subgraph):
                layers = tuple(dict.fromkeys(layer for each in subgraph for layer in each.layers))
                return Node(op, (source,), last.outputs, layers)
    return last


def _match(source: Tensor, subgraph: list[Node]) -> ops.Elementwise | None:
    values = {source: _PROBES}
    for node in subgraph:
        assert isinstance(node.op, ops.Pointwise)
        values[node.output] = node.op.tabulate(node, values)
    for name, parameter in _KNOWN:
        op = function(name, Call((source,), source, parameter=parameter))
        (expected,) = op.evaluate(subgraph[-1], [_PROBES])
        if np.allclose(values[subgraph[-1].output], expected, rtol=2e-6, atol=2e-6):
            return op
    return None
