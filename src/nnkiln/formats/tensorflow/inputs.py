"""Find the type and shape of each input, which a GraphDef often leaves out."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from nnkiln.formats.limits import check_shape
from nnkiln.formats.network import Network, Value, placeholder
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.selection import OPEN, spelled, unsupported_edge, wrong_shape
from nnkiln.formats.tensorflow.layer import Layer
from nnkiln.formats.tensorflow.protos import Port, StoredNode
from nnkiln.formats.tensorflow.walk import IMPORTERS, Walk, needed_nodes
from nnkiln.ir import DType, Shape, Tensor
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
DECODERS = ("DecodeBmp", "DecodeJpeg", "DecodePng", "DecodeWav")

_TRIAL_LENGTHS = (480, 640)
"""A shape that comes out the same for both does not depend on the size of the picture."""


def port_name(nodes: Sequence[StoredNode], port: Port) -> str:
    return nodes[port[0]].name + f":{port[1]}" * bool(port[1])


def input_tensor(
    nodes: Sequence[StoredNode], port: Port, chosen: Shape | None, source: str
) -> Tensor:
    """An open batch is 1. Any other open length must be `chosen`."""
    node, name = nodes[port[0]], port_name(nodes, port)
    declared, tried = node.declared_shape(port[1]), _tried(nodes, port)
    try:
        dtype = tried.dtype if tried else _declared_type(node)
    except UnsupportedError:
        raise unsupported_edge(source, "input", name, "does not hold numbers") from None
    if declared is None or (node.op not in PLACEHOLDERS and tried and OPEN in declared):
        declared = tried.shape if tried else _reshaped(nodes, node)
    if chosen is not None and declared is not None and node.op in PLACEHOLDERS:
        pairs = zip(declared, chosen, strict=False)
        if len(chosen) != len(declared) or any(a not in (OPEN, b) for a, b in pairs):
            raise wrong_shape(source, name, chosen, declared)
    shape = declared if chosen is None else chosen
    if shape is None or OPEN in shape[1:]:
        said = "no shape" if shape is None else f"the open shape {spelled(shape)}"
        raise InputError(
            f"input {quoted(name)} of {source} has {said}",
            f"Give its lengths, as in --input-shape {name}=1,224,224,3.",
        )
    if 0 in shape:
        raise unsupported_edge(source, "input", name, "is empty")
    shape = tuple(1 if length == OPEN else length for length in shape)
    check_shape(shape, f"input {quoted(name)}")
    return Tensor(name, shape, dtype)


def _declared_type(node: StoredNode) -> DType:
    key = next((key for key in ("dtype", "DstT", "T") if key in node.attributes), "")
    return node.dtype(key) if key else np.dtype(np.float32)


def _reshaped(nodes: Sequence[StoredNode], node: StoredNode) -> Shape | None:
    if node.op == "Reshape" and node.inputs and nodes[node.inputs[-1][0]].op == "Const":
        return tuple(max(int(n), OPEN) for n in nodes[node.inputs[-1][0]].constant().ravel())
    return None


def _tried(nodes: Sequence[StoredNode], port: Port) -> Tensor | None:
    """Read what comes before a cut, with stand-ins for what decodes pictures and sound."""
    if nodes[port[0]].op in PLACEHOLDERS:
        return None
    with suppress(ValueError, UnsupportedError):
        first, second = (_trial(nodes, port, length) for length in _TRIAL_LENGTHS)
        if first and second and first.rank == second.rank:
            pairs = zip(first.shape, second.shape, strict=True)
            return replace(first.tensor, shape=tuple(a if a == b else OPEN for a, b in pairs))
    return None


def _trial(nodes: Sequence[StoredNode], port: Port, length: int) -> Value | None:
    network = Network()
    stand_in = partial(placeholder, network, "")
    given: dict[Port, Value] = {}
    for position in needed_nodes(nodes, [port], ()):
        node = nodes[position]
        if node.op == "DecodeWav":
            lengths = (node.integer(f"desired_{what}", OPEN) for what in ("samples", "channels"))
            given[position, 0] = stand_in(
                tuple(n if n > 0 else length for n in lengths), np.float32
            )
            given[position, 1] = stand_in((), np.int32)
        elif node.op in DECODERS:
            given[position, 0] = stand_in(
                (length, length, node.integer("channels", 0) or 3), np.uint8
            )
        elif node.op in PLACEHOLDERS and (shape := node.declared_shape()) is not None:
            fixed = (n if n != OPEN else length if axis else 1 for axis, n in enumerate(shape))
            with suppress(UnsupportedError):
                given[position, 0] = stand_in(tuple(fixed), _declared_type(node))
    importers = IMPORTERS | {"AudioSpectrogram": _spectrogram, "Mfcc": _cepstrum}
    (result,) = Walk(network, nodes, given, importers).compute([port])
    return result if isinstance(result, Value) else None


def _spectrogram(layer: Layer) -> Value:
    (samples, channels), window = layer.ranked(0, 2).shape, layer.node.integer("window_size")
    frames = max((samples - window) // max(layer.node.integer("stride"), 1) + 1, 0)
    bins = 2 ** (window - 1).bit_length() // 2 + 1
    return placeholder(layer[0].network, "", (channels, frames, bins), np.float32)


def _cepstrum(layer: Layer) -> Value:
    count = max(layer.node.integer("dct_coefficient_count", 13), 0)
    return placeholder(layer[0].network, "", (*layer.ranked(0, 3).shape[:2], count), np.float32)
