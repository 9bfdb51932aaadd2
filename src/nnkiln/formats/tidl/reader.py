"""Import a network binary with its parameters, keeping TIDL's own inputs and outputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nnkiln.formats.contents import read_parameters
from nnkiln.formats.network import Value, apply
from nnkiln.formats.network.sequence import Entry, chosen_shapes, import_sequence
from nnkiln.formats.reading import explaining, unsupported_layers
from nnkiln.formats.selection import Selection, unsupported_edge, wrong_shape
from nnkiln.formats.tidl.layers import IMPORTERS, Layer, compute
from nnkiln.formats.tidl.parameters import blocks
from nnkiln.formats.tidl.records import Port, Record, parse
from nnkiln.ir import Graph, Tensor
from nnkiln.support.errors import InputError

_INPUT_TYPES = {0: np.uint8, 1: np.int8}
_BYTE_OUTPUTS = ("SoftMax", "ArgMax")


def read(data: bytes, path: Path, selection: Selection | None = None) -> Graph:
    """Import a file's contents, or raise InputError. Its parameters are read from their file."""
    selection = selection or Selection()
    with explaining(str(path)):
        records = parse(data)
        parameters = selection.parameters or _parameters_beside(path)
        layers = _layers(records, _stored_parameters(records, path, parameters))
        inputs, starts = _inputs(records, str(path), selection)
        ends, notices = _outputs(records)
        entries = sorted([*starts, *layers, *ends], key=lambda entry: entry.position)
        names = [entry.writes[0] for entry in ends]
        graph = import_sequence(entries, inputs, names, str(path), selection)
    if not selection.parameters:
        notices.append(f"the parameters are read from {parameters.name}")
    notices += [
        f"layer {each.position} is a BatchNorm with no parameters, and passes its input on"
        for each in records
        if each.kind == "BatchNorm" and "weights" not in blocks(each)
    ]
    kept = {node.layers[-1] for node in graph.nodes}
    groups = {r.position: r.group for r in records if r.group > 1 and r.position in kept}
    return replace(graph, notices=tuple(notices), layer_groups=groups)


def _parameters_beside(path: Path) -> Path:
    """TI names the two files tidl_net_X.bin and tidl_param_X.bin, or NET_X.BIN and PRM_X.BIN."""
    names = [re.sub("(?i)net", word, path.name, count=1) for word in ("param", "PRM", "params")]
    found = [path.with_name(name) for name in names if name != path.name]
    return next(filter(Path.exists, found), (*found, path.with_name("tidl_param.bin"))[0])


def _stored_parameters(records: Sequence[Record], network: Path, path: Path) -> bytes:
    needed = sum(block.nbytes for record in records for block in blocks(record).values())
    advice = "Give the file that was imported with this network, with --parameters."
    if not path.exists():
        raise InputError(
            f"the parameter file {path} does not exist",
            f"The layers of {network.name} need one of {needed:,} bytes.",
            advice,
        )
    data = read_parameters(path)
    if len(data) == needed:
        return data
    unknown: dict[str, list[int]] = {}
    for record in records:
        if record.kind not in (*IMPORTERS, "Data"):
            unknown.setdefault(record.kind, []).append(record.position)
    if unknown:
        raise unsupported_layers(str(network), unknown, str)
    raise InputError(
        f"{path} does not hold the parameters of {network}",
        f"It has {len(data):,} bytes, and the network's layers need {needed:,}.",
        advice,
    )


def _layers(records: Sequence[Record], data: bytes) -> list[Entry]:
    pieces: dict[Value, list[Value]] = {}

    def imported(record: Record, offset: int, inputs: Sequence[Value]) -> list[Value]:
        parameters = {}
        for role, block in blocks(record).items():
            parameters[role] = block.decode(data, offset)
            offset += block.nbytes
        return compute(Layer(record, inputs, parameters, pieces))

    entries, start = [], 0
    for record in records:
        if record.kind != "Data":
            reads = record.inputs[:1] if record.kind == "Crop" else record.inputs
            names = (tuple(port.name for port in ports) for ports in (reads, record.outputs))
            function = partial(imported, record, start)
            obstacle = None if record.kind in IMPORTERS else ""
            entries.append(
                Entry(
                    record.position, "", record.kind, next(names), next(names), function, obstacle
                )
            )
        start += sum(block.nbytes for block in blocks(record).values())
    return entries


def _edge_name(role: str, index: int, count: int) -> str:
    return role if count == 1 else f"{role}{index}"


def _inputs(
    records: Sequence[Record], source: str, selection: Selection
) -> tuple[list[Tensor], list[Entry]]:
    """Planar bytes. Their colours are in Caffe's order, unless TensorFlow made the network."""
    found = [(each, port) for each in records if each.kind == "Data" for port in each.outputs]
    tensors, entries = [], []
    for index, (record, port) in enumerate(found):
        name = _edge_name("input", index, len(found))
        if port.element_type not in _INPUT_TYPES:
            raise unsupported_edge(source, "input", name, "does not hold bytes")
        if port.scale <= 0:
            raise ValueError(f"the scale of its input is {port.scale}")
        dtype = np.dtype(_INPUT_TYPES[port.element_type])
        bgr = port.shape[1] == 3 and not record.centred
        tensors.append(Tensor(name, port.shape, dtype, bgr=bgr))
        entries.append(
            Entry(record.position, "", "Data", (name,), (port.name,), partial(_real, port))
        )
    shapes = chosen_shapes([tensor.name for tensor in tensors], selection, source)
    for tensor in tensors:
        if shapes.get(tensor.name, tensor.shape) != tensor.shape:
            raise wrong_shape(source, tensor.name, shapes[tensor.name], tensor.shape)
    return tensors, entries


def _real(port: Port, inputs: Sequence[Value]) -> list[Value]:
    """The channels move last at once, where the layers that follow want them."""
    last, planes = (0, 2, 3, 1), inputs[0].astype(np.float32) * (255 / port.scale)
    return [Value(planes.network, planes.laid(last), last)]


def _outputs(records: Sequence[Record]) -> tuple[list[Entry], list[str]]:
    """Each conversion counts as part of the layer before it, and so shares its layer group."""
    writers = {port.name: record for record in records for port in record.outputs}
    found = [port for each in records if each.kind == "Data" for port in each.inputs]
    entries, notices = [], []
    for index, port in enumerate(found):
        if (writer := writers.get(port.name)) is None:
            raise ValueError(f"no layer writes its output, tensor {port.number}")
        name, convert = _edge_name("output", index, len(found)), partial(_stored, writer.kind)
        entries.append(Entry(writer.position, "", writer.kind, (port.name,), (name,), convert))
        if writer.kind not in (*_BYTE_OUTPUTS, "DetectionOutput"):
            notices.append(
                f"{name} is float32, where TIDL gives bytes whose scale changes with each frame"
            )
    return entries, notices


def _stored(kind: str, inputs: Sequence[Value]) -> list[Value]:
    (x,) = inputs
    if kind == "SoftMax":
        x = apply("ROUND", x * 255)
    return [x.astype(np.uint8) if kind in _BYTE_OUTPUTS else x]
