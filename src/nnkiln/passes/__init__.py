"""Graph to Graph rewrites, each of which keeps every output's bits."""

from collections.abc import Callable, Sequence

from nnkiln.ir import Graph
from nnkiln.passes.constant_channels import fold_constant_channels
from nnkiln.passes.constants import fold_constants
from nnkiln.passes.dead_layers import drop_dead_layers
from nnkiln.passes.dilation import fold_dilation
from nnkiln.passes.padding import fold_padding
from nnkiln.passes.tables import tabulate_functions

PASSES = (
    fold_constants,
    fold_dilation,
    fold_padding,
    drop_dead_layers,
    fold_constant_channels,
    tabulate_functions,
)


def canonicalize(graph: Graph) -> Graph:
    return _apply(graph, PASSES)


def canonicalize_for_any_device(graph: Graph) -> Graph:
    """A table has no TFLite form, so the passes from there on are for what stays on the CPU."""
    return _apply(graph, PASSES[: PASSES.index(tabulate_functions)])


def _apply(graph: Graph, passes: Sequence[Callable[[Graph], Graph]]) -> Graph:
    for rewrite in passes:
        graph = rewrite(graph)
        _check(graph, rewrite.__name__)
    return graph


def _check(graph: Graph, culprit: str) -> None:
    known = set(graph.sources)
    for node in graph.nodes:
        if any(tensor.data is None and tensor not in known for tensor in node.inputs):
            raise AssertionError(f"{culprit} left {node.name} reading a tensor not yet written")
        if node.op.shapes(node.inputs) != tuple(tensor.shape for tensor in node.outputs):
            raise AssertionError(f"{culprit} left {node.name} with the wrong shape")
        known.update(node.outputs)
