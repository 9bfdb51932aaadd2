"""What the header says about the functions that the user writes for custom operators."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.codegen.text import comment, dimensions, quoted
from nnkiln.backend.kernels.syntax import INDENT
from nnkiln.backend.kernels.unit import Unit
from nnkiln.ir import Graph, Node, Tensor
from nnkiln.ir.ops.control import Custom, custom_nodes


def declare_custom(graph: Graph, unit: Unit) -> list[str]:
    found = {op.function: (op, node) for op, node in custom_nodes(graph)}
    return [_declaration(unit, name, op, node) for name, (op, node) in found.items()]


def _declaration(unit: Unit, function: str, op: Custom, node: Node) -> str:
    operands = [
        (f"{role}{number}", qualifier, tensor)
        for role, qualifier, side in (
            ("input", "const ", node.inputs),
            ("output", "", node.outputs),
        )
        for number, tensor in enumerate(side)
    ]
    about = comment(
        f"You write this: the custom operator {quoted(op.code)}. Every run calls it. It must fill"
        " each output, and keep no pointer. Operands are dense, with the last axis fastest, and no"
        " output overlaps another operand. The stack that it takes is not counted here.",
        *(f"{name}: {_described(tensor)}." for name, _, tensor in operands),
        "options: the layer's custom options as the model stores them, usually a FlexBuffers map;"
        " null if it has none.",
    )
    parameters = [
        f"{qualifier}{unit.dialect.type(t.dtype)} *{name}" for name, qualifier, t in operands
    ]
    parameters += [f"{unit.dialect.pointer('uint8_t', const=True)}options", "size_t option_count"]
    listed = f",\n{INDENT}".join(parameters)
    return f"{about}\nvoid {unit.name}_{function}(\n{INDENT}{listed});"


def _described(tensor: Tensor) -> str:
    text, quantization = f"{dimensions(tensor.shape)} of {tensor.dtype.name}", tensor.quantization
    if quantization is None:
        return text
    scales = ", ".join(str(np.float32(scale)) for scale in quantization.scales)
    zero_points = ", ".join(map(str, quantization.zero_points))
    if len(quantization.scales) == 1:
        return f"{text}, scale {scales}, zero point {zero_points}"
    return f"{text}; along axis {quantization.axis}, scales {scales} and zero points {zero_points}"
