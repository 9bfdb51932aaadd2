"""The source model's layers, as reports list them."""

from __future__ import annotations

from dataclasses import dataclass

from nnkiln.ir.node import Graph, Node
from nnkiln.ir.tensor import Tensor

_INCIDENTAL = ("RESHAPE", "TRANSPOSE")


@dataclass(frozen=True)
class SourceLayer:
    """Usually one node. A branch or an unrolled loop became many, which share its position."""

    index: int
    nodes: tuple[Node, ...]

    @property
    def operator(self) -> str:
        """Changes of layout that go with a layer do not count."""
        names = [node.op.name for node in self.nodes]
        names = [name for name in names if name not in _INCIDENTAL] or names[-1:]
        return names[0] if len(names) == 1 else f"{len(names)} operators"

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].outputs[0]

    @property
    def macs(self) -> int:
        return sum(node.op.macs(node) for node in self.nodes)

    @property
    def constants(self) -> set[Tensor]:
        return {each for node in self.nodes for each in node.inputs if each.data is not None}


def source_layers(graph: Graph) -> list[SourceLayer]:
    nodes: dict[int, list[Node]] = {}
    for node in graph.nodes:
        for index in node.layers[-1:]:
            nodes.setdefault(index, []).append(node)
    return [SourceLayer(index, tuple(found)) for index, found in nodes.items()]
