"""Unpack a TFLite flatbuffer into plain records, trusting none of its offsets or lengths.

The schema's object API unpacks whatever a vector's length says, so only its lazy accessors are
used here. In the records every index is in range; what the values mean is not yet checked.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.limits import (
    MAX_FILE_BYTES,
    MAX_LAYERS,
    MAX_RANK,
    MAX_SCALES,
    MAX_TENSORS,
    LimitError,
    check_limit,
)
from nnkiln.formats.selection import OPEN
from nnkiln.ir import Array, Shape

IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
OMITTED = -1
"""The index of an optional input that is left out."""


def enum_names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


_OPERATOR_NAMES = enum_names(schema.BuiltinOperator)
_TYPE_NAMES = enum_names(schema.TensorType)


class DamageError(ValueError):
    """The file contradicts itself."""


@dataclass(frozen=True)
class StoredTensor:
    name: str
    type: str
    """The schema's name for it, in lower case."""
    shape: Shape
    data: Array
    """A view of the file's bytes; empty unless the tensor is a constant."""
    scales: Array
    zero_points: Array
    quantized_dimension: int
    storage: str | None
    """Says how the tensor is kept, if it is in a way that cannot be read."""
    variable: bool
    """Whether a layer keeps its state here."""
    signature: Shape
    """The shape, with OPEN for each length that may change."""
    ranked: bool
    sparsity: Any = None
    """The schema's accessor, if `data` holds only some of a constant's elements."""

    def admits(self, shape: Shape) -> bool:
        """Whether the file allows this shape. Older ones give a tensor of unknown rank none."""
        if len(shape) != len(self.signature):
            return not (self.shape or self.ranked)
        return all(own in (length, OPEN) for own, length in zip(self.signature, shape, strict=True))


@dataclass(frozen=True)
class StoredLayer:
    operator: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    table: Any
    """The schema's accessor, from which an importer unpacks the options that it expects."""
    variable: tuple[str, str] | None
    """For a VAR_HANDLE, the container and the name of its variable."""


@dataclass(frozen=True)
class StoredGraph:
    tensors: tuple[StoredTensor, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    layers: tuple[StoredLayer, ...]


def custom(name: str) -> str:
    """What a custom operator is called here, so that it cannot pass for a built-in one."""
    return f"custom operator {name[:80]!r}"


def recognises(data: bytes) -> bool:
    return data[4:8] == IDENTIFIER


def bgr_mark(position: int) -> str:
    """The name of an empty item of metadata, which says that this input has blue first."""
    return f"nnkiln_bgr_input{position}"


def is_as_written(data: bytes) -> bool:
    """Whether our writer made this file, and no other tool has added metadata to it."""
    with suppress(ValueError):
        if recognises(data):
            container = Container(data)
            ours = container.description().startswith("nnkiln")
            return ours and not container.metadata("TFLITE_METADATA").size
    return False


@contextmanager
def following_offsets() -> Iterator[None]:
    """Turn what the flatbuffers library raises on a wild offset into a DamageError."""
    try:
        yield
    except (DamageError, LimitError):
        raise
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):
        raise DamageError("an offset or a length points outside the file") from None


