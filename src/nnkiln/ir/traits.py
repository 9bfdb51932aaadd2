"""What is known of an operator without running it, and what TFLite asks of its scales."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto

INT8_ONLY = ("int8",)
INT8_OR_INT16 = ("int8", "int16")


class Scaling(Enum):
    """How the scale of the output relates to those of the inputs."""

    OWN = auto()
    MOVED = auto()
    """It holds values of the first input, and has that scale."""
    AVERAGED = auto()
    """It holds averages of the first input, and has that scale."""
    JOINED = auto()
    """It holds every value of its inputs, which must have its scale."""
    SELECTED = auto()
    """It holds some values of its inputs, which must have its scale."""


@dataclass(frozen=True)
class Traits:
    integer_types: tuple[str, ...] = ()
    """The quantized types in which both LiteRT and TFLite Micro compute it safely."""
    scaling: Scaling = Scaling.OWN
    fixed_output: tuple[int, int] | None = None
    """Where TFLite fixes them: an int8 output's steps in 1, and its zero point."""
    domain: tuple[float, float] = (-math.inf, math.inf)
    """Inputs beyond this give the same 8-bit output as its ends do."""
    bounded: bool = False
    """Its output lies between 0 and 1, as a probability does."""
    ranks: bool = False
    """It compares its input's values, so the greatest must not be clipped."""
    ignores_lowest: bool = False
    """Values far below the rest change nothing. That is how a mask hides them."""
    spectral: bool = False
    """A Fourier transform or its inverse: the heart of a signal's front end."""

    @property
    def keeps_scale(self) -> bool:
        return self.scaling in (Scaling.MOVED, Scaling.AVERAGED)

    @property
    def shares_scale(self) -> bool:
        return self.scaling in (Scaling.JOINED, Scaling.SELECTED)


FLOAT_ONLY = Traits()
COMPUTES = Traits(INT8_OR_INT16)
COMPUTES_INT8 = Traits(INT8_ONLY)
MOVES = Traits(INT8_OR_INT16, Scaling.MOVED)
MOVES_INT8 = Traits(INT8_ONLY, Scaling.MOVED)
JOINS = Traits(INT8_OR_INT16, Scaling.JOINED)
SELECTS = Traits(INT8_OR_INT16, Scaling.SELECTED)
