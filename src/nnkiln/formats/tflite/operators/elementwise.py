"""ADD, SUB, MUL, CAST and the rows of `ops.functions`."""

from __future__ import annotations

import math
from functools import partial
from itertools import product

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.draft import Draft, Exporter
from nnkiln.formats.tflite.layer import Imported, Importer, Layer, alike, quantized
from nnkiln.formats.tflite.operators.options import activation_code, read_activation
from nnkiln.ir import Node, Operator, Tensor
from nnkiln.ir.ops import Activation, Add, Elementwise, Mul, Sub
from nnkiln.ir.ops.arithmetic import add_arithmetic, mul_requantization
from nnkiln.ir.ops.formula import operand
from nnkiln.ir.ops.functions import EVERY_TYPE, FUNCTIONS, NUMBERS, cast, function
from nnkiln.ir.ops.scaled_functions import Call

MOST_ADDENDS = 100

_FUSING = ("ADD", "SUB", "MUL", "DIV")
_PARAMETERS = {"LEAKY_RELU": ("LeakyReluOptions", "alpha"), "GELU": ("GeluOptions", "approximate")}


def same_type(*tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype != tensors[0].dtype:
            raise ValueError(f"it mixes {tensors[0].dtype} and {tensor.dtype}")


def symmetric(*tensors: Tensor) -> None:
    """16-bit arithmetic has no room for a zero point."""
    if any(tensor.dtype == np.int16 and tensor.zero_point for tensor in tensors):
        raise UnsupportedError("on int16 with a zero point")


def _activation(name: str, layer: Layer) -> Activation:
    fused = name in _FUSING
    return read_activation(layer.options(f"{name.title()}Options")) if fused else Activation.NONE


def read_arithmetic(kind: type[Add | Sub | Mul], layer: Layer) -> Imported:
    left, right, output = tensors = layer.input(0), layer.input(1), layer.output
    same_type(*tensors)
    activation = _activation(kind.name, layer)
    width = output.dtype.itemsize
    if width > 2 or (width == 2 and not any(tensor.quantization for tensor in tensors)):
        return kind(activation, None), (left, right)
    symmetric(*map(quantized, tensors))
    if issubclass(kind, Mul):
        return Mul(activation, mul_requantization(*tensors, activation)), (left, right)
    return kind(activation, add_arithmetic(*tensors, activation, kind is Sub)), (left, right)


def read_function(name: str, layer: Layer) -> Imported:
    row, output = FUNCTIONS[name], layer.output
    count = row.operands or max(len(layer.stored.inputs), 1)
    if count > MOST_ADDENDS:
        raise UnsupportedError(f"with more than {MOST_ADDENDS} inputs")
    inputs = values = tuple(map(layer.input, range(count)))
    if name == "SELECT_V2":
        if inputs[0].dtype != np.bool_:
            raise ValueError(f"its condition is {inputs[0].dtype}")
        values = inputs[1:]
    if not (name == "PRELU" and [t.dtype.name for t in inputs] == ["int16", "int8"]):
        same_type(*values)
    kind = values[0].dtype.name
    if kind in row.scaled_types and (kind not in row.types or any(t.quantization for t in values)):
        tensors = [*map(quantized, values if row.compares else (*values, output))]
        if row.scaled:
            symmetric(*tensors)
    elif row.compares and kind == "int16" and values[0].quantization != values[1].quantization:
        raise UnsupportedError("on int16 with two different scales")
    parameter = 0.0
    if row.has_parameter:
        table, field = _PARAMETERS[name]
        parameter = float(getattr(layer.options(table), field))
        if not math.isfinite(parameter):
            raise ValueError(f"its {field} is {parameter}")
    return function(name, Call(inputs, output, _activation(name, layer), parameter)), inputs


def read_select(layer: Layer) -> Imported:
    """SELECT would match a condition of one axis with the first axis, and not with the last."""
    if layer.input(0).size > 1 and layer.input(0).shape != layer.input(1).shape:
        raise UnsupportedError("with a condition of another shape than its values")
    return read_function("SELECT_V2", layer)


def read_cast(layer: Layer) -> Imported:
    source = layer.input(0)
    return cast(operand(0, source.dtype), layer.output.dtype), (source,)


def write_function(draft: Draft, op: Add | Sub | Mul | Elementwise, node: Node) -> None:
    options = None
    if op.name in _FUSING:
        options = getattr(schema, f"{op.name.title()}OptionsT")(activation_code(op.activation))
        if op.name in ("ADD", "SUB") and node.output.dtype == np.int16:
            # Left at its default, this makes LiteRT demand scales that are powers of two.
            options.potScaleInt16 = False
    elif isinstance(op, Elementwise) and op.name in _PARAMETERS:
        options = getattr(schema, f"{_PARAMETERS[op.name][0]}T")(op.parameter)
    draft.add(op.name, node.inputs, node.outputs, options)


def _importer(name: str) -> Importer:
    row = FUNCTIONS[name]
    types = tuple(dict.fromkeys((*row.types, *row.scaled_types)))
    pairs = tuple(product(types, ["bool"])) if row.compares else alike(*types)
    return Importer(partial(read_function, name), pairs, source=int(name == "SELECT_V2"))


IMPORTERS = {
    **{k.name: Importer(partial(read_arithmetic, k), alike(*NUMBERS)) for k in (Add, Sub, Mul)},
    **{name: _importer(name) for name in FUNCTIONS},
    "SELECT": Importer(read_select, alike(*EVERY_TYPE), source=1),
    "CAST": Importer(read_cast, tuple(product(EVERY_TYPE, EVERY_TYPE))),
}
EXPORTERS: dict[type[Operator], Exporter] = dict.fromkeys(
    (Add, Sub, Mul, Elementwise), write_function
)
