"""Turn a network's nodes into a canonical graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkiln.formats.limits import MAX_LAYERS, check_limit, check_work
from nnkiln.formats.network.nodes import Network
from nnkiln.formats.network.values import Value
from nnkiln.ir import Graph, Node, Tensor
from nnkiln.ir.ops import Reshape
from nnkiln.passes.activations import recognise_activations
from nnkiln.passes.dead_layers import drop_dead_layers
from nnkiln.passes.floored_layers import find_floored_layers
from nnkiln.passes.layer_fusion import absorb_transposes, fuse_layers
from nnkiln.passes.quantized_layers import find_quantized_layers
from nnkiln.passes.reshapes import merge_reshapes

_REWRITES = (
    find_floored_layers,
    recognise_activations,
    fuse_layers,
    absorb_transposes,
    find_quantized_layers,
)
"""Floored layers come first, since folding a scale into weights changes how sums round."""


def finish(
    network: Network, inputs: Sequence[Value], outputs: Sequence[tuple[str, Value]]
) -> Graph:
    """Give the graph from placeholders to named outputs, each in its own order of axes."""
    results = tuple(_named(network, name, value) for name, value in outputs)
    return tidy(Graph(tuple(value.tensor for value in inputs), results, tuple(network.nodes)))


def tidy(graph: Graph) -> Graph:
    graph = merge_reshapes(drop_dead_layers(graph))
    check_limit(len(graph.nodes), MAX_LAYERS, "layers once its loops are unrolled")
    check_work(graph)
    for rewrite in _REWRITES:
        # A file's constants may be infinite or NaN. Each rewrite then leaves their layers alone.
        with np.errstate(all="ignore"):
            graph = drop_dead_layers(merge_reshapes(drop_dead_layers(rewrite(graph))))
    return graph


def _named(network: Network, name: str, value: Value) -> Tensor:
    network.name = name
    network.position = next(
        (node.layers[-1] for node in reversed(network.nodes) if value.tensor in node.outputs),
        network.position,
    )
    tensor = value.laid()
    output = replace(tensor, name=name)
    if tensor.data is None:
        network.nodes.append(Node(Reshape(tensor.shape), (tensor,), (output,), (network.position,)))
    return output
