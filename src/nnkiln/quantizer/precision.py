"""Decide in which precision each node computes: 8-bit or 16-bit activations, or floats."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from nnkiln.ir import DType, Graph, Node, Tensor, ops
from nnkiln.ir.traits import Scaling
from nnkiln.quantizer.settings import Settings


class Precision(IntEnum):
    INT8 = 0
    INT16 = 1
    FLOAT = 2

    @classmethod
    def named(cls, name: str) -> Precision:
        return cls[name.removeprefix("u").upper()]

    @property
    def label(self) -> str:
        return self.name.lower()

    @property
    def dtype(self) -> DType:
        return np.dtype(("int8", "int16", "float32")[self])


Part = int | Tensor
"""What has a precision of its own: a source layer, by its number, or an input or output."""
Choices = Mapping[Part, Precision]


@dataclass(frozen=True)
class Plan:
    nodes: Mapping[Node, Precision]
    """A node that has no real values counts as FLOAT: it is left as it is."""
    edges: Mapping[Tensor, Precision]
    """Of the real inputs and outputs, and of the real state as a run finds it."""


def is_real(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "f"


def only_moves(node: Node) -> bool:
    return node.op.traits.keeps_scale and node.inputs[0].data is None


def has_integer_form(node: Node, precision: Precision) -> bool:
    if isinstance(node.op, ops.WeightedSum) and any(t.data is None for t in node.inputs[1:]):
        return False
    values = node.outputs[0] if node.op.traits.scaling is Scaling.SELECTED else node.inputs[0]
    return precision.label in node.op.traits.integer_types and is_real(values)


class Planner:
    """Turns a choice for each part into a plan.

    `floats` are the nodes and edges that stay float unless the user says otherwise, and `kept`
    is what the user says of layers. A layer in `leaders` takes the precision of another.
    """

    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        floats: Set[Node | Tensor],
        kept: Mapping[int, str],
        leaders: Mapping[int, int],
    ) -> None:
        self._leaders = {n: leader for n, leader in leaders.items() if not {n, leader} & set(kept)}
        self._graph, usual = graph, Precision.named(settings.activations)
        self._kept = {
            node: Precision.named(kept[index])
            for node in graph.nodes
            for index in node.layers
            if kept.get(index) in ("float", "int16", "int8")
        }
        self._integer = self._integer_nodes(usual, floats)
        self._refused: set[tuple[Node, Precision]] = set()
        edges = [t for t in (*graph.inputs, *graph.outputs) if is_real(t)]
        self._edges = {
            t: Precision.named(settings.edges or ("float" if t in floats else usual.label))
            for t in edges
        }
        computing = [n for n in graph.nodes if n in self._integer and not only_moves(n)]
        self.choices: dict[Part, Precision] = {
            t: self._edges[t] for t in edges if t in graph.inputs
        }
        """Where to start, in the order of running. Layers that are always float are left out."""
        self.choices.update((self._part(node), self._kept.get(node, usual)) for node in computing)
        self.choices.update(self._edges.items())
        self.fixed: set[Part] = {self._part(node) for node in computing if node in self._kept}
        """The parts that the user chose for."""
        self.fixed.update(edges if settings.edges else ())

    def _part(self, node: Node) -> int:
        return self._leaders.get(node.layers[-1], node.layers[-1])

    def _integer_nodes(self, usual: Precision, floats: Set[Node | Tensor]) -> set[Node]:
        """A light layer that feeds only float ones stays with them.

        So the small number that guards a division or a root is not rounded away.
        """
        graph, found = self._graph, set[Node]()
        for node in reversed(graph.nodes):
            readers = {reader for t in node.outputs for reader in graph.consumers.get(t, ())}
            wanted = readers & found or any(each in graph.results for each in node.outputs)
            suits = (wanted or node.op.macs(node)) and node not in floats
            if (has_integer_form(node, usual) and suits) or has_integer_form(
                node, self._kept.get(node, Precision.FLOAT)
            ):
                found.add(node)
        return found

    def refuse(self, node: Node, precision: Precision) -> None:
        """From now on the node takes the next precision up instead of this one."""
        self._refused.add((node, precision))

    def plan(self, choices: Choices) -> Plan:
        """A node that only moves values has the precision in which they were written."""
        graph, nodes = self._graph, dict[Node, Precision]()
        edges = {tensor: choices[tensor] for tensor in self._edges}
        for node in graph.nodes:
            if not only_moves(node):
                nodes[node] = self._possible(node, choices.get(self._part(node), Precision.FLOAT))
        for node in filter(only_moves, graph.nodes):
            writer = graph.producers.get(node.inputs[0])
            # Whole numbers that were just cast are like an input: their readers decide.
            if writer and not (writer.op.name == "CAST" and is_real(writer.output)):
                wanted = nodes[writer]
            else:
                readers = list(self._readers(node, nodes, edges)) or [Precision.FLOAT]
                edge = edges.get(node.inputs[0], Precision.FLOAT)
                wanted = min(max(readers), max(edge, min(readers)))
            nodes[node] = self._possible(node, max(wanted, self._kept.get(node, wanted)))
        for state in graph.state:
            if is_real(state.current):
                writer = graph.producers.get(state.next)
                edges[state.current] = (
                    nodes[writer] if writer else edges.get(state.next, Precision.FLOAT)
                )
        return Plan(nodes, edges)

    def _possible(self, node: Node, wanted: Precision) -> Precision:
        for precision in Precision:
            allowed = precision >= wanted and (node, precision) not in self._refused
            if allowed and node in self._integer and has_integer_form(node, precision):
                return precision
        return Precision.FLOAT

    def _readers(
        self, move: Node, nodes: Mapping[Node, Precision], edges: Mapping[Tensor, Precision]
    ) -> Iterator[Precision]:
        """The precisions in which what a node moves is used at last."""
        waiting, seen = [move], {move}
        while waiting:
            for tensor in waiting.pop().outputs:
                yield from [edges[tensor]] if tensor in edges else []
                for reader in self._graph.consumers.get(tensor, ()):
                    if not only_moves(reader):
                        yield nodes[reader]
                    elif reader not in seen:
                        seen.add(reader)
                        waiting.append(reader)
