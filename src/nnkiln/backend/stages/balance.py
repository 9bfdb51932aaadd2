"""Choose where to cut, so that the slowest group is fast and little crosses between groups."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.backend.compiler import layer_costs
from nnkiln.backend.stages.division import layer_of
from nnkiln.ir import Array, Graph
from nnkiln.support.errors import InputError
from nnkiln.targets import Target

_SLACK = 1.03
"""The slowest group may be so much slower than it could be, for cheaper boundaries."""


def balanced(graph: Graph, count: int, targets: Sequence[Target]) -> dict[int, int]:
    """Map layers to `count` groups. Each is costed by its own target's estimated instructions."""
    places, crossing = _boundaries(graph)
    if not 1 <= count <= max(len(places) - 1, 1):
        raise InputError(
            f"it cannot be cut into {count} groups", f"It can make 1 to {max(len(places) - 1, 1)}."
        )
    if count == 1:
        return {}
    totals = {target: _totals(graph, target)[places] for target in set(targets)}

    def cost(group: int, stop: int) -> Array:
        """Of a group from each earlier boundary, with a copy of its inputs and of its outputs."""
        total = totals[targets[group]]
        costs: Array = total[stop] - total[:stop] + (crossing[:stop] + crossing[stop]) / 4
        return costs

    slowest = start = np.where(np.arange(len(places)) == 0, 0, np.inf)
    for group in range(count):
        ends = (np.maximum(slowest[:end], cost(group, end)) for end in range(1, len(places)))
        slowest = np.array([np.inf, *map(np.min, ends)])

    traffic, choices = start, []
    for group in range(count):
        before, traffic = traffic, np.full(len(places), np.inf)
        choices.append(np.zeros(len(places), int))
        for end in range(1, len(places)):
            options = np.where(cost(group, end) <= slowest[-1] * _SLACK, before[:end], np.inf)
            choices[-1][end], traffic[end] = options.argmin(), options.min() + crossing[end]

    found, stop = dict[int, int](), len(places) - 1
    for group in reversed(range(count)):
        first = choices[group][stop]
        found |= {layer_of(node): group + 1 for node in graph.nodes[places[first] : places[stop]]}
        stop = first
    return {layer: group for layer, group in found.items() if layer >= 0}


def _boundaries(graph: Graph) -> tuple[Array, Array]:
    """How many nodes precede each place where a cut may be, and the bytes that would cross it."""
    count = len(graph.nodes)
    position = {node: index for index, node in enumerate(graph.nodes)}
    changes, allowed = np.zeros(count + 2), np.ones(count + 1, bool)
    for tensor in (*graph.inputs, *graph.producers):
        made = position[graph.producers[tensor]] if tensor in graph.producers else -1
        readers = [position[node] for node in graph.consumers.get(tensor, ())]
        changes[made + 1] += tensor.nbytes
        changes[max([made, *readers, *[count] * (tensor in graph.outputs)]) + 1] -= tensor.nbytes

    together: dict[object, list[int]] = {}
    for node, index in position.items():
        together.setdefault(layer_of(node), []).append(index)
    for state in graph.state:
        writer = graph.producers.get(state.next)
        together[state] = [position[node] for node in graph.consumers.get(state.current, ())]
        together[state] += [position[writer] if writer else 0]
    for members in together.values():
        allowed[min(members) + 1 : max(members) + 1] = False
    places = np.flatnonzero(allowed)
    return places, np.cumsum(changes)[places]


def _totals(graph: Graph, target: Target) -> Array:
    """The cost of all the nodes before each position."""
    costs = layer_costs(graph, target)
    return np.cumsum([0, *(costs.pop(layer_of(node), 0) for node in graph.nodes)])
