"""The Ethos-U's multiply and shift, in each of its ways of rounding."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np

from nnkiln.ir import Array
from nnkiln.npus.ethos_u.stream.payload import Command

Rounding = Enum("Rounding", "TWICE NATURAL AWAY TO_ZERO DOWN")

_U55 = {0: Rounding.TWICE, 1: Rounding.TO_ZERO, 2: Rounding.NATURAL}
_U85 = {
    0: Rounding.TWICE,
    1: Rounding.NATURAL,
    3: Rounding.AWAY,
    4: Rounding.TO_ZERO,
    5: Rounding.DOWN,
}


@dataclass(frozen=True)
class Scale:
    multiplier: Array | int
    shift: Array | int
    rounding: Rounding
    headroom: int = 0
    """Rounding twice is as if the value had first been shifted left by this."""

    def __call__(self, values: Array) -> Array:
        largest = int(np.abs(values).max()) * int(np.max(self.multiplier))
        kind = object if largest >= 2**61 or np.max(self.shift) > 61 else np.int64
        values, multiplier, shift = (
            np.asarray(x).astype(kind) for x in (values, self.multiplier, self.shift)
        )
        products = values * multiplier
        half = (1 << shift) >> 1
        if self.rounding is Rounding.TWICE:
            first = 2 ** (30 - self.headroom) * (shift > 31 - self.headroom)
            scaled = (products + half + np.where(products < 0, -first, first)) >> shift
        elif self.rounding in (Rounding.NATURAL, Rounding.DOWN):
            scaled = (products + half if self.rounding is Rounding.NATURAL else products) >> shift
        else:
            sizes = abs(products) + half if self.rounding is Rounding.AWAY else abs(products)
            scaled = np.sign(products) * (sizes >> shift)
        return np.asarray(np.clip(scaled, -(2**62), 2**62), np.int64)


def rounding_of(command: Command, name: str = "OFM") -> Rounding:
    if command.hardware.u85:
        found = _U85.get(command.bits(f"{name}_SCALE", 45, 3))
    else:
        found = _U55.get(command.bits(f"{name}_PRECISION", 14, 2))
    if found is None:
        raise command.error("rounds in a way that the simulator does not model")
    return found


def scale_of(command: Command, name: str = "OFM") -> Scale:
    """The one for all channels of `OFM`, or on the U85 of `IFM` or `IFM2`."""
    register = f"{name}_SCALE"
    headroom = min(command.bits(register, 38, 5), 30) if command.hardware.u85 else 0
    multiplier, shift = command.bits(register, 0, 32), command.bits(register, 32, 6)
    return Scale(multiplier, shift, rounding_of(command, name), headroom)
