"""What an importer is, and the checked view of one stored layer that it works from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.limits import MAX_RANK
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.container import OMITTED, StoredLayer, following_offsets
from nnkiln.ir import Operator, Tensor
from nnkiln.ir.ops.functions import EVERY_TYPE
from nnkiln.support.names import quoted

Imported = tuple[Operator, tuple[Tensor, ...]]
"""An operator and the tensors that it reads."""


def _no_memory(_: int | Tensor) -> Tensor:
    raise AssertionError("only an importer can keep state")


@dataclass(frozen=True)
class Layer:
    """Methods raise ValueError if the layer is malformed, and UnsupportedError if only unusual."""

    stored: StoredLayer
    tensor: Callable[[int], Tensor]
    memory: Callable[[int | Tensor], Tensor] = _no_memory
    """Gives a state's value, from the index of a variable tensor, or from a likeness of one that
    the file does not list. The operator must give the next value of each state that was asked for,
    in that order, after the layer's own outputs."""

    def has_input(self, position: int) -> bool:
        inputs = self.stored.inputs
        return position < len(inputs) and inputs[position] != OMITTED

    def input_index(self, position: int) -> int:
        if not self.has_input(position):
            raise ValueError(f"its input {position} is missing")
        return self.stored.inputs[position]

    def input(self, position: int) -> Tensor:
        """Give an input that the operator computes with, quantized as a whole if at all."""
        return _operand(self.tensor(self.input_index(position)))

    def constant(self, position: int, role: str) -> Tensor:
        tensor = self.tensor(self.input_index(position))
        if tensor.data is None:
            raise UnsupportedError(f"with computed {role}")
        return tensor

    def integers(self, position: int, role: str, most: int = MAX_RANK) -> tuple[int, ...]:
        """Give the values of an input that stands for an attribute, such as a shape."""
        tensor = self.constant(position, role)
        if tensor.data is None or tensor.dtype.name not in ("int32", "int64") or tensor.size > most:
            raise ValueError(f"its {role} cannot be {tensor.dtype} {tensor.shape}")
        return tuple(tensor.data.ravel().tolist())

    def integer(self, position: int, role: str) -> int:
        values = self.integers(position, role, most=1)
        if not values:
            raise ValueError(f"its {role} is empty")
        return values[0]

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(_operand(self.tensor(index)) for index in self.stored.outputs)

    @property
    def output(self) -> Tensor:
        if len(self.stored.outputs) != 1:
            raise ValueError(f"it has {len(self.stored.outputs)} outputs instead of 1")
        return self.outputs[0]

    def options(self, name: str) -> Any:
        """Unpack the schema's options table of this name, or its defaults if there is none."""
        unpacked = getattr(schema, f"{name}T")
        with following_offsets():
            kind, table = self.stored.table.BuiltinOptionsType(), self.stored.table.BuiltinOptions()
            if kind == schema.BuiltinOptions.NONE or table is None:
                return unpacked()
            if kind == getattr(schema.BuiltinOptions, name):
                return unpacked.InitFromBuf(table.Bytes, table.Pos)
        raise ValueError(f"its options are not {name}")


@dataclass(frozen=True)
class Importer:
    read: Callable[[Layer], Imported]
    types: tuple[tuple[str, str], ...]
    """The supported pairs of input and output type. With none, `read` checks the types."""
    source: int = 0
    """The position of the input whose type that is."""


def alike(*types: str) -> tuple[tuple[str, str], ...]:
    """Pair each type with itself, for operators whose output has their input's type."""
    return tuple((name, name) for name in types)


MOVABLE = alike(*EVERY_TYPE)
"""The types of operators that only move data."""


def quantized(tensor: Tensor) -> Tensor:
    if tensor.quantization is None:
        raise ValueError(f"{tensor.dtype} tensor {quoted(tensor.name)} has no scale")
    return tensor


def _operand(tensor: Tensor) -> Tensor:
    if tensor.size == 0:
        raise UnsupportedError("with an empty tensor")
    if tensor.quantization and len(tensor.quantization.scales) > 1:
        raise UnsupportedError("with per-channel scales on an input or output")
    return tensor
