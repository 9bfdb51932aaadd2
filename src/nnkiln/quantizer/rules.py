"""Which layers compute in integers, and what TFLite asks of their scales."""

from __future__ import annotations

from nnkiln.ir import Graph, Node, Quantization, Tensor, ops
from nnkiln.quantizer.settings import Settings

BLENDING = {"AVERAGE_POOL_2D", "RESIZE_BILINEAR"}
KEEPING = BLENDING | {
    *("BATCH_TO_SPACE_ND", "BROADCAST_TO", "DEPTH_TO_SPACE", "GATHER", "GATHER_ND", "MAX_POOL_2D"),
    *("MIRROR_PAD", "PAD", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR"),
    *("SLICE", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH", "SPLIT", "TRANSPOSE", "UNPACK"),
}
"""The outputs have the scale of the first input."""
JOINING = {"CONCATENATION", "DYNAMIC_UPDATE_SLICE", "MAXIMUM", "MINIMUM", "PACK"}
"""The inputs must have the scale of the output."""

_COMPUTING = {
    *("ADD", "BATCH_MATMUL", "LEAKY_RELU", "LOGISTIC", "MEAN", "MUL", "RELU"),
    *("SOFTMAX", "SUB", "SUM", "TANH"),
}
_ONLY_INT8 = {
    *("ABS", "ARG_MAX", "ARG_MIN", "BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "ELU", "GATHER"),
    *("GATHER_ND", "HARD_SWISH", "L2_NORMALIZATION", "LOG_SOFTMAX", "MIRROR_PAD", "PRELU"),
    *("REDUCE_MAX", "REDUCE_MIN", "RESIZE_BILINEAR", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH"),
    "SQUARED_DIFFERENCE",
}
_FIXED = {
    "LOGISTIC": (256, -128),
    "SOFTMAX": (256, -128),
    "TANH": (128, 0),
    "L2_NORMALIZATION": (128, 0),
    "LOG_SOFTMAX": (16, 127),
}
"""An int8 output's steps in 1, and its zero point."""


def is_real(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "f"


def fixed_quantization(node: Node, settings: Settings) -> Quantization | None:
    if node.op.name not in _FIXED:
        return None
    steps, zero_point = _FIXED[node.op.name] if settings.activations == "int8" else (2**15, 0)
    return Quantization((1 / steps,), (zero_point,))


def has_integer_form(node: Node, settings: Settings) -> bool:
    """In both LiteRT and TFLite Micro, and safely: theirs fail on a divisor that rounds to 0."""
    if not is_real(node.inputs[0]):
        return False
    if isinstance(node.op, ops.WeightedSum):
        return all(tensor.data is not None for tensor in node.inputs[1:])
    if node.op.name in _ONLY_INT8:
        return settings.activations == "int8"
    return any(node.op.name in names for names in (KEEPING, JOINING, _COMPUTING))


def integer_nodes(graph: Graph, settings: Settings) -> set[Node]:
    """A light layer that feeds only float ones stays with them, as does one that moves floats.

    So the small number that guards a division or a root is not rounded away.
    """
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        readers = {reader for each in node.outputs for reader in graph.consumers.get(each, ())}
        wanted = readers & found or any(each in graph.results for each in node.outputs)
        if (wanted or node.op.macs(node)) and has_integer_form(node, settings):
            found.add(node)
    for node in graph.nodes:
        writer = graph.producers.get(node.inputs[0])
        if node.op.name in KEEPING and writer and writer not in found:
            found.discard(node)
    return found
