"""What TFLite Micro's kernels take, of the layers that LiteRT runs."""

from __future__ import annotations

from nnkiln.ir import Node, Tensor, ops

_COMPARISONS = {"EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"}
_ANY_TYPE = {"BROADCAST_TO", "RESHAPE"}
_ABSENT = {
    "COMPLEX_ABS",
    "GELU",
    "POW",
    "REDUCE_ANY",
    "REDUCE_PROD",
    "RELU_N1_TO_1",
    "SIGN",
    "TILE",
}
_INT64 = {"CONCATENATION", "MAXIMUM", "MINIMUM", "PACK", *_COMPARISONS}
_UNSCALED = {
    "bool": {
        *("CONCATENATION", "EQUAL", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "NOT_EQUAL"),
        *("REDUCE_ALL", "SLICE"),
    },
    "int32": {
        *("ADD", "DIV", "DYNAMIC_UPDATE_SLICE", "MUL", "PAD", "SLICE", "SPLIT", "SUB", "UNPACK"),
        *_INT64,
    },
    "int64": _INT64,
}
"""The operators for each type that is neither float nor quantized."""
_CASTS = {"float32", "int8", "int16", "int32", "uint32"}
_MOST_AXES = {
    **dict.fromkeys(("FLOOR_DIV", "FLOOR_MOD", "L2_NORMALIZATION", "PRELU", *_COMPARISONS), 4),
    **dict.fromkeys(("SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM", "PAD"), 4),
    **dict.fromkeys(("BATCH_MATMUL", "BROADCAST_TO", "DIV", "MIRROR_PAD", "SELECT_V2"), 5),
    **dict.fromkeys(("SLICE", "SUB", "TRANSPOSE"), 5),
}
_MOST_AXES_OF_ANY = 6


def values_of(node: Node) -> tuple[Tensor, ...]:
    """The inputs that are neither indices nor a condition."""
    if isinstance(node.op, ops.Gathering | ops.UpdateSlice):
        return node.inputs[:-1]
    return node.inputs[node.op.name == "SELECT_V2" :]


def takes(operator: str, dtype: str) -> bool:
    """Whether the operator takes values of this type that are not quantized."""
    if operator in _ABSENT:
        return False
    return dtype == "float32" or operator in _ANY_TYPE or operator in _UNSCALED.get(dtype, ())


def most_axes(node: Node) -> int:
    """A slice with steps is written as STRIDED_SLICE, and a cast to bool as NOT_EQUAL."""
    op = node.op
    if isinstance(op, ops.Slice) and set(op.step) != {1}:
        return 4
    compares = op.name == "CAST" and node.output.dtype.kind == "b"
    return _MOST_AXES.get("NOT_EQUAL" if compares else op.name, _MOST_AXES_OF_ANY)


def lacking(node: Node) -> str | None:
    """Name what TFLite Micro lacks to run the node, if anything. Quantized types are trusted."""
    name, source, result = node.op.name, values_of(node)[0], node.outputs[0]
    if node.op.traits.spectral:
        return "RFFT2D"
    if name in _ABSENT:
        return name
    if name == "CAST":
        if source.dtype.name not in {*_CASTS, "bool"} or result.dtype.name not in _CASTS:
            return f"CAST from {source.dtype} to {result.dtype}"
    elif not source.quantization and not takes(name, source.dtype.name):
        return f"{name} on {source.dtype}"
    if isinstance(node.op, ops.Gathering | ops.AlongAxes):
        indices = node.inputs[1] if isinstance(node.op, ops.Gathering) else result
        if indices.dtype.name == "int64":
            return f"{name} with int64 indices"
    axes = max(len(tensor.shape) for tensor in (*node.inputs, *node.outputs))
    return f"{name} with {axes} axes" if axes > most_axes(node) else None
