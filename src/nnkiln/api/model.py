"""A model, as read from a file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from numpy.typing import ArrayLike

from nnkiln.formats import read_model
from nnkiln.formats.fixed_inputs import parse_value
from nnkiln.formats.selection import Lengths, Selection, names, parse_shape
from nnkiln.ir import Graph, Shape, Tensor
from nnkiln.support.progress import announce

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Model:
    path: Path
    graph: Graph = field(repr=False)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """Each has a `name`, `shape`, `dtype`, `scale` and `zero_point`."""
        return self.graph.inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.graph.outputs

    @property
    def notices(self) -> tuple[str, ...]:
        """What was assumed in reading the file, such as the lengths of an open shape."""
        return self.graph.notices


def load(
    path: StrPath,
    *,
    parameters: StrPath | None = None,
    channel_order: str | None = None,
    input_shape: Lengths | Mapping[str, Lengths] | None = None,
    cut_inputs: Iterable[str] | str = (),
    cut_outputs: Iterable[str] | str = (),
    custom_ops: Iterable[str] | str = (),
    state: Mapping[str, str] | None = None,
    fix_input: Mapping[str, ArrayLike] | None = None,
    front_end: StrPath | None = None,
    sample_rate: int | None = None,
) -> Model:
    """Read a model file, or raise InputError saying why it cannot be used.

    `parameters` is the file of weights of a TIDL or Caffe network, by default the one beside it.
    `channel_order` is "rgb" or "bgr", as the model takes pictures; Caffe's and TIDL's take "bgr".
    `input_shape` fixes open lengths: those of the only input, or of several by name. `cut_inputs`
    and `cut_outputs` name tensors between which to take part of the model. `custom_ops` names
    custom operators that you will write in C; the generated header declares their functions.
    `state` maps outputs to the inputs that they feed on the next run; both then stay in the arena.
    `fix_input` makes inputs constants, by name, so that what depends on them alone folds away.
    `front_end` is a file that describes the features on which the model was trained; the input
    becomes int16 sound. WAV files are resampled to its rate, or to `sample_rate`.
    """
    shapes: dict[str | None, Shape] = {}
    if isinstance(input_shape, Mapping):
        shapes = {name: parse_shape(lengths) for name, lengths in input_shape.items()}
    elif input_shape is not None:
        shapes = {None: parse_shape(input_shape)}
    cuts = names(cut_inputs), names(cut_outputs)
    selection = Selection(shapes, *cuts, names(custom_ops), dict(state or {}))
    described = None if front_end is None else Path(front_end)
    selection = replace(selection, front_end=described, sample_rate=sample_rate)
    weights = None if parameters is None else Path(parameters)
    selection = replace(selection, parameters=weights, channel_order=channel_order)
    fixed = {name: parse_value(name, value) for name, value in (fix_input or {}).items()}
    selection = replace(selection, fixed_inputs=fixed)
    announce(f"Reading {Path(path).name}")
    return Model(Path(path), read_model(Path(path), selection))
