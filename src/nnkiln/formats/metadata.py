"""What a model's file says about its use: the names of its classes, and how pixels are scaled.

TFLite keeps a flatbuffer of its own schema in a buffer, and the files that it names in a zip
archive after the model. Ultralytics adds a dictionary, to that archive or to ONNX's properties.
"""

from __future__ import annotations

import ast
import io
import json
import struct
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema
from flatbuffers.number_types import Float32Flags, Int8Flags
from flatbuffers.table import Table

from nnkiln.formats import tflite
from nnkiln.formats.tidl import configuration

# Each field's position in its table, by tflite-support's metadata_schema.fbs.
_SUBGRAPHS = 3
_INPUTS, _OUTPUTS = 2, 3
_PROCESS_UNITS, _ASSOCIATED_FILES = 4, 6
_UNIT_KIND, _UNIT_OPTIONS = 0, 1
_MEAN, _STD = 0, 1
_FILE_NAME, _FILE_KIND = 0, 2
_NORMALIZATION = 1
_LABEL_FILES = (2, 3)

_ULTRALYTICS_FILES: dict[str, Callable[[str], Any]] = {
    "temp_meta.txt": ast.literal_eval,
    "metadata.json": json.loads,
}
_TIDL_MEANS = (104.0, 117.0, 123.0)
"""What TIDL's preProcType 1 takes from blue, green and red."""
_MOST_FILE_BYTES = 2**22
_MOST_ITEMS = 64
_DAMAGE = (
    *(struct.error, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError),
    *(AttributeError, LookupError, TypeError, ValueError),
)


@dataclass(frozen=True)
class Metadata:
    labels: tuple[str, ...] = ()
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    task: str | None = None
    """Ultralytics' word for it, such as "detect" or "pose"."""
    end_to_end: bool = False
    notices: tuple[str, ...] = ()


def read_metadata(path: Path) -> Metadata:
    """Read it from a file that has been read as a model. The model runs without it."""
    data = path.read_bytes() if path.is_file() else b""
    try:
        if tflite.recognises(data):
            return _from_tflite(data)
        if path.suffix.lower() == ".prototxt":
            return _from_caffe(data)
        if configuration.recognises(data):
            kind = configuration.read_configuration(path).get("pre_proc_type")
            return Metadata(mean=_TIDL_MEANS if kind == 1 else ())
        return _from_onnx(data) if path.suffix.lower() == ".onnx" else Metadata()
    except _DAMAGE:
        return Metadata(notices=(f"the metadata in {path} is damaged, and was not used",))


def _from_caffe(data: bytes) -> Metadata:
    """A training network's data layer says how it scaled pixels, unless it had a mean image."""
    from nnkiln.formats.caffe.prototxt import parse

    transform = parse(data, "").transform
    if transform is None or transform.mean_file or not transform.scale:
        return Metadata()
    return Metadata(mean=tuple(transform.mean_value), std=(1 / transform.scale,))


def _from_onnx(data: bytes) -> Metadata:
    import onnx

    stored = {each.key: each.value for each in onnx.load_from_string(data).metadata_props}
    if "names" not in stored:
        return Metadata()
    return _from_ultralytics(stored | {"names": ast.literal_eval(stored["names"])})


def _from_ultralytics(stored: Mapping[str, Any]) -> Metadata:
    names = {int(number): str(name) for number, name in stored["names"].items()}
    return Metadata(
        labels=tuple(names[number] for number in range(len(names))),
        std=(255.0,),
        task=stored.get("task"),
        end_to_end=str(stored.get("end2end")) == "True",
    )


def _from_tflite(data: bytes) -> Metadata:
    files = {}
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            small = [each for each in archive.infolist() if each.file_size <= _MOST_FILE_BYTES]
            files = {each.filename: archive.read(each) for each in small[:_MOST_ITEMS]}
    for name, parse in _ULTRALYTICS_FILES.items():
        if b"names" in files.get(name, b""):
            return _from_ultralytics(parse(files[name].decode()))
    model = schema.Model.GetRootAs(data)
    for entry in map(model.Metadata, range(min(model.MetadataLength(), _MOST_ITEMS))):
        if entry.Name() == b"TFLITE_METADATA":
            stored = model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
            root = Table(stored, struct.unpack_from("<I", stored)[0])
            return _from_subgraph(_tables(root, _SUBGRAPHS)[0], files)
    return Metadata()


def _from_subgraph(graph: Table, files: Mapping[str, bytes]) -> Metadata:
    found = Metadata()
    for tensor in _tables(graph, _INPUTS)[:1]:
        for unit in _tables(tensor, _PROCESS_UNITS):
            if _byte(unit, _UNIT_KIND) == _NORMALIZATION:
                options = Table(unit.Bytes, unit.Indirect(unit.Pos + _offset(unit, _UNIT_OPTIONS)))
                found = Metadata(mean=_floats(options, _MEAN), std=_floats(options, _STD))
    for tensor in _tables(graph, _OUTPUTS):
        for file in _tables(tensor, _ASSOCIATED_FILES):
            name = file.String(file.Pos + _offset(file, _FILE_NAME)).decode()
            if _byte(file, _FILE_KIND) in _LABEL_FILES and name in files:
                lines = files[name].decode("utf-8-sig").rstrip().splitlines()
                return replace(found, labels=tuple(line.strip() for line in lines))
    return found


def _offset(table: Table, field: int) -> int:
    """Zero for a field that is absent."""
    return int(table.Offset(4 + 2 * field))


def _byte(table: Table, field: int) -> int:
    return int(table.GetSlot(4 + 2 * field, 0, Int8Flags))


def _items(table: Table, field: int) -> range:
    """Where each word of a vector is."""
    if not (offset := _offset(table, field)):
        return range(0)
    start = table.Vector(offset)
    return range(start, start + 4 * min(table.VectorLen(offset), _MOST_ITEMS), 4)


def _tables(table: Table, field: int) -> list[Table]:
    return [Table(table.Bytes, table.Indirect(place)) for place in _items(table, field)]


def _floats(table: Table, field: int) -> tuple[float, ...]:
    return tuple(table.Get(Float32Flags, place) for place in _items(table, field))
