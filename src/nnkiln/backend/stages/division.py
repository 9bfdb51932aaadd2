"""From a map of layers to groups, to a model for each group."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from dataclasses import replace
from graphlib import TopologicalSorter

from nnkiln.ir import Graph, Node, Tensor
from nnkiln.support.errors import InputError

LayerMap = Mapping[int, int]
"""Groups count from 1. A layer that is not listed is in the first, as in TIDL."""


def layer_of(node: Node) -> int:
    """-1 for what keeps a streaming input's window, which so goes in the first group."""
    return node.layers[-1] if node.layers else -1


def count_layers(graph: Graph) -> int:
    return max((layer_of(node) for node in graph.nodes), default=-1) + 1


def in_layer_order(graph: Graph) -> Graph:
    """Bring each layer's nodes together, as far as they allow. Rewrites add some much later."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    sorter = TopologicalSorter(
        {n: filter(None, map(graph.producers.get, n.inputs)) for n in graph.nodes}
    )
    sorter.prepare()
    nodes, ready = [], list[tuple[int, int]]()
    while sorter.is_active():
        for node in sorter.get_ready():
            heapq.heappush(ready, (layer_of(node), position[node]))
        nodes.append(graph.nodes[heapq.heappop(ready)[1]])
        sorter.done(nodes[-1])
    return replace(graph, nodes=tuple(nodes))


def divide(graph: Graph, layer_map: LayerMap) -> list[Graph]:
    """Each group's outputs are the next one's inputs, so it hands on all that later ones need."""
    for layer, group in layer_map.items():
        if not 0 <= layer < count_layers(graph):
            raise InputError(
                f"there is no layer {layer} to put in group {group}",
                f"The layers are 0 to {count_layers(graph) - 1}; `nnkiln inspect` lists them.",
            )
    groups = {node: layer_map.get(layer_of(node), 1) for node in graph.nodes}
    used = sorted(set(groups.values())) or [1]
    if used != list(range(1, len(used) + 1)):
        raise InputError(
            f"the groups with layers are {', '.join(map(str, used))}",
            "Groups count from 1, with none left out. A layer that is not listed is in group 1.",
        )
    _check_order(graph, groups)
    owners = [_owner(graph, groups, state.current, state.next) for state in graph.state]

    born = {tensor: groups[node] for tensor, node in graph.producers.items()}
    born = dict.fromkeys(graph.inputs, 0) | born
    born |= {state.current: owner for state, owner in zip(graph.state, owners, strict=True)}
    needed = {t: max(groups[node] for node in nodes) for t, nodes in graph.consumers.items()}
    needed |= dict.fromkeys(graph.outputs, len(used))
    boundaries = [
        tuple(tensor for tensor, made in born.items() if made <= group < needed.get(tensor, 0))
        for group in used[:-1]
    ]
    return [
        Graph(
            inputs,
            outputs,
            tuple(node for node in graph.nodes if groups[node] == group),
            tuple(s for s, owner in zip(graph.state, owners, strict=True) if owner == group),
            source=graph.source,
        )
        for group, inputs, outputs in zip(
            used, [graph.inputs, *boundaries], [*boundaries, graph.outputs], strict=True
        )
    ]


def _check_order(graph: Graph, groups: Mapping[Node, int]) -> None:
    for node in graph.nodes:
        for source in filter(None, map(graph.producers.get, node.inputs)):
            if groups[source] > groups[node]:
                raise InputError(
                    "the groups are out of order",
                    f"Layer {node.layers[-1]}, in group {groups[node]}, reads layer"
                    f" {source.layers[-1]}, in group {groups[source]}.",
                    "A layer that is not listed is in group 1.",
                )


def _owner(graph: Graph, groups: Mapping[Node, int], current: Tensor, following: Tensor) -> int:
    """The group that keeps a state: the first to read it, which must also know its next value."""
    writer = graph.producers.get(following)
    readers = graph.consumers.get(current, ())
    owner = min((groups[node] for node in readers), default=groups[writer] if writer else 1)
    # An input can be kept by the first group alone, which is the only one sure to have it.
    if owner != (groups[writer] if writer else 1 if following in graph.inputs else owner):
        raise InputError(
            f"the state {current.name!r} would be read and written by different groups",
            "Put the layers from its first reader to its writer in one group.",
        )
    return owner
