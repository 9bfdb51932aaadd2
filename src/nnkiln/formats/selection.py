"""What the user says about a model that its file leaves open."""

from __future__ import annotations

import difflib
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nnkiln.ir import Array, Shape
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted

OPEN = -1
"""A length that the file leaves to its user."""

Lengths = Sequence[int] | str
"""A shape, or text such as "1,17,19,3"."""


@dataclass(frozen=True)
class Selection:
    input_shapes: Mapping[str | None, Shape] = field(default_factory=dict)
    """By the input's name; under None for a model's only input."""
    cut_inputs: tuple[str, ...] = ()
    """Tensors that become inputs, in place of the layers that compute them."""
    cut_outputs: tuple[str, ...] = ()
    """Tensors that become the outputs."""
    custom_operators: tuple[str, ...] = ()
    """Custom operators that the user writes in C."""
    state: Mapping[str, str] = field(default_factory=dict)
    """By an output's name, the input to which it is carried for the next run."""
    parameters: Path | None = None
    """The weights of a TIDL or Caffe network."""
    channel_order: str | None = None
    """The order of the colours in a picture that it takes: "rgb" or "bgr"."""
    front_end: Path | None = None
    """A description of the features that the model was trained on."""
    sample_rate: int | None = None
    fixed_inputs: Mapping[str, Array] = field(default_factory=dict)
    """Inputs that become constants, by name."""

    def flags(self) -> tuple[str, ...]:
        """The words of a command line that would choose the same."""
        shapes = [
            f"{name}=" * (name is not None) + ",".join(map(str, shape))
            for name, shape in self.input_shapes.items()
        ]
        values = {
            "--parameters": [self.parameters.name] if self.parameters else [],
            "--channel-order": [self.channel_order] if self.channel_order else [],
            "--input-shape": shapes,
            "--cut-inputs": self.cut_inputs,
            "--cut-outputs": self.cut_outputs,
            "--custom-op": self.custom_operators,
            "--state": [f"{output}={name}" for output, name in self.state.items()],
            "--fix-input": [
                f"{name}={','.join(map(str, value.ravel().tolist()))}"
                for name, value in self.fixed_inputs.items()
            ],
            "--front-end": [self.front_end.name] if self.front_end else [],
        }
        return tuple(word for flag in values for each in values[flag] for word in (flag, each))

    def shapes_by_position(self, inputs: Sequence[str], source: str) -> dict[int, Shape]:
        """The shapes that were chosen, by their position among the names of the model's inputs."""
        shapes = {}
        for name, shape in self.input_shapes.items():
            if name is not None:
                shapes[find_names([name], inputs, "input", source)[0]] = shape
                continue
            unfed = {*self.state.values(), *self.fixed_inputs}
            fed = [n for n, each in enumerate(inputs) if each not in unfed]
            if len(fed) != 1:
                listed = ", ".join(map(quoted, inputs[:8]))
                raise InputError(
                    f"{source} has {len(fed)} inputs, so a shape needs a name",
                    f"Give --input-shape NAME=1,2,3 for any of: {listed}.",
                )
            shapes[fed[0]] = shape
        return shapes


def parse_shape(lengths: Lengths) -> Shape:
    """Text may have brackets and spaces, and `x` between its lengths."""
    try:
        if isinstance(lengths, str):
            shape = tuple(map(int, re.split("[,xX]", lengths.strip(" ()[]").removesuffix(","))))
        else:
            shape = tuple(map(operator.index, lengths))
    except (TypeError, ValueError):
        shape = (0,)
    if min(shape, default=1) < 1:
        raise InputError(f"{lengths!r} is not a shape", "Give positive lengths, as in 1,17,19,3.")
    return shape


def names(given: Iterable[str] | str) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def find_names(given: Sequence[str], known: Sequence[str], what: str, source: str) -> list[int]:
    """The positions in `known` of the names that a user gave, perhaps several to an item."""
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(known):
        positions.setdefault(name, []).append(position)
    # A tensor's own name may have commas.
    wanted = [
        part if part in positions else part.strip()
        for name in given
        for part in ([name] if name in positions else name.split(","))
    ]
    for name in wanted:
        if name not in positions:
            close = difflib.get_close_matches(name, list(positions)[:2000])
            raise InputError(
                f"{source} has no {what} named {name!r}",
                *([f"Did you mean {' or '.join(map(repr, close))}?"] if close else []),
                "`nnkiln inspect` lists the names.",
            )
        if len(positions[name]) > 1:
            raise InputError(
                f"{source} has {len(positions[name])} {what}s named {name!r}",
                "Choose one whose name is its own.",
            )
    return [positions[name][0] for name in dict.fromkeys(wanted)]


def spelled(shape: Shape) -> str:
    return ",".join("?" if length == OPEN else str(length) for length in shape) or "a scalar"


def wrong_shape(source: str, name: str, shape: Shape, signature: Shape) -> InputError:
    return InputError(
        f"input {quoted(name)} of {source} cannot be {spelled(shape)}",
        f"Its shape is {spelled(signature)}.",
        "Only a length shown as ? can be chosen.",
    )


def idle_cut(source: str, name: str) -> InputError:
    return InputError(
        f"{source} cannot be cut there",
        f"No output depends on tensor {quoted(name)}.",
        "Name tensors in --cut-inputs that come before the outputs.",
    )


def unsupported_edge(source: str, role: str, name: str, obstacle: str) -> InputError:
    return InputError(
        f"{source} has an {role} that is not supported",
        f"Tensor {quoted(name)} {obstacle}.",
        f"Export the model without it, or with an ordinary int8 or float32 {role}.",
    )
