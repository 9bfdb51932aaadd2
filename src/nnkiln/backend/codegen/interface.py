"""What the header says about each input and output."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nnkiln.backend.codegen.text import comment, dimensions, quoted, string_literal
from nnkiln.backend.kernels.dialects import Dialect
from nnkiln.backend.kernels.syntax import linear, literal
from nnkiln.backend.lowering.views import View, dense_strides
from nnkiln.backend.schedule.plan import Plan
from nnkiln.ir import Array, Graph, Shape, Tensor

TYPE_NUMBERS = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "uint32": 12,
    "uint64": 13,
}
"""ONNX's, which LL_ATON 1.1.0 shares."""


@dataclass(frozen=True)
class Port:
    label: str
    """Such as `input0`."""
    name: str
    """The tensor's, as a C string."""
    comment: str
    c_type: str
    type_name: str
    shape: Shape
    macros: list[tuple[str, str]]
    """Each one's name, without the prefix and the label, and its value."""
    base: str
    """The field of the context that it lies in."""
    offset: int
    quantized: bool
    limits: tuple[int, int] | None
    """Of its type, where that is an integer narrow enough for a float to be rounded to."""


def describe_ports(graph: Graph, plan: Plan, dialect: Dialect) -> tuple[list[Port], list[Port]]:
    sides = (
        ("input", graph.inputs, plan.graph.inputs),
        ("output", graph.outputs, plan.graph.outputs),
    )
    labels = [f"{role}{n}" for role, _, side in sides for n in range(len(side))]
    places = np.array(
        [
            (plan.places[view.buffer].region, start, start + view.size * view.itemsize)
            for _, _, side in sides
            for view in side
            for start in [plan.address(view)]
        ]
    )
    views = dict(zip(labels, (*plan.graph.inputs, *plan.graph.outputs), strict=True))
    inputs, outputs = (
        [
            _port(f"{role}{n}", tensor, views, places, plan, dialect)
            for n, tensor in enumerate(tensors)
        ]
        for role, tensors, _ in sides
    )
    return inputs, outputs


def _port(
    label: str, tensor: Tensor, views: dict[str, View], places: Array, plan: Plan, dialect: Dialect
) -> Port:
    """`places` has the region, the start and the end of each view."""
    labels = list(views)
    region, start, end = places[labels.index(label)].tolist()
    base = plan.bases[region]
    meets = (places[:, 0] == region) & (places[:, 1] < end) & (start < places[:, 2])
    overlaps = [labels[index] for index in np.flatnonzero(meets) if labels[index] != label]
    macros = [
        ("ELEMENTS", str(tensor.size)),
        ("BYTES", dialect.size(end - start)),
        ("ALIGNMENT", dialect.size(math.gcd(base.alignment, start))),
        ("RANK", str(len(tensor.shape))),
        ("SHAPE", _braced(tensor.shape)),
        ("STRIDES", _braced(dense_strides(tensor.shape))),
        ("SCALE", literal(float(tensor.scale))),
        ("ZERO_POINT", f"({tensor.zero_point})"),
        _index_macro(tensor),
    ]
    if tensor.labels:
        names = ", \\\n    ".join(map(string_literal, tensor.labels))
        macros += [("LABEL_COUNT", str(len(tensor.labels))), ("LABELS", f"{{ \\\n    {names}}}")]
    about = comment(
        f"{label}, {quoted(tensor.name)}: {dimensions(tensor.shape)} of {tensor.dtype.name}.",
        "Each value is the index of a name in its LABELS." if tensor.labels else "",
        f"It shares memory with {', '.join(overlaps)}." if overlaps else "",
        "You supply its buffer." if base in plan.supplied else "",
    )
    narrow = tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2
    return Port(
        label=label,
        name=string_literal(tensor.name),
        comment=about,
        c_type=dialect.type(tensor.dtype),
        type_name=tensor.dtype.name,
        shape=tensor.shape,
        macros=macros,
        base=base.name,
        offset=start,
        quantized=tensor.quantization is not None,
        limits=(np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max) if narrow else None,
    )


def _braced(lengths: Shape) -> str:
    return f"{{{', '.join(map(str, lengths or (1,)))}}}"


def _index_macro(tensor: Tensor) -> tuple[str, str]:
    """One argument for each axis, leaving out a batch of one."""
    shape = tensor.shape[1:] if len(tensor.shape) > 1 and tensor.shape[0] == 1 else tensor.shape
    names = [f"i{axis}" for axis in range(len(shape))]
    terms = (
        (f"({name})", stride) for name, stride in zip(names, dense_strides(shape), strict=True)
    )
    return f"AT({', '.join(names)})", f"({linear(*terms)})"
