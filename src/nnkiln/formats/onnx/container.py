"""An ONNX file's messages, and the constants that they hold or point to."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, numpy_helper

from nnkiln.formats.limits import MAX_FILE_BYTES, check_limit, check_shape, count_external_data
from nnkiln.formats.reading import UnsupportedError
from nnkiln.ir import Array, DType, Tensor
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted

EXACT_TYPES: dict[int, DType] = {
    TensorProto.FLOAT: np.dtype(np.float32),
    **{
        getattr(TensorProto, name.upper()): np.dtype(name)
        for name in ("bool", *(f"{sign}int{n}" for sign in ("", "u") for n in (8, 16, 32, 64)))
    },
}
"""Those that compiled code has."""

EDGE_TYPES = EXACT_TYPES | {TensorProto.DOUBLE: np.dtype(np.float32)}
"""What an input or output of each type is in compiled code."""

_OTHER_FLOATS = (TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_NARROW = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2}


@dataclass(frozen=True, eq=False)
class Narrow(Tensor):
    """A constant that the file stores in fewer bits than its type has."""

    bits: int = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class Wide(Tensor):
    """A float32 constant that the file stores as float64."""

    unrounded: Array = field(kw_only=True)


def parse(data: bytes) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        raise ValueError("it ends early, or its fields are garbled") from None
    if not model.HasField("graph") or not model.opset_import:
        raise ValueError("it lacks its graph or its list of operator sets")
    _check_text(model)
    return model


def _check_text(message: Message) -> None:
    """Protobuf gives bytes in place of a string that is not UTF-8."""
    for descriptor, content in message.ListFields():
        if descriptor.type not in (descriptor.TYPE_STRING, descriptor.TYPE_MESSAGE):
            continue
        for item in [content] if isinstance(content, Message | str | bytes) else content:
            if isinstance(item, bytes) and descriptor.name != "doc_string":
                raise ValueError("one of its names is not text")
            if isinstance(item, Message):
                _check_text(item)


def type_name(code: int) -> str:
    if code not in TensorProto.DataType.values() or not code:
        raise ValueError(f"{code} is no type of element")
    name = str(TensorProto.DataType.Name(code)).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


def computing_type(code: int) -> DType:
    """Floats of any usual width are computed as float32."""
    if code in _OTHER_FLOATS:
        return np.dtype(np.float32)
    if code not in EXACT_TYPES:
        raise UnsupportedError(f"on {type_name(code)}")
    return EXACT_TYPES[code]


def stored_type(code: int) -> tuple[DType, int]:
    """The type that holds a constant's elements, and how many bits they have."""
    name = type_name(code)
    if name in _NARROW:
        return np.dtype(f"{name[:-1]}8"), _NARROW[name]
    dtype = np.dtype(np.float32) if name.startswith("float") else computing_type(code)
    return dtype, 8 * dtype.itemsize


class Constants:
    """Decodes tensors. External data is looked for in `folder`, and nowhere else."""

    def __init__(self, source: str, folder: Path | None) -> None:
        self._source, self._folder = source, folder
        self._external_bytes = 0

    def decode(self, stored: TensorProto | onnx.SparseTensorProto) -> Tensor:
        if isinstance(stored, onnx.SparseTensorProto):
            return self._sparse(stored)
        shape, name = _shape(stored, stored.name), quoted(stored.name)
        dtype, bits = stored_type(stored.data_type)
        if stored.data_location == TensorProto.EXTERNAL:
            contents = self._external(stored)
            stored = TensorProto(
                name=stored.name, dims=shape, data_type=stored.data_type, raw_data=contents
            )
        try:
            with np.errstate(all="ignore"):
                given = numpy_helper.to_array(stored)
                data = given.astype(dtype, copy=False)
        except (ValueError, TypeError):
            raise ValueError(f"the data of tensor {name} does not fill its shape") from None
        if given.dtype == np.float64:
            return Wide(stored.name, shape, dtype, data=data, unrounded=given)
        if bits < 8:
            return Narrow(stored.name, shape, dtype, data=data, bits=bits)
        return Tensor(stored.name, shape, dtype, data=data != 0 if dtype.kind == "b" else data)

    def _sparse(self, stored: onnx.SparseTensorProto) -> Tensor:
        name = stored.values.name
        shape = _shape(stored, name)
        values, indices = (np.asarray(self.decode(t).data) for t in (stored.values, stored.indices))
        dense: Array = np.zeros(math.prod(shape), values.dtype)
        try:
            flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim > 1 else indices
            dense[flat] = values
        except (ValueError, IndexError, TypeError):
            raise ValueError(f"the indices of tensor {quoted(name)} do not suit it") from None
        return Tensor(name, shape, dense.dtype, data=dense.reshape(shape))

    def _external(self, stored: TensorProto) -> bytes:
        entries = {entry.key: entry.value for entry in stored.external_data}
        numbers = [entries.get(key, "0") for key in ("offset", "length")]
        if not entries.get("location") or not all(map(str.isdecimal, numbers)):
            raise ValueError(f"tensor {quoted(stored.name)} does not say where its data is")
        path, (offset, length) = self._locate(entries["location"]), map(int, numbers)
        try:
            rest = path.stat().st_size - offset
            if rest < length:
                raise InputError(
                    f"{path}, which holds weights of {self._source}, is truncated",
                    f"Tensor {quoted(stored.name)} ends at byte {offset + length:,}.",
                    "Download or export both files again.",
                )
            length = length if "length" in entries else rest
            self._external_bytes += length
            check_limit(self._external_bytes, MAX_FILE_BYTES, "bytes of external data")
            count_external_data(length)
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except OSError as error:
            raise InputError(f"{path} cannot be read", f"{error.strerror}.") from None

    def _locate(self, location: str) -> Path:
        """Links are followed, and must stay in the folder too."""
        relative = PureWindowsPath(location)
        outside = InputError(
            f"{self._source} keeps weights outside its own folder, in {quoted(location)}",
            "Such a file is never read. Export the model with its data beside it.",
        )
        if self._folder is None or relative.anchor or ".." in relative.parts:
            raise outside
        try:
            path = self._folder.joinpath(*relative.parts).resolve()
            if not path.is_relative_to(self._folder.resolve()):
                raise outside
            if path.is_file():
                return path
        except (OSError, RuntimeError, ValueError):
            pass
        raise InputError(
            f"{self._source} keeps weights in {quoted(location)}, which is missing",
            "Copy that file into the model's folder.",
        )


def _shape(stored: Any, name: str) -> tuple[int, ...]:
    shape = tuple(stored.dims)
    if min(shape, default=0) < 0:
        raise ValueError(f"tensor {quoted(name)} has a negative length")
    check_shape(tuple(max(length, 1) for length in shape), f"tensor {quoted(name)}")
    return shape
