"""Decode a GraphDef's nodes, attributes and constants. A damaged one raises ValueError."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.formats.limits import MAX_TENSORS, check_limit, check_shape
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.selection import OPEN
from nnkiln.ir import Array, DType, Shape
from nnkiln.support.extras import missing
from nnkiln.support.names import quoted

Port = tuple[int, int]
"""A node's position in the file, and which of its outputs."""

_TYPES = {
    1: ("float32", "float_val"),
    2: ("float64", "double_val"),
    3: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    5: ("int16", "int_val"),
    6: ("int8", "int_val"),
    9: ("int64", "int64_val"),
    10: ("bool", "bool_val"),
    19: ("float16", "half_val"),
}
"""By DataType's number, the type and the field that lists a constant's values."""
_STRING = 7
_FIRST_WITH_SCALAR_INPUTS = 22
"""Before this version of the format, an input's empty shape meant an unknown one."""


@dataclass(frozen=True)
class StoredNode:
    name: str
    op: str
    inputs: tuple[Port, ...]
    """Those that only order the nodes are left out."""
    attributes: Any
    version: int

    def get(self, name: str, kind: str, default: Any = None) -> Any:
        """`kind` is the field of AttrValue that it must have, such as "i" for an integer."""
        if name not in self.attributes and default is not None:
            return default
        if name not in self.attributes or self.attributes[name].WhichOneof("value") != kind:
            raise ValueError(f"its attribute {name} is missing or of the wrong kind")
        return getattr(self.attributes[name], kind)

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self.get(name, "i", default))

    def real(self, name: str, default: float | None = None) -> float:
        return float(self.get(name, "f", default))

    def flag(self, name: str, default: bool | None = False) -> bool:
        return bool(self.get(name, "b", default))

    def text(self, name: str, default: bytes | None = None) -> str:
        return str(self.get(name, "s", default), "ascii", "replace")

    def integers(self, name: str) -> tuple[int, ...]:
        return tuple(self.get(name, "list").i) if name in self.attributes else ()

    def dtype(self, name: str, default: int | None = None) -> DType:
        """Every kind of float is computed as float32."""
        stored = np.dtype(_type(self.get(name, "type", default))[0])
        return np.dtype(np.float32) if stored.kind == "f" else stored

    def declared_shape(self, output: int = 0) -> Shape | None:
        """What the file says of an output's shape, with OPEN for a length that it leaves out."""
        shapes = []
        if self.op.startswith("Placeholder") and "shape" in self.attributes:
            shape = self.get("shape", "shape")
            shapes = [shape] if shape.dim or self.version >= _FIRST_WITH_SCALAR_INPUTS else []
        elif "_output_shapes" in self.attributes:
            shapes = self.get("_output_shapes", "list").shape[output:]
        if not shapes or shapes[0].unknown_rank:
            return None
        return tuple(max(dimension.size, OPEN) for dimension in shapes[0].dim)

    def constant(self) -> Array:
        tensor = self.get("value", "tensor")
        name, field = _type(tensor.dtype)
        shape, dtype = tuple(each.size for each in tensor.tensor_shape.dim), np.dtype(name)
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
        check_shape(tuple(max(length, 1) for length in shape), f"constant {quoted(self.name)}")
        size, content = math.prod(shape), tensor.tensor_content
        if content:
            if len(content) != size * dtype.itemsize:
                raise ValueError(f"it has {len(content):,} bytes for {dtype} {shape}")
            values = np.frombuffer(content, dtype.newbyteorder("<"))
        else:
            values = np.array(getattr(tensor, field) or [0])
            values = values.astype(np.uint16).view(dtype) if name == "float16" else values
            # The last value that is listed fills the rest.
            values = np.pad(values[: max(size, 1)], (0, max(size - len(values), 0)), "edge")[:size]
        with np.errstate(all="ignore"):
            return values.astype(np.float32 if dtype.kind == "f" else dtype).reshape(shape)


def recognises(data: bytes) -> bool:
    """The format has no mark. Its first field is a node, which has a name and then an operator."""
    pattern = (
        rb"\n[\x80-\xff]{0,4}[\x01-\x7f]\n[\x80-\xff]?[\x01-\x7f][\w./>-]+\x12[\x01-\x7f][A-Z_]"
    )
    return re.match(pattern, data[:1024]) is not None


def parse(data: bytes, source: str) -> list[StoredNode]:
    try:
        from google.protobuf.message import DecodeError
        from tensorboard.compat.proto.graph_pb2 import GraphDef
    except ImportError:
        raise missing("tf") from None
    try:
        graph = GraphDef.FromString(data)
    except DecodeError:
        raise ValueError("it cannot be decoded as a GraphDef") from None
    check_limit(len(graph.node), MAX_TENSORS, "nodes")
    positions = {node.name: position for position, node in enumerate(graph.node)}
    if len(positions) < len(graph.node):
        raise ValueError("two of its nodes have one name")

    def port(reference: str) -> Port:
        name, output = split_name(reference)
        if name not in positions:
            raise ValueError(f"a node reads {quoted(reference)}, which it does not have")
        return positions[name], output

    return [
        StoredNode(
            node.name,
            node.op,
            tuple(port(each) for each in node.input if not each.startswith("^")),
            node.attr,
            graph.versions.producer,
        )
        for node in graph.node
    ]


def split_name(reference: str) -> tuple[str, int]:
    """Output 1 of the node `split` is called `split:1`."""
    found = re.fullmatch(r"(.*):([0-9]{1,6})", reference)
    return (found[1], int(found[2])) if found else (reference, 0)


def _type(number: int) -> tuple[str, str]:
    if number not in _TYPES:
        raise UnsupportedError("with text" if number == _STRING else f"with DataType {number}")
    return _TYPES[number]
