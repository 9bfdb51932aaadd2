"""Compute at compile time what does not depend on the inputs."""

from dataclasses import replace

from nnkiln.ir import Graph, Tensor
from nnkiln.ir.ops.folding import fold


def fold_constants(graph: Graph) -> Graph:
    """Replace each node whose inputs are all constant by its value, unless that is too costly."""
    folded: dict[Tensor, Tensor] = {}
    nodes = []
    for original in graph.nodes:
        node = replace(original, inputs=tuple(folded.get(t, t) for t in original.inputs))
        if constants := fold(node):
            folded.update(zip(node.outputs, constants, strict=True))
        else:
            nodes.append(node)
    return replace(
        graph,
        outputs=tuple(folded.get(t, t) for t in graph.outputs),
        nodes=tuple(nodes),
        state=tuple(replace(s, next=folded.get(s.next, s.next)) for s in graph.state),
    )
