"""Tensors and nodes: the canonical form of a model, with static shapes and NHWC layout."""

from nnkiln.ir.node import Graph, Node, Operator, SourceFile, State
from nnkiln.ir.tensor import Array, Dequantized, DType, Quantization, Shape, Tensor

__all__ = [
    "Array",
    "DType",
    "Dequantized",
    "Graph",
    "Node",
    "Operator",
    "Quantization",
    "Shape",
    "SourceFile",
    "State",
    "Tensor",
]
