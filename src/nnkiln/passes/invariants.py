"""Run passes, and name the one that breaks a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from nnkiln.ir import Graph

Pass = Callable[[Graph], Graph]


def run_passes(graph: Graph, passes: Iterable[Pass], same_edges: bool = True) -> Graph:
    """Unless `same_edges`, the passes may change the shapes and types of inputs and outputs."""
    for rewrite in passes:
        # A file's constants may be infinite or NaN. Each pass then leaves their layers alone.
        with np.errstate(all="ignore"):
            before, graph = graph, rewrite(graph)
        model = before if same_edges else graph
        if _parts(graph) != _parts(before) and (fault := _broken_invariant(model, graph)):
            raise AssertionError(f"{rewrite.__name__} {fault}")
    return graph


def _parts(graph: Graph) -> object:
    return graph.sources, graph.results, graph.nodes


def _broken_invariant(before: Graph, graph: Graph) -> str | None:
    for old, new in ((before.inputs, graph.inputs), (before.outputs, graph.outputs)):
        if [(t.shape, t.dtype) for t in old] != [(t.shape, t.dtype) for t in new]:
            return "changed the model's inputs or outputs"
    written = set(graph.sources)
    for node in graph.nodes:
        if any(tensor.data is None and tensor not in written for tensor in node.inputs):
            return f"left {node.name} reading a tensor that is not yet written"
        if written.intersection(node.outputs):
            return f"left {node.name} written twice"
        if node.op.shapes(node.inputs) != tuple(tensor.shape for tensor in node.outputs):
            return f"left {node.name} with the wrong shape"
        written.update(node.outputs)
    if any(tensor.data is None and tensor not in written for tensor in graph.results):
        return "left an output that nothing writes"
    return None
