"""A TFLite file in the making, to which exporters add layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

from nnkiln.formats.reading import FourBitTensor
from nnkiln.formats.tflite.container import IDENTIFIER, SCHEMA_VERSION, bgr_mark
from nnkiln.ir import Array, Node, Tensor

RESOURCE = np.dtype(object)
"""The type of a variable's handle."""

_BUFFER_ALIGNMENT = 16
_VERSIONS = {schema.BuiltinOperator.BROADCAST_TO: 3}
"""For the operators of which LiteRT has no version 1."""


def integers(name: str, values: ArrayLike) -> Tensor:
    """Make the constant input by which TFLite gives an attribute such as a shape."""
    data = np.array(values, np.int32)
    return Tensor(name, data.shape, data.dtype, data=data)


class _AlignedBuffer:
    """The schema asks for aligned data, which the generated packer does not provide."""

    def __init__(self, data: Array) -> None:
        self.octets = data.astype(data.dtype.newbyteorder("<")).tobytes()

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_BUFFER_ALIGNMENT, len(self.octets))
        vector = builder.CreateByteVector(self.octets)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


class Draft:
    def __init__(self) -> None:
        self._indices: dict[Tensor, int] = {}
        self._codes: dict[tuple[int, str | None], int] = {}
        self._layers: list[Any] = []
        self._subgraphs: list[Any] = []
        self._buffers: list[Any] = [schema.BufferT()]

    def add(
        self,
        operator: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        options: Any = None,
    ) -> None:
        """Append a layer. `options` is one of the schema's `...OptionsT` objects."""
        code = getattr(schema.BuiltinOperator, operator)
        kind = "NONE" if options is None else type(options).__name__.removesuffix("T")
        self._layers.append(
            schema.OperatorT(
                opcodeIndex=self._codes.setdefault((code, None), len(self._codes)),
                inputs=self._number(inputs),
                outputs=self._number(outputs),
                builtinOptionsType=getattr(schema.BuiltinOptions, kind),
                builtinOptions=options,
            )
        )

    def add_custom(
        self, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], options: bytes
    ) -> None:
        code = schema.BuiltinOperator.CUSTOM, name
        self._layers.append(
            schema.OperatorT(
                opcodeIndex=self._codes.setdefault(code, len(self._codes)),
                inputs=self._number(inputs),
                outputs=self._number(outputs),
                customOptions=list(options),
            )
        )

    def end_subgraph(self, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> int:
        """Make a subgraph of the layers so far, and give the number by which others call it."""
        graph = schema.SubGraphT(
            inputs=self._number(inputs),
            outputs=self._number(outputs),
            operators=self._layers,
            name=name,
        )
        graph.tensors = [_tensor_table(tensor, self._buffers) for tensor in self._indices]
        self._subgraphs.append(graph)
        self._indices, self._layers = {}, []
        return len(self._subgraphs)

    def finish(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
        """The layers that are in no other subgraph make the main one."""
        self.end_subgraph("main", inputs, outputs)
        blue_first = [position for position, tensor in enumerate(inputs) if tensor.bgr]
        greatest = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES
        model = schema.ModelT(
            version=SCHEMA_VERSION,
            operatorCodes=[
                schema.OperatorCodeT(
                    deprecatedBuiltinCode=min(code, greatest),
                    builtinCode=code,
                    customCode=custom,
                    version=_VERSIONS.get(code, 1),
                )
                for code, custom in self._codes
            ],
            subgraphs=[self._subgraphs[-1], *self._subgraphs[:-1]],
            description="nnkiln",
            buffers=self._buffers,
            metadata=[schema.MetadataT(name=bgr_mark(n)) for n in blue_first] or None,
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), IDENTIFIER)
        return bytes(builder.Output())

    def _number(self, tensors: Sequence[Tensor]) -> list[int]:
        return [self._indices.setdefault(tensor, len(self._indices)) for tensor in tensors]


Exporter = Callable[[Draft, Any, Node], None]
"""Adds the layers for a node, whose operator is also given, as its own type."""


def _tensor_table(tensor: Tensor, buffers: list[Any]) -> Any:
    packed = isinstance(tensor, FourBitTensor)
    kind = "RESOURCE" if tensor.dtype == RESOURCE else "INT4" if packed else tensor.dtype.name
    table = schema.TensorT(
        shape=list(tensor.shape),
        type=getattr(schema.TensorType, kind.upper()),
        name=tensor.name,
        hasRank=True,
    )
    if tensor.data is not None:
        table.buffer = len(buffers)
        buffers.append(_AlignedBuffer(_nibbles(tensor.data) if packed else tensor.data))
    if tensor.quantization:
        table.quantization = schema.QuantizationParametersT(
            scale=np.array(tensor.quantization.scales, np.float32),
            zeroPoint=np.array(tensor.quantization.zero_points, np.int64),
            quantizedDimension=tensor.quantization.axis,
        )
    return table


def _nibbles(values: Array) -> Array:
    """The low half of each byte comes first."""
    halves = np.pad(values.ravel().view(np.uint8) & 15, (0, values.size % 2))
    return np.asarray(halves[::2] | halves[1::2] << 4)
