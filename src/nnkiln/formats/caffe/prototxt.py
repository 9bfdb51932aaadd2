"""The layers of a .prototxt that inference runs, and the inputs that they start from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf import text_format

from nnkiln.formats.caffe.schema import INERT, SETTINGS, V1_KINDS, member, text_message
from nnkiln.formats.limits import MAX_LAYERS, MAX_PROTOTXT_BYTES, check_limit
from nnkiln.formats.selection import OPEN
from nnkiln.ir import Shape
from nnkiln.support.errors import InputError

_FOR_TRAINING = ("Loss", "Accuracy", "Silence", "DetectionEvaluate", "HDF5Output")
_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|([\w.+-]+|[{}<>:])""")
_ANY_IMAGE = (1, OPEN, OPEN, OPEN)


@dataclass(frozen=True)
class StoredLayer:
    position: int
    kind: str
    message: Any
    unknown: str | None
    """A field among its settings that the schema lacks."""


@dataclass(frozen=True)
class Description:
    layers: tuple[StoredLayer, ...]
    inputs: Mapping[str, Shape]
    """A data layer does not say how large its pictures are, so lengths may be OPEN."""
    transform: Any | None
    """What a data layer did to its pictures, if there was one."""

    @property
    def outputs(self) -> list[str]:
        """What is written and then not read."""
        unread: dict[str, None] = {}
        for layer in self.layers:
            for name in layer.message.bottom:
                unread.pop(name, None)
            unread |= dict.fromkeys(layer.message.top)
        return list(unread)


def parse(data: bytes, source: str) -> Description:
    """Keep the test phase, less its data layers and what needs labels or only serves training."""
    check_limit(len(data), MAX_PROTOTXT_BYTES, "bytes of text")
    if b"\0" in data:
        raise InputError(f"{source} is not UTF-8 text", "Save it as UTF-8.")
    # Comments are often in a Windows code page.
    text, net = data.decode("utf-8-sig", "replace"), text_message()
    try:
        text_format.Merge(text, net, allow_unknown_field=True)
    except (text_format.ParseError, RecursionError) as error:
        cause = re.sub(r"^(\d+):(\d+) : ('.*': )?", r"Line \1, column \2: ", str(error))
        raise InputError(f"{source} is not a valid .prototxt", cause[:300]) from None
    messages = [*net.layers, *net.layer]
    check_limit(len(messages), MAX_LAYERS, "layers")
    if not messages:
        raise InputError(f"{source} has no layers", "Give the network's .prototxt, not a solver's.")
    shapes = [s.dim for s in net.input_shape] or zip(*[iter(net.input_dim)] * 4, strict=False)
    inputs = _declared(net.input, [*shapes])
    unknown, layers, labels, transform = _unknown_fields(text), [], set[str](), None
    sources = [each for each in messages if _kind(each).endswith("Data")]
    only_trains = not (inputs or any(map(_is_tested, sources)))
    for position, message in enumerate(messages):
        if not (_is_tested(message) or (only_trains and sources and message is sources[0])):
            continue
        kind = _kind(message)
        if kind == "Input":
            inputs |= _declared(message.top, [shape.dim for shape in message.input_param.shape])
        elif kind.endswith("Data") and message.top and not message.bottom:
            inputs[message.top[0]], transform = _pictures(message), message.transform_param
            labels.update(message.top[1:])
        elif kind.endswith(_FOR_TRAINING) or labels.intersection(message.bottom):
            labels.update(message.top)
        else:
            layers.append(StoredLayer(position, kind, message, unknown.get(position)))
    return Description(tuple(layers), inputs, transform)


def _kind(layer: Any) -> str:
    return layer.type if isinstance(layer.type, str) else V1_KINDS[member(layer, "type")]


def _declared(names: list[str], shapes: list[Any]) -> dict[str, Shape]:
    """One shape may serve all the names. A length below 1 is left to the user."""
    shapes = shapes * len(names) if len(shapes) == 1 else shapes or [_ANY_IMAGE] * len(names)
    if len(shapes) != len(names):
        raise ValueError(f"it gives {len(shapes)} shapes for {len(names)} input(s)")
    pairs = zip(names, shapes, strict=True)
    return {name: tuple(n if n > 0 else OPEN for n in shape) for name, shape in pairs}


def _pictures(layer: Any) -> Shape:
    memory, files, transform = (
        layer.memory_data_param,
        layer.image_data_param,
        layer.transform_param,
    )
    height = transform.resize_param.height or memory.height or files.new_height
    width = transform.resize_param.width or memory.width or files.new_width
    lengths = (1, memory.channels, transform.crop_size or height, transform.crop_size or width)
    return tuple(n if n > 0 else OPEN for n in lengths)


def _is_tested(layer: Any) -> bool:
    """Whether it belongs to the test phase, at level 0 and with no stage."""

    def holds(rule: Any) -> bool:
        phase = not rule.HasField("phase") or member(rule, "phase") == "TEST"
        return phase and not rule.stage and rule.min_level <= 0

    return any(map(holds, layer.include)) if layer.include else not any(map(holds, layer.exclude))


def _unknown_fields(text: str) -> dict[int, str]:
    """By a layer's position, a setting that the parser skipped: a misprint, or a fork's own."""
    found: dict[int, str] = {}
    path: list[str] = []
    name, position = "", -1
    for token in filter(None, _TOKEN.findall(text)):
        known = SETTINGS.get(path[1]) if len(path) == 2 else None
        if token in "{<:" and known and name not in known and name not in INERT:
            found.setdefault(position, name)
        if token in "{<":
            position += not path and name in ("layer", "layers")
            path.append(name)
        elif token in "}>":
            del path[-1:]
        elif token != ":":
            name = token
    return found
