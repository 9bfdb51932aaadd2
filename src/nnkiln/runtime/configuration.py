"""TIDL's configuration, and its file syntax."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from nnkiln.api import Model, load
from nnkiln.backend.stages import parse_layer_map
from nnkiln.support.errors import InputError
from nnkiln.support.loading import read_text

_MOST_BYTES = 1 << 20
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


@dataclass(slots=True)
class Configuration:
    network_binary: str | os.PathLike[str] | Model = ""
    """Any model file that nnkiln reads, or a model that is already loaded."""
    layer_index_to_layer_group_id: dict[int, int] = field(default_factory=dict)
    """A layer that is not listed is in group 1."""
    groups: int = 1
    """Without such a map, cut the model into so many groups of balanced cost."""
    run_full_net: bool = False
    """Ignore the groups."""
    enable_layer_dump: bool = False
    """Keep every layer's output, which is slower."""
    height: int = 0
    width: int = 0
    channels: int = 0
    """These three, unless 0, are checked against the model's input."""

    # For the application.
    num_frames: int = 0
    pre_proc_type: int = 0
    in_data: str = ""
    out_data: str = ""

    # Without effect: the model holds its weights, and memory is planned when compiling.
    parameter_binary: str = ""
    network_heap_size: int = 0
    param_heap_size: int = 0
    show_heap_stats: bool = False
    enable_api_trace: bool = False

    def read_from_file(self, path: str | os.PathLike[str]) -> bool:
        """Read `key = value` lines. On an error nothing is changed.

        As in TIDL, paths start from the current folder. A network or input that is only to be
        found beside the file is taken from there.
        """
        path, values = Path(path), dict[str, object]()
        for number, line in enumerate(read_text(path, _MOST_BYTES).splitlines(), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                try:
                    name, value = _entry(line.strip())
                except InputError as error:
                    where = f"{path}, line {number}"
                    raise InputError(f"{where}: {error.summary}", *error.details) from None
                values |= {name: value} if name else {}
        for name in values.keys() & {"network_binary", "in_data"}:
            given = str(values[name])
            if given and not os.access(given, os.F_OK) and os.access(path.parent / given, os.F_OK):
                values[name] = str(path.parent / given)
        for name, value in values.items():
            setattr(self, name, value)
        return True

    def load(self) -> Model:
        """Give the network, having checked it against the sizes that are set."""
        if not self.network_binary:
            raise InputError(
                "the configuration has no network", "Set network_binary or netBinFile."
            )
        network = self.network_binary
        model = network if isinstance(network, Model) else load(network)
        wanted = (self.height, self.width, self.channels)
        shape = model.inputs[0].shape if model.inputs else ()
        image = (1, 1, 1, *shape[len(shape) > 1 :])[-3:]
        layouts = (image, (*image[1:], image[0]))
        if not any(all(w in (0, n) for w, n in zip(wanted, each, strict=True)) for each in layouts):
            raise InputError(
                f"the configuration's height, width and channels are {wanted}",
                f"The input of {model.path} has the shape {shape}.",
            )
        return model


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
