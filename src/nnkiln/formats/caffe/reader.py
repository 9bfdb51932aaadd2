"""Import a .prototxt, with the weights of its .caffemodel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nnkiln.formats.caffe import arithmetic, detection, movement, windows
from nnkiln.formats.caffe.inputs import input_shapes
from nnkiln.formats.caffe.layer import Layer
from nnkiln.formats.caffe.prototxt import Description, StoredLayer, parse
from nnkiln.formats.caffe.weights import MismatchError, Tally, Weights
from nnkiln.formats.contents import read_parameters
from nnkiln.formats.limits import LimitError
from nnkiln.formats.network import Value
from nnkiln.formats.network.sequence import Entry, EntryError, Walk, chosen_shapes, import_sequence
from nnkiln.formats.reading import explaining
from nnkiln.formats.selection import Selection
from nnkiln.ir import Graph, Shape, Tensor
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted

IMPORTERS = arithmetic.IMPORTERS | detection.IMPORTERS | movement.IMPORTERS | windows.IMPORTERS

_ADVICE = "Give the .caffemodel that was trained with this network, with --parameters."


def read(data: bytes, path: Path, selection: Selection | None = None) -> Graph:
    """Import a file's contents, or raise InputError. Its weights are read from their file."""
    with explaining(str(path)):
        return _Reader(parse(data, str(path)), path, selection or Selection()).read()


class _Reader:
    def __init__(self, description: Description, path: Path, selection: Selection) -> None:
        self.description, self.source, self.selection = description, str(path), selection
        self.chosen = chosen_shapes([*description.inputs], selection, self.source)
        self.parameters = selection.parameters or _weights_beside(path)

    def read(self) -> Graph:
        weights, outputs = self._weights(), self.description.outputs
        try:
            inputs, notices = self._inputs(weights)
            entries = self._entries(weights)
            graph = import_sequence(entries, inputs, outputs, self.source, self.selection)
        except EntryError as error:
            if not isinstance(error.__cause__, MismatchError):
                raise
            raise InputError(
                f"{self.parameters} does not hold the weights of {self.source}",
                error.details[0],
                "Choose another --input-shape." if self.chosen else _ADVICE,
            ) from None
        if not self.selection.parameters:
            notices.append(f"the weights are read from {self.parameters.name}")
        if self.description.transform is not None:
            notices.append(_dropped(self.description))
        return replace(graph, notices=tuple(notices))

    def _inputs(self, weights: Weights) -> tuple[list[Tensor], list[str]]:
        attempt = partial(self._walk, weights)
        shapes, notices = input_shapes(self.description, self.chosen, weights, attempt, self.source)
        return _tensors(shapes), notices

    def _walk(self, weights: Weights, shapes: Mapping[str, Shape]) -> None:
        entries, outputs = self._entries(weights), self.description.outputs
        Walk(entries, _tensors(shapes), outputs, self.source, self.selection).compute()

    def _entries(self, weights: Weights) -> list[Entry]:
        return [
            Entry(
                layer.position,
                layer.message.name,
                layer.kind,
                tuple(layer.message.bottom),
                tuple(layer.message.top),
                partial(_compute, layer, weights),
                _obstacle(layer),
            )
            for layer in self.description.layers
        ]

    def _weights(self) -> Weights:
        path = self.parameters
        if not path.exists():
            needs = self._needs()
            if needs == 0:
                return Weights(b"", path)
            raise InputError(f"the weights file {path} does not exist", *_told(needs), _ADVICE)
        data = read_parameters(path)
        try:
            return Weights(data, path)
        except LimitError:
            raise
        except ValueError:
            raise InputError(
                f"{path} is truncated, damaged or no .caffemodel",
                f"It has {len(data):,} bytes.",
                *_told(self._needs()),
                _ADVICE,
            ) from None

    def _needs(self) -> int | None:
        """How many numbers the layers take, if that is known without the weights."""
        tally = Tally()
        with suppress(InputError, ValueError):
            self._walk(tally, {each.name: each.shape for each in self._inputs(tally)[0]})
            return tally.numbers
        return None


def _told(numbers: int | None) -> list[str]:
    return [f"The layers need {numbers:,} weights: {4 * numbers:,} bytes."] if numbers else []


def _weights_beside(path: Path) -> Path:
    """That with the longest name that starts the .prototxt's, or else the folder's only one."""
    found = sorted(path.parent.glob("*.caffemodel"), key=lambda each: -len(each.stem))
    named = [each for each in found if path.stem.startswith(each.stem)]
    return (*named, *found[: len(found) == 1], path.with_suffix(".caffemodel"))[0]


def _tensors(shapes: Mapping[str, Shape]) -> list[Tensor]:
    """Caffe reads pictures with OpenCV, which puts blue first."""
    return [
        Tensor(name, shape, np.dtype(np.float32), bgr=len(shape) == 4 and shape[1] == 3)
        for name, shape in shapes.items()
    ]


def _obstacle(layer: StoredLayer) -> str | None:
    if layer.kind not in IMPORTERS:
        return ""
    return layer.unknown and f"with the field {quoted(layer.unknown)}"


def _compute(layer: StoredLayer, weights: Weights, inputs: Sequence[Value]) -> Sequence[Value]:
    if not all(value.size for value in inputs):
        raise ValueError("it reads an empty tensor")
    results = IMPORTERS[layer.kind](Layer(layer.message, inputs, weights))
    return [results] if isinstance(results, Value) else results


def _dropped(description: Description) -> str:
    """The input is what the data layer gave, so whoever feeds it must do that layer's work."""
    transform, work = description.transform, []
    assert transform is not None
    if transform.mean_file:
        work.append(f"subtracted the image {quoted(transform.mean_file)}")
    if transform.mean_value:
        work.append(f"subtracted {','.join(f'{n:g}' for n in transform.mean_value[:8])}")
    if transform.scale != 1:
        work.append(f"multiplied by {transform.scale:g}")
    notice = "the data and loss layers of this training network are left out"
    return notice + f"; its data layer {' and '.join(work)}, so feed values like those" * bool(work)
