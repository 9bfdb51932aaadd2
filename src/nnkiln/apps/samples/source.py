"""What a reader makes of one file, before any of its samples is loaded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nnkiln.apps.samples.values import Sample, wanted
from nnkiln.ir import Tensor
from nnkiln.support.errors import InputError


@dataclass(frozen=True)
class Source:
    path: Path
    count: int
    read: Callable[[], Iterator[Sample]]
    """Starts a pass over the file, holding one sample at a time."""
    stacked: bool
    """Whether it has an axis along which it holds several samples."""
    batchless: bool = False
    """Whether it leaves out the input's batch axis of 1."""
    notices: tuple[str, ...] = ()
    kind: Literal["numbers", "image", "sound"] = "numbers"
    headings: tuple[str, ...] = ()
    """Those of a table's columns that are read."""
    rate: int = 0
    """A sound's frames in a second."""
    seconds: tuple[float, float] | None = None
    """For sound: from the start of one window to the next, and a window's length."""


def check_alike(sources: Sequence[Source]) -> None:
    """Columns are read by position and sound may not be resampled, so files must agree in both."""
    orders: dict[frozenset[str], Source] = {}
    for source in sources:
        other = orders.setdefault(frozenset(source.headings), source)
        if source.headings != other.headings:
            raise InputError(
                f"{source.path} has its columns in another order than {other.path}",
                f"They are {', '.join(source.headings[:12])}. Put them in the model's order.",
            )
        if source.rate != other.rate:
            raise InputError(
                f"{source.path} is sound at {source.rate:,} Hz, and {other.path} at {other.rate:,}",
                "Give --sample-rate, with the rate at which the model was trained.",
            )


def only_input(path: Path, inputs: Sequence[Tensor]) -> Tensor:
    if len(inputs) != 1:
        raise InputError(
            f"{path} can feed one input, and the model has {len(inputs)}",
            *wanted(inputs),
            "Save the samples in a .npz file, as input0, input1 and so on.",
        )
    return inputs[0]
