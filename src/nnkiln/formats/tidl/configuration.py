"""TIDL's configuration files: `key = value` lines that name a network and its parameters."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from nnkiln.formats.colours import with_channel_order
from nnkiln.formats.selection import Selection
from nnkiln.ir import Graph
from nnkiln.support.errors import InputError
from nnkiln.support.layer_maps import parse_layer_map
from nnkiln.support.loading import read_text

_MOST_BYTES = 1 << 20
_RGB_PREPROCESSING = (2, 3)
"""The values of preProcType for TensorFlow's networks and for CIFAR-10."""
_PATHS = ("network_binary", "parameter_binary", "in_data")
_LINE = re.compile(r'(\w+)\s*+=\s*+(?:"([^"]*)"|([^"]*?))(?:(?<!\s)\s+#.*|(?<=["\d}\s])#.*)?')


def _count(text: str) -> int:
    if not re.fullmatch(r"\+?\d{1,9}", text):
        raise InputError(f"{text!r} is not a whole number")
    return int(text)


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise InputError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "1")


_KEYS: dict[str, tuple[str | None, Callable[[str], object]]] = {
    "numFrames": ("num_frames", _count),
    "preProcType": ("pre_proc_type", _count),
    "inHeight": ("height", _count),
    "inWidth": ("width", _count),
    "inNumChannels": ("channels", _count),
    "inData": ("in_data", str),
    "outData": ("out_data", str),
    "netBinFile": ("network_binary", str),
    "paramsBinFile": ("parameter_binary", str),
    "enableTrace": ("enable_layer_dump", _truth),
    "layerIndex2LayerGroupId": ("layer_index_to_layer_group_id", parse_layer_map),
    # TIDL adapts its quantization from frame to frame. Ours is fixed in the model.
    "quantHistoryParam1": (None, _count),
    "quantHistoryParam2": (None, _count),
    "quantMargin": (None, _count),
}


def recognises(data: bytes) -> bool:
    return len(data) <= _MOST_BYTES and b"netBinFile" in data and b"\0" not in data


def read_configuration(path: Path) -> dict[str, Any]:
    """Give the values by their names in `nnkiln.runtime.Configuration`."""
    values = dict[str, Any]()
    for number, line in enumerate(read_text(path, _MOST_BYTES).splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                name, value = _entry(line.strip())
            except InputError as error:
                where = f"{path}, line {number}"
                raise InputError(f"{where}: {error.summary}", *error.details) from None
            values |= {name: value} if name else {}
    return values | {
        name: _located(values[name], path.parent) for name in _PATHS if values.get(name)
    }


def configured(graph: Graph, values: Mapping[str, Any], model: Path, selection: Selection) -> Graph:
    """Check the input's size, and add the layer groups and the order of the colours."""
    if graph.inputs and not selection.cut_inputs:
        wanted = tuple(values.get(name, 0) for name in ("height", "width", "channels"))
        check_size(wanted, graph.inputs[0].shape, model)
    groups = {**graph.layer_groups, **values.get("layer_index_to_layer_group_id", {})}
    order = "rgb" if values.get("pre_proc_type") in _RGB_PREPROCESSING else None
    return with_channel_order(replace(graph, layer_groups=groups), order)


def check_size(wanted: tuple[int, ...], shape: tuple[int, ...], model: Path) -> None:
    """Hold a height, a width and a number of channels, unless 0, against the input's shape."""
    image = (1, 1, 1, *shape[len(shape) > 1 :])[-3:]
    layouts = (image, (*image[1:], image[0]))
    if not any(all(w in (0, n) for w, n in zip(wanted, each, strict=True)) for each in layouts):
        raise InputError(
            f"the configuration's height, width and channels are {wanted}",
            f"The input of {model} has the shape {shape}.",
        )


def _located(given: str, folder: Path) -> str:
    """As in TIDL, a path starts from the current folder. Failing that, from the file's own."""
    places = (given, str(folder / given), str(folder / PureWindowsPath(given).name))
    return next(filter(os.path.exists, places), given)


def _entry(line: str) -> tuple[str | None, object]:
    if not (match := _LINE.fullmatch(line)):
        raise InputError(f"{line[:80]!r} is not of the form key = value")
    if match[1] not in _KEYS:
        nearest = difflib.get_close_matches(match[1], _KEYS, n=1)
        raise InputError(
            f"unknown key {match[1]!r}",
            f"Did you mean {nearest[0]}?" if nearest else f"The keys are {', '.join(_KEYS)}.",
        )
    name, parse = _KEYS[match[1]]
    return name, parse(match[3] if match[2] is None else match[2])
