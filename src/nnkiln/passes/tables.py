"""Turn elementwise functions of one 8-bit tensor into tables."""

from __future__ import annotations

from dataclasses import dataclass, replace

from nnkiln.ir import Array, Graph, Node, Tensor
from nnkiln.ir.ops import Pointwise, Table
from nnkiln.ir.ops.elementwise import is_uniform
from nnkiln.ir.ops.formula import every_value


@dataclass(frozen=True, eq=False)
class _Function:
    """A tensor's value for each value of some root, and the layers between the two."""

    table: Array
    layers: frozenset[int]


Functions = dict[Tensor, _Function]
"""By root, the farthest first."""


def tabulate_functions(graph: Graph) -> Graph:
    """Replace each chain or diamond of elementwise layers on one 8-bit tensor by one table.

    SiLU, `x * logistic(x)`, is such a diamond. Constants must hold one value throughout, and the
    tensors in between may have any type. A table starts from the nearest tensor that is needed
    anyway, so that it keeps no other alive.
    """
    tabulated = _functions(graph, set())
    others = [node for node in graph.nodes if not tabulated.keys() >= set(node.outputs)]
    needed = {*graph.results, *(tensor for node in others for tensor in node.inputs)}
    functions = _functions(graph, needed)
    nodes = []
    for node in graph.nodes:
        if not node.outputs or node.outputs[0] not in functions:
            nodes.append(node)
        elif node.output in needed:
            *_, (root, function) = functions[node.output].items()
            alone = all(tensor is root or tensor.data is not None for tensor in node.inputs)
            table = Node(Table(function.table), (root,), node.outputs, (*sorted(function.layers),))
            nodes.append(node if alone else table)
    return replace(graph, nodes=tuple(nodes))


def _functions(graph: Graph, needed: set[Tensor]) -> dict[Tensor, Functions]:
    """Give each tensor that can be a table as a function of its farthest and nearest roots."""
    found: dict[Tensor, Functions] = {}

    def of(tensor: Tensor) -> Functions:
        if tensor.dtype.itemsize > 1 or (tensor in found and tensor not in needed):
            return found.get(tensor, {})
        return {**found.get(tensor, {}), tensor: _Function(every_value(tensor.dtype), frozenset())}

    for node in graph.nodes:
        if not isinstance(node.op, Pointwise):
            continue
        variables = {tensor: of(tensor) for tensor in node.inputs if not is_uniform(tensor)}
        if any(t.data is not None or t.shape != node.output.shape for t in variables):
            continue
        first = next(iter(variables.values()), {})
        roots = [root for root in first if all(root in known for known in variables.values())]
        for root in dict.fromkeys(roots[:1] + roots[-1:]):
            tables = {tensor: known[root].table for tensor, known in variables.items()}
            layers = frozenset(node.layers).union(*(k[root].layers for k in variables.values()))
            found.setdefault(node.output, {})[root] = _Function(
                node.op.tabulate(node, tables), layers
            )
    return found