class Container:
    """A file's operator codes and buffers, and its subgraphs on demand."""

    def __init__(self, data: bytes) -> None:
        check_limit(len(data), MAX_FILE_BYTES, "bytes")
        self._bytes = np.frombuffer(data, np.uint8)
        # Tables may share a vector, so that a small file could name endless work.
        self._allowance = 2 * len(data) + 2**20
        with following_offsets():
            self._model = model = schema.Model.GetRootAs(data)
            if model.Version() != SCHEMA_VERSION:
                raise DamageError(f"its schema version is {model.Version()}, not {SCHEMA_VERSION}")
            codes = self._tables(model.OperatorCodes, model.OperatorCodesLength(), MAX_LAYERS)
            self._operators = [self._operator_name(code) for code in codes]
            buffers = self._tables(model.Buffers, model.BuffersLength(), 2 * MAX_TENSORS)
            self._buffers = [self._buffer(buffer) for buffer in buffers]

    def description(self) -> str:
        with following_offsets():
            return self._text(self._model.Description())

    def metadata(self, name: str) -> Array:
        """The bytes that are stored under this name, or none."""
        if (buffer := self.metadata_buffers().get(name)) is None:
            return self._bytes[:0]
        _check_index(buffer, len(self._buffers), "buffer")
        return np.asarray(self._buffers[buffer])

    def metadata_buffers(self) -> dict[str, int]:
        with following_offsets():
            entries = self._tables(self._model.Metadata, self._model.MetadataLength(), MAX_LAYERS)
            return {self._text(entry.Name()): entry.Buffer() for entry in entries}

    def signatures(self) -> dict[str, int]:
        """The subgraph of each entry point, by its name."""
        with following_offsets():
            model = self._model
            tables = self._tables(model.SignatureDefs, model.SignatureDefsLength(), MAX_LAYERS)
            return {self._text(each.SignatureKey()): each.SubgraphIndex() for each in tables}

    def subgraph_numbers(self) -> range:
        with following_offsets():
            count = self._model.SubgraphsLength()
        check_limit(count, MAX_LAYERS, "subgraphs")
        return range(count)

    def subgraph(self, index: int) -> StoredGraph:
        with following_offsets():
            _check_index(index, self._model.SubgraphsLength(), "subgraph")
            graph = self._model.Subgraphs(index)
            count = graph.TensorsLength()
            tensors = self._tables(graph.Tensors, count, MAX_TENSORS, "tensors")
            layers = self._tables(graph.Operators, graph.OperatorsLength(), MAX_LAYERS, "layers")
            return StoredGraph(
                tuple(self._tensor(tensor) for tensor in tensors),
                self._indices(graph.InputsAsNumpy(), count),
                self._indices(graph.OutputsAsNumpy(), count),
                tuple(self._layer(layer, count) for layer in layers),
            )

    def _tables(
        self, table: Callable[[int], Any], count: int, limit: int, what: str = "table entries"
    ) -> Iterator[Any]:
        if 4 * count > self._bytes.size:
            raise DamageError(f"it claims {count:,} {what}, more than its size can hold")
        check_limit(count, limit, what)
        self._spend(4 * count)
        return map(table, range(count))

    def _spend(self, byte_count: int) -> None:
        self._allowance -= byte_count
        if self._allowance < 0:
            raise DamageError("its tables overlap")

    def _vector(self, vector: Array | int, limit: int, what: str) -> Array:
        # The accessors give 0 for a vector that is absent.
        values = np.zeros(0, np.int32) if isinstance(vector, int) else vector
        check_limit(values.size, limit, what)
        self._spend(values.nbytes)
        return values

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _indices(self, vector: Array | int, count: int, optional: bool = False) -> tuple[int, ...]:
        indices = tuple(self._vector(vector, MAX_TENSORS, "tensors in one list").tolist())
        for index in indices:
            if not (optional and index == OMITTED):
                _check_index(index, count, "tensor")
        return indices

    def _operator_name(self, table: Any) -> str:
        # Older files have only the one-byte code; newer ones cap it at 127.
        code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
        if code == schema.BuiltinOperator.CUSTOM:
            return custom(self._text(table.CustomCode()))
        return _OPERATOR_NAMES.get(code, f"operator code {code}")

    def _buffer(self, table: Any) -> Array:
        offset, size = table.Offset(), table.Size()
        # The schema reserves offsets 0 and 1 for data that is not stored by offset.
        if offset <= 1:
            return self._bytes[:0] if table.DataIsNone() else table.DataAsNumpy()
        if offset + size > self._bytes.size:
            raise DamageError("its weights run past the end of the file")
        return self._bytes[offset : offset + size]

    def _tensor(self, table: Any) -> StoredTensor:
        buffer = table.Buffer()
        if buffer:
            _check_index(buffer, len(self._buffers), "buffer")
        parameters = table.Quantization()
        storages = {
            "sparse": table.Sparsity() is not None and not buffer,
            "kept in another file": table.ExternalBuffer() != 0,
            "quantized in a custom way": parameters is not None and parameters.DetailsType() != 0,
        }
        shape, signature = (
            tuple(self._vector(lengths, MAX_RANK, "dimensions in a tensor").tolist())
            for lengths in (table.ShapeAsNumpy(), table.ShapeSignatureAsNumpy())
        )
        return StoredTensor(
            self._text(table.Name()),
            _TYPE_NAMES.get(table.Type(), f"type {table.Type()}").lower(),
            shape,
            self._buffers[buffer] if buffer else self._bytes[:0],
            self._vector(parameters.ScaleAsNumpy() if parameters else 0, MAX_SCALES, "scales"),
            self._vector(parameters.ZeroPointAsNumpy() if parameters else 0, MAX_SCALES, "scales"),
            parameters.QuantizedDimension() if parameters else 0,
            next((storage for storage, applies in storages.items() if applies), None),
            bool(table.IsVariable()),
            signature if len(signature) == len(shape) else shape,
            bool(table.HasRank()),
            table.Sparsity(),
        )

    def _layer(self, table: Any, tensor_count: int) -> StoredLayer:
        _check_index(table.OpcodeIndex(), len(self._operators), "operator code")
        return StoredLayer(
            self._operators[table.OpcodeIndex()],
            self._indices(table.InputsAsNumpy(), tensor_count, optional=True),
            self._indices(table.OutputsAsNumpy(), tensor_count),
            table,
            self._variable(table),
        )

    def _variable(self, layer: Any) -> tuple[str, str] | None:
        if self._operators[layer.OpcodeIndex()] != "VAR_HANDLE":
            return None
        table = layer.BuiltinOptions()
        if table is None or layer.BuiltinOptionsType() != schema.BuiltinOptions.VarHandleOptions:
            raise DamageError("a VAR_HANDLE does not name its variable")
        options = schema.VarHandleOptions()
        options.Init(table.Bytes, table.Pos)
        return self._text(options.Container()), self._text(options.SharedName())


def _check_index(index: int, count: int, what: str) -> None:
    if not 0 <= index < count:
        raise DamageError(f"it refers to {what} {index}, but has only {count}")
