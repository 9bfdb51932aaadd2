"""Gather the nodes that an NPU accepts into as few subgraphs as their order allows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence

from nnkiln.backend.partition.outcome import Part
from nnkiln.ir import Graph, Node, Tensor


def form_subgraphs(graph: Graph, refused: Container[Node]) -> list[Part]:
    """The CPU and the NPU take turns, and each node runs in the first turn that it can.

    No subgraph can then wait for a later one, and no other cut has fewer turns of the NPU.
    """
    made_in: dict[Tensor, int] = {}
    turns: defaultdict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        turn = max((made_in.get(tensor, 0) for tensor in node.inputs), default=0)
        turn += turn % 2 == (node in refused)
        turns[turn].append(node)
        made_in.update(dict.fromkeys(node.outputs, turn))
    return [Part(turn % 2 == 1, (*nodes,), (*nodes,)) for turn, nodes in sorted(turns.items())]


def extract(graph: Graph, nodes: Sequence[Node]) -> Graph:
    """These nodes as a model of their own."""
    inside = set(nodes)
    made = dict.fromkeys(tensor for node in nodes for tensor in node.outputs)
    read = dict.fromkeys(t for node in nodes for t in node.inputs if t.data is None)
    needed = (t for t in made if t in graph.results or set(graph.consumers.get(t, ())) - inside)
    return Graph(tuple(t for t in read if t not in made), tuple(needed), tuple(nodes))
