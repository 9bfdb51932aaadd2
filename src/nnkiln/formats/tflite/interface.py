"""Settle a model's inputs and outputs: where it is cut, and the lengths that its file left open."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nnkiln.formats.limits import check_shape
from nnkiln.formats.selection import (
    OPEN,
    Selection,
    find_names,
    idle_cut,
    spelled,
    unsupported_edge,
    wrong_shape,
)
from nnkiln.formats.tflite.container import StoredGraph
from nnkiln.formats.tflite.dataflow import needed_layers
from nnkiln.formats.tflite.tensors import import_tensor
from nnkiln.ir import Tensor
from nnkiln.support.names import quoted

_TYPES = (
    "bool",
    "float32",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


class Interface:
    """`inputs` and `outputs` are tensor indices, and `layers` the positions in between."""

    def __init__(self, stored: StoredGraph, selection: Selection, source: str) -> None:
        self._stored, self._source = stored, source
        cut = self._find(selection.cut_inputs, range(len(stored.tensors)), "tensor")
        self.outputs = self._find(selection.cut_outputs, range(len(stored.tensors)), "tensor")
        self.inputs, self.layers = list(stored.inputs), list(range(len(stored.layers)))
        if cut or self.outputs:
            self.outputs = self.outputs or list(stored.outputs)
            self._cut(cut)
        else:
            self.outputs = list(stored.outputs)
        if not self.outputs:
            raise ValueError("it has no outputs")
        names = [stored.tensors[index].name for index in self.inputs]
        chosen = selection.shapes_by_position(names, source)
        self._shapes = {self.inputs[position]: shape for position, shape in chosen.items()}

    def input(self, index: int) -> Tensor:
        self.check(index, "input")
        stored = self._stored.tensors[index]
        shape = self._shapes.get(index, stored.shape)
        if index in self._shapes:
            if not stored.admits(shape):
                raise wrong_shape(self._source, stored.name, shape, stored.signature)
            check_shape(shape, f"input {quoted(stored.name)}")
        return replace(import_tensor(stored), shape=shape)

    def check(self, index: int, role: str) -> None:
        stored = self._stored.tensors[index]
        obstacles = {
            f"is {stored.type}": stored.type not in _TYPES,
            f"is {stored.storage}": stored.storage is not None,
            "is a state variable": stored.variable,
            "is empty": 0 in stored.shape,
            "is a constant": role == "input" and stored.data.size > 0,
            "has per-channel scales": stored.scales.size > 1,
        }
        for obstacle, applies in obstacles.items():
            if applies:
                raise unsupported_edge(self._source, role, stored.name, obstacle)

    def notices(self) -> list[str]:
        """An open batch is taken as stored without a word: that is what everyone means by it."""
        unfixed = (self._stored.tensors[i] for i in self.inputs if i not in self._shapes)
        return [
            f"input {quoted(tensor.name)} has the open shape {spelled(tensor.signature)}, so its"
            f" stored shape {spelled(tensor.shape)} is used; choose another with --input-shape"
            for tensor in unfixed
            if OPEN in tensor.signature[1:]
        ]

    def _cut(self, cut: list[int]) -> None:
        stored = self._stored
        self.layers = needed_layers(stored, cut, self.outputs)
        read = {index for n in self.layers for index in stored.layers[n].inputs}.union(self.outputs)
        for index in cut:
            if index not in read:
                raise idle_cut(self._source, stored.tensors[index].name)
        self.inputs = cut + [i for i in stored.inputs if i in read and i not in cut]

    def _find(self, names: Sequence[str], among: Sequence[int], what: str) -> list[int]:
        known = [self._stored.tensors[index].name for index in among] if names else []
        return [among[position] for position in find_names(names, known, what, self._source)]
