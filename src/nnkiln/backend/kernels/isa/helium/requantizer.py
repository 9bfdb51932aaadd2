"""From 32-bit lanes to stored values, by the reference's own arithmetic.

VQRDMULH is its doubling multiplication, and VRSHL its rounding shift, except that VRSHL sends
negative halves up. Taking one from each negative value first sends them down.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, WORD_LANES, Helium, lane_type
from nnkiln.backend.kernels.requantizers.staircase import real_scales
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.ir.ops import Requantization
from nnkiln.ir.ops.requantization import Rounding, shorten

Scalars = dict[str, Register]


def lane_channels(vectors: int) -> Array:
    """The channel in each lane of 1, 2 or 4 vectors, such that narrowing puts them in order."""
    return np.arange(vectors * WORD_LANES).reshape(WORD_LANES, vectors).T


def octets(values: Array, dtype: str) -> Array:
    """Each row of `values`, wrapped to a type, as bytes."""
    return np.ascontiguousarray(values.astype(dtype)).view(np.uint8).reshape(len(values), -1)


@dataclass(frozen=True, eq=False)
class Requantizer:
    """Shifts left by `raises`, multiplies, then shifts right by `drops`."""

    requantization: Requantization
    dtype: np.dtype[Any]
    multiply: str
    raises: Array
    multipliers: Array
    drops: Array
    halves_down: bool
    """Whether negative halves must round away from zero, and the clamp lets that show."""
    short: bool
    """Whether every rescaled sum fits 16 bits, so that a lane's low half already holds it."""

    @property
    def _rounds(self) -> str:
        return "r" * (self.requantization.rounding is not Rounding.DOWN)

    def pack(self, channels: Array) -> Array:
        """What `scale` reads, for each row of four channels."""
        if not self.requantization.per_channel:
            return np.zeros((len(channels), 0), np.uint8)
        raises = [octets(self.raises[channels], "i1")] * bool(self.raises.any())
        factors = octets(self.multipliers[channels], "<i4"), octets(-self.drops[channels], "i1")
        return np.hstack([*raises, *factors])

    def set_scalars(self, asm: Helium, take: Callable[[str], Register]) -> Scalars:
        """Set the registers, at most three, that `scale` and `narrow` need."""
        values = {
            "zero_point": self.requantization.zero_point,
            "one": int(self.halves_down),
            "multiplier": int(self.multipliers[0]),
        }
        needed = (values["zero_point"], self.halves_down, not self.requantization.per_channel)
        scalars = {name: take(name) for name, need in zip(values, needed, strict=True) if need}
        for name, register in scalars.items():
            asm.set(register, values[name])
        return scalars

    def scale(
        self,
        asm: Helium,
        values: Sequence[Register],
        constants: Register,
        spare: Sequence[Register],
        scalars: Scalars,
    ) -> None:
        """Rescale vectors of the same four channels. It needs two spare vectors."""
        factor, sign = spare[:2]
        per_channel = self.requantization.per_channel

        def each(mnemonic: str, operand: Register | int) -> None:
            for value in values:
                asm.emit(mnemonic, value, value, operand)

        def column(mnemonic: str, nbytes: int) -> Register:
            asm.emit(mnemonic, factor, f"[{constants}]", nbytes)
            return factor

        if self.raises.any():
            each("vshl.s32", column("vldrb.s32", 4) if per_channel else int(self.raises[0]))
        multiplier = column("vldrw.u32", VECTOR_BYTES) if per_channel else scalars["multiplier"]
        each(f"{self.multiply}.s32", multiplier)
        if per_channel:
            column("vldrb.s32", 4)
        for value in values if self.halves_down else ():
            # VQDMLAH by 1 adds the sign. A channel that shifts by 0 has none to add.
            if not self.drops.all():
                asm.vand(sign, value, factor)
            asm.emit("vqdmlah.s32", value, value if self.drops.all() else sign, scalars["one"])
        if per_channel:
            each(f"v{self._rounds}shl.s32", factor)
        elif self.drops[0]:
            each(f"v{self._rounds}shr.s32", int(self.drops[0]))

    def narrow(self, asm: Helium, values: Sequence[Register], scalars: Scalars) -> None:
        """Saturate 1, 2 or 4 vectors into the first, as `lane_channels` has them."""
        count, zero_point = len(values), scalars.get("zero_point")
        halves = values[: max(count // 2, 1)]
        if zero_point and self.dtype.itemsize > 1:
            for value in values:
                asm.emit("vqadd.s32", value, value, zero_point)
        for index, value in enumerate(values):
            part = "bt"[index // len(halves)]
            if part == "t" or not (self.short and self.dtype.itemsize == 1):
                asm.emit(f"vqmovn{part}.s32", halves[index % len(halves)], value)
        if self.dtype.itemsize > 1:
            return
        for part, half in zip("bt", halves, strict=False):
            if zero_point:
                asm.emit("vqadd.s16", half, half, zero_point)
            asm.emit(f"vqmov{'u' * (self.dtype.kind == 'u')}n{part}.s16", values[0], half)

    def clamp(
        self, asm: Helium, values: Sequence[Register], bound: Register, spare: Register
    ) -> None:
        bounds = self.requantization.minimum, self.requantization.maximum
        clamp(asm, values, bounds, self.dtype, bound, spare)


def clamp(
    asm: Helium,
    values: Sequence[Register],
    bounds: tuple[float, float],
    dtype: np.dtype[Any],
    bound: Register,
    spare: Register,
) -> None:
    """Clamp stored values. NaN passes through, and for floats the mask is lost."""
    limits = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for lower, value, limit in zip((True, False), bounds, limits, strict=True):
        if value == limit:
            continue
        asm.fill(bound, value, dtype, spare)
        for vector in values:
            if dtype.kind != "f":
                asm.emit(f"v{'max' if lower else 'min'}.{lane_type(dtype)}", vector, vector, bound)
            elif lower and value == 0:
                # As integers, negative floats are below 0, and the NaN that Helium makes is not.
                asm.emit("vmax.s32", vector, vector, bound)
            else:
                asm.emit("vcmp.f32", "gt", *((bound, vector) if lower else (vector, bound)))
                asm.vpsel(vector, bound, vector)


def requantizer_for(op: core.Weighted, reach: Array | None = None) -> Requantizer:
    """`reach` bounds each channel's sums, if that is not left to the weights."""
    requantization = op.requantization
    reach = np.abs(op.accumulator_range()).max(0) if reach is None else reach
    multipliers, shifts = np.array(requantization.multipliers), np.array(requantization.shifts)
    shifts = np.where(multipliers == 0, -1, shifts)
    shows = requantization.minimum < requantization.zero_point
    short = bool((reach * real_scales(requantization) < 2**15 - 2).all())
    if requantization.rounding is Rounding.TWICE:
        raises, drops = np.maximum(shifts, 0), np.maximum(-shifts, 0)
        halves_down = shows and bool(drops.any())
        return Requantizer(
            requantization, op.dtype, "vqrdmulh", raises, multipliers, drops, halves_down, short
        )

    # Rounding once is a product rounded down, then a shift by at least one bit.
    raises, drops = np.maximum(shifts + 1, 0), np.maximum(-shifts, 1)
    if (reach >= 2**31 >> raises).any():
        raise Declined("its sums need more than 32 bits")
    if requantization.rounding is Rounding.WIDE:
        multipliers = shorten(multipliers) << 16
    elif requantization.rounding is Rounding.ONCE and shows:
        # A product is a half only if it is a multiple of 2**(30 - shift).
        unclamped = (requantization.zero_point - requantization.minimum) * 2.0 ** (1 - shifts)
        if (
            np.minimum(reach, unclamped) * (multipliers & -multipliers) >= 2.0 ** (30 - shifts)
        ).any():
            raise Declined("its scale leaves negative halves to round")
    return Requantizer(
        requantization, op.dtype, "vqdmulh", raises, multipliers, drops, False, short
    )
