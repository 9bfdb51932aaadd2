"""The shapes of a Caffe model's inputs, which a training .prototxt leaves to its database."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import cache

from nnkiln.formats.caffe.prototxt import Description
from nnkiln.formats.caffe.weights import MismatchError, Weights
from nnkiln.formats.limits import LimitError
from nnkiln.formats.network.sequence import EntryError
from nnkiln.formats.selection import OPEN, spelled
from nnkiln.ir import Shape
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted

_SIDES = range(1, 513)


def input_shapes(
    description: Description,
    chosen: Mapping[str, Shape],
    weights: Weights,
    attempt: Callable[[Mapping[str, Shape]], object],
    source: str,
) -> tuple[dict[str, Shape], list[str]]:
    """Give them, with notices. Any input may be reshaped, as Caffe allows.

    `attempt` reads the layers for some shapes, and raises EntryError if they do not suit.
    """
    shapes, notices = {}, []
    for name, declared in description.inputs.items():
        shape = chosen.get(name, declared)
        shape = (1, *shape[1:]) if shape[:1] == (OPEN,) else shape
        if len(shape) == 4 and shape[1] == OPEN:
            shape = (shape[0], _channels(description, weights), *shape[2:])
        if shape[2:] == (OPEN, OPEN) and shape[1] != OPEN and len(description.inputs) == 1:
            side = _side(attempt, name, shape)
            shape = (*shape[:2], side, side)
            notices.append(
                f"input {quoted(name)} is taken to be {spelled(shape)}, which suits the weights;"
                " choose another shape with --input-shape"
            )
        if OPEN in shape:
            raise InputError(
                f"input {quoted(name)} of {source} has the open shape {spelled(shape)}",
                f"Give its lengths, as in --input-shape {name}=1,3,224,224.",
            )
        shapes[name] = shape
    return shapes, notices


def _channels(description: Description, weights: Weights) -> int:
    for layer in description.layers:
        if layer.kind == "Convolution":
            depth = weights.depth(layer.message.name) or 0
            return max(depth * int(layer.message.convolution_param.group), 0) or OPEN
    return OPEN


def _side(attempt: Callable[[Mapping[str, Shape]], object], name: str, shape: Shape) -> int:
    """Of the squares that fill the first dense layer, the one that halves evenly most often."""

    @cache
    def excess(side: int) -> int:
        try:
            attempt({name: (*shape[:2], side, side)})
        except EntryError as error:
            cause = error.__cause__
            return 1 if isinstance(cause, MismatchError) and cause.surplus > 0 else -1
        except LimitError:
            return 1
        return 0

    first, end = (bisect_left(_SIDES, level, key=excess) for level in (0, 1))
    suiting = _SIDES[first:end] if end < len(_SIDES) else ()
    return max(suiting, key=lambda side: side & -side, default=OPEN)
