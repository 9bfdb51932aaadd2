"""Leave no reshape that does nothing."""

from __future__ import annotations

from dataclasses import replace

from nnkiln.ir import Graph, Node, Tensor
from nnkiln.ir.ops import Reshape


def merge_reshapes(graph: Graph) -> Graph:
    """Let each reshape read the start of its chain, and drop those that change nothing.

    Tensors that turn out to be one take the last of their names, or that of an input or an output.
    """
    starts: dict[Tensor, Tensor] = {}
    classes: dict[object, list[Tensor]] = {}
    edges = {*graph.sources, *graph.results}
    for node in graph.nodes:
        if isinstance(node.op, Reshape):
            start = starts[node.output] = starts.get(node.inputs[0], node.inputs[0])
            classes.setdefault((start, start.shape, start.quantization), [start])
            key = (start, node.output.shape, node.output.quantization)
            classes.setdefault(key, []).append(node.output)
    kept: dict[Tensor, Tensor] = {}
    for members in classes.values():
        given = members[0] not in graph.producers
        chosen = members[0] if given else next((t for t in members if t in edges), members[-1])
        kept.update(dict.fromkeys(members, chosen))
    nodes, written = [], set(graph.sources)
    for node in graph.nodes:
        inputs = (starts[node.output],) if isinstance(node.op, Reshape) else node.inputs
        inputs, outputs = (tuple(kept.get(t, t) for t in side) for side in (inputs, node.outputs))
        if not isinstance(node.op, Reshape) or (outputs[0] not in written and outputs != inputs):
            nodes.append(Node(node.op, inputs, outputs, node.layers))
            written.update(outputs)
        if node.outputs[0] in edges and node.outputs[0] not in written:
            nodes.append(replace(node, op=Reshape(outputs[0].shape), inputs=outputs[:1]))
    return replace(graph, nodes=tuple(nodes))
