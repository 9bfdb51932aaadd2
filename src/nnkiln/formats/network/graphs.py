"""Turn a network's nodes into a canonical graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnkiln.formats.limits import MAX_LAYERS, check_limit, check_work
from nnkiln.formats.network.nodes import Network
from nnkiln.formats.network.values import Value
from nnkiln.ir import Graph, Node, Tensor
from nnkiln.ir.ops import Reshape
from nnkiln.passes import CLEANING, recognize_layers
from nnkiln.passes.invariants import run_passes


def finish(
    network: Network,
    inputs: Sequence[Value],
    outputs: Sequence[tuple[str, Value]],
    labels: Mapping[str, tuple[str, ...]] | None = None,
) -> Graph:
    """Give the graph from placeholders to named outputs, each in its own order of axes."""
    labels = labels or {}
    results = tuple(_named(network, name, value, labels.get(name, ())) for name, value in outputs)
    return tidy(Graph(tuple(value.tensor for value in inputs), results, tuple(network.nodes)))


def tidy(graph: Graph) -> Graph:
    graph = run_passes(graph, CLEANING)
    check_limit(len(graph.nodes), MAX_LAYERS, "layers once its loops are unrolled")
    check_work(graph)
    return recognize_layers(graph)


def _named(network: Network, name: str, value: Value, labels: tuple[str, ...]) -> Tensor:
    network.name = name
    network.position = next(
        (node.layers[-1] for node in reversed(network.nodes) if value.tensor in node.outputs),
        network.position,
    )
    tensor = value.laid()
    output = replace(tensor, name=name, labels=labels)
    if tensor.data is None:
        network.nodes.append(Node(Reshape(tensor.shape), (tensor,), (output,), (network.position,)))
    return output
