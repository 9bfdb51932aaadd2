"""Open a model file and tell its format from its contents."""

from __future__ import annotations

import codecs
import hashlib
import re
from dataclasses import replace
from pathlib import Path

from nnkiln.formats import tensorflow, tflite, tidl
from nnkiln.formats.colours import with_channel_order
from nnkiln.formats.contents import read_contents
from nnkiln.formats.foreign import refuse_by_contents, unknown_file
from nnkiln.formats.front_end import read_description, with_front_end
from nnkiln.formats.front_end.description import MOST_HERTZ
from nnkiln.formats.limits import count_external_data, reading_file
from nnkiln.formats.selection import Selection
from nnkiln.formats.streaming import carry_state
from nnkiln.formats.tidl import configuration
from nnkiln.ir import Graph, SourceFile
from nnkiln.passes import fuse_front_end
from nnkiln.support.errors import InputError

_ONNX_START = rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]"
"""The format has no mark. It opens with its version, and then one of its other fields."""
_PROTOTXT = rb"(?m)^[ \t]*layers?\s*+:?\s*+\{"


def read_model(path: Path, selection: Selection | None = None) -> Graph:
    """Read a model, or raise InputError saying why it cannot be used."""
    selection = selection or Selection()
    data = read_contents(path)
    with reading_file(len(data)):
        read = _read_configured if configuration.recognises(data) else _read
        graph = carry_state(read(path, data, selection), selection.state, str(path))
    graph = with_channel_order(graph, selection.channel_order)
    if selection.fixed_inputs and not (tflite.recognises(data) or re.match(_ONNX_START, data)):
        raise InputError(f"--fix-input is for ONNX and TFLite models, and {path} is neither")
    graph = fuse_front_end(_hearing(graph, selection))
    source = SourceFile(path.name, hashlib.sha256(data).hexdigest(), selection.flags())
    return replace(graph, source=source)


def _hearing(graph: Graph, selection: Selection) -> Graph:
    """With what the user says about the sound that it takes."""
    rate = selection.sample_rate
    if rate is not None and not 0 < rate <= MOST_HERTZ:
        raise InputError(f"--sample-rate cannot be {rate}", "Give hertz, such as 16000.")
    if selection.front_end is None:
        return replace(graph, sample_rate=rate)
    described = read_description(selection.front_end)
    try:
        if rate not in (None, described.sample_rate):
            raise InputError(f"sample_rate is {described.sample_rate}, and --sample-rate {rate}")
        return with_front_end(graph, described)
    except InputError as error:
        raise InputError(f"{selection.front_end}: {error.summary}", *error.details) from error
    except ValueError as error:
        raise InputError(f"{selection.front_end} cannot be used: {error}") from error


def takes_parameters(path: Path) -> bool:
    """Whether it is a network whose weights are in another file."""
    data = read_contents(path)
    return tidl.recognises(data) or _is_prototxt(path, data)


def _is_prototxt(path: Path, data: bytes) -> bool:
    start = data[: 2**16].removeprefix(codecs.BOM_UTF8)
    if path.suffix.lower() == ".prototxt":
        return bool(data) and not start.startswith((b"version https:", b"<"))
    return b"\0" not in start and re.search(_PROTOTXT, start) is not None


def _read_configured(path: Path, _: bytes, selection: Selection) -> Graph:
    """Read the network that a TIDL configuration names, with what else it says of that."""
    values = configuration.read_configuration(path)
    if not (name := values.get("network_binary")):
        raise InputError(f"{path} names no network", "Give it a line netBinFile = FILE.")
    network, parameters = Path(name), values.get("parameter_binary")
    if parameters and not selection.parameters and takes_parameters(network):
        selection = replace(selection, parameters=Path(parameters))
    data = read_contents(network)
    count_external_data(len(data))
    return configuration.configured(_read(network, data, selection), values, network, selection)


def _read(path: Path, data: bytes, selection: Selection) -> Graph:
    if tidl.recognises(data):
        return tidl.read(data, path, selection)
    if _is_prototxt(path, data):
        from nnkiln.formats import caffe

        return caffe.read(data, path, selection)
    if selection.parameters and data:
        refuse_by_contents(path, data)
        raise InputError(
            f"{path} takes no --parameters",
            "They are for a TIDL network binary or a Caffe .prototxt. Other models hold their own.",
        )
    if not data or tflite.recognises(data):
        return tflite.read(data, str(path), selection)
    if tensorflow.recognises(data):
        return tensorflow.read(data, str(path), selection)
    if not re.match(_ONNX_START, data):
        refuse_by_contents(path, data)
        if path.suffix.lower() == ".tflite":
            return tflite.read(data, str(path), selection)
        if path.suffix.lower() == ".pb":
            return tensorflow.read(data, str(path), selection)
        if path.suffix.lower() != ".onnx":
            raise unknown_file(path)
    # Importing it takes long, and only its own files need it.
    from nnkiln.formats import onnx

    return onnx.read(data, str(path), selection, path.parent)
