"""Set aside the last layers of a model, where they only turn its scores into answers.

Those are an SSD's suppression with all that follows it, and the conversion of probabilities or
classes to the output's type. A small change in a score reorders a list or moves a byte, so errors
are measured before them. The rest is quantized, and they are put back behind it as they were.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nnkiln.ir import Graph, Node, Tensor, ops
from nnkiln.ir.ops.detection import DetectionPostProcess

_CONVERSIONS = (
    (("CAST", "ROUND", "MUL", "SOFTMAX"), "float32"),
    (("CAST", "RESHAPE", "ARG_MAX"), "int32"),
)
"""From an output back to the last layer that is quantized, with that layer's type."""


@dataclass(frozen=True)
class Decoding:
    nodes: tuple[Node, ...]
    handed: tuple[Tensor, ...]
    """The outputs of the rest of the model."""
    outputs: tuple[Tensor, ...]

    def after(self, quantized: Graph) -> Graph:
        """The whole model, given the rest of it in integers."""
        if not self.nodes:
            return quantized
        found = dict(zip(self.handed, quantized.outputs, strict=True))
        last = max((layer for node in quantized.nodes for layer in node.layers), default=0)
        nodes, layers = [*quantized.nodes], (last + 1,)
        read = dict.fromkeys(tensor for node in self.nodes for tensor in node.inputs)
        reals = {tensor: stored for tensor, stored in found.items() if tensor in read}
        for tensor, stored in reals.items():
            if stored.quantization and not tensor.quantization:
                reals[tensor] = replace(tensor, name=f"{tensor.name}#real")
                nodes.append(Node(ops.Dequantize(), (stored,), (reals[tensor],), layers))
        for node in self.nodes:
            inputs = tuple(reals.get(tensor, tensor) for tensor in node.inputs)
            nodes.append(replace(node, inputs=inputs, layers=layers))
        outputs = tuple(found.get(tensor, tensor) for tensor in self.outputs)
        return replace(quantized, outputs=outputs, nodes=tuple(nodes))

    def errors(self, measured: Sequence[float]) -> tuple[float, ...]:
        """For each output. One that is decoded has the worst of those that were measured."""
        found = dict(zip(self.handed, measured, strict=True))
        return tuple(found.get(tensor, max(measured)) for tensor in self.outputs)


def split_decoding(graph: Graph) -> tuple[Graph, Decoding]:
    aside = {node for output in graph.outputs for node in _conversion(graph, output)}
    for node in graph.nodes:
        follows = any(graph.producers.get(tensor) in aside for tensor in node.inputs)
        if follows or isinstance(node.op, DetectionPostProcess):
            aside.add(node)
    if not aside or graph.state:
        return graph, Decoding((), graph.outputs, graph.outputs)
    nodes = tuple(node for node in graph.nodes if node in aside)
    wanted = dict.fromkeys([*graph.outputs, *(t for node in nodes for t in node.inputs)])
    handed = tuple(t for t in wanted if t.data is None and graph.producers.get(t) not in aside)
    rest = tuple(node for node in graph.nodes if node not in aside)
    return replace(graph, outputs=handed, nodes=rest), Decoding(nodes, handed, graph.outputs)


def _conversion(graph: Graph, tensor: Tensor) -> list[Node]:
    chain: list[Node] = []
    while (node := graph.producers.get(tensor)) and node.inputs and len(chain) < 4:
        chain, tensor = [*chain, node], node.inputs[0]
        if (tuple(each.op.name for each in chain), node.outputs[0].dtype.name) in _CONVERSIONS:
            return chain[:-1]
    return []
