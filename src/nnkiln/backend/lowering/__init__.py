"""From a graph's named operators to steps of the small core."""

from nnkiln.backend.lowering import (
    control,
    elementwise,
    matrices,
    movement,
    offloaded,
    rearrangement,
    recurrent,
    reductions,
    rings,
    routines,
    spectra,
    transposed,
    windows,
)
from nnkiln.backend.lowering.graphs import lower

__all__ = [
    "control",
    "elementwise",
    "lower",
    "matrices",
    "movement",
    "offloaded",
    "rearrangement",
    "recurrent",
    "reductions",
    "rings",
    "routines",
    "spectra",
    "transposed",
    "windows",
]
