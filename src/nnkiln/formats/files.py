"""Open a model file and tell its format from its contents."""

from __future__ import annotations

import hashlib
import re
import stat
from dataclasses import replace
from pathlib import Path

from nnkiln.formats import tensorflow, tflite
from nnkiln.formats.foreign import FORMATS, refuse_by_contents, unknown_file, unknown_folder
from nnkiln.formats.front_end import read_description, with_front_end
from nnkiln.formats.front_end.description import MOST_HERTZ
from nnkiln.formats.limits import MAX_FILE_BYTES, reading_file
from nnkiln.formats.selection import Selection
from nnkiln.formats.streaming import carry_state
from nnkiln.ir import Graph, SourceFile
from nnkiln.passes import fuse_front_end
from nnkiln.support.errors import InputError

_ONNX_START = rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]"
"""The format has no mark. It opens with its version, and then one of its other fields."""


def read_model(path: Path, selection: Selection | None = None) -> Graph:
    """Read a model, or raise InputError saying why it cannot be used."""
    selection = selection or Selection()
    data = _contents(path)
    with reading_file(len(data)):
        graph = carry_state(_read(path, data, selection), selection.state, str(path))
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


def _read(path: Path, data: bytes, selection: Selection) -> Graph:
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


def _contents(path: Path) -> bytes:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise unknown_folder(path)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is a device or a pipe, not a model file", f"Give {FORMATS}.")
        if status.st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path} is too large",
                f"It has {status.st_size:,} bytes, and the limit is {MAX_FILE_BYTES:,}.",
            )
        return path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path} does not exist", "Check the model's path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read", f"{error.strerror}.") from None
