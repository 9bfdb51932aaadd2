"""From 32-bit lanes to stored values. VQRDMULH and VRSHL are the reference's two roundings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.isa.helium.assembler import (
    VECTOR_BYTES,
    WORD_LANES,
    Cursor,
    Helium,
    lane_type,
)
from nnkiln.backend.kernels.requantizers.lane_scaling import LaneScaling, octets
from nnkiln.ir import Array

Scalars = dict[str, Register]


def lane_channels(vectors: int) -> Array:
    """The channel in each lane of 1, 2 or 4 vectors, such that narrowing puts them in order."""
    return np.arange(vectors * WORD_LANES).reshape(WORD_LANES, vectors).T


class Requantizer(LaneScaling):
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
        constants: Cursor,
        spare: Sequence[Register],
        scalars: Scalars,
    ) -> None:
        """Rescale vectors of the same four channels. It needs three spare vectors."""
        multipliers, factor, sign = spare[:3]
        per_channel, rounds = self.requantization.per_channel, "r" * self.rounds_shift

        def each(mnemonic: str, operand: Register | int) -> None:
            for value in values:
                asm.emit(mnemonic, value, value, operand)

        def shifts() -> Register:
            asm.emit("vldrb.s32", factor, constants.next(WORD_LANES))
            return factor

        if self.raises.any():
            each("vshl.s32", shifts() if per_channel else int(self.raises[0]))
        if per_channel:
            asm.emit("vldrw.u32", multipliers, constants.next(VECTOR_BYTES, 4))
        each(f"vq{'r' * self.rounds_product}dmulh.s32", scalars.get("multiplier", multipliers))
        if per_channel:
            shifts()
        for value in values if self.halves_down else ():
            # VQDMLAH by 1 adds the sign. A channel that shifts by 0 has none to add.
            if not self.drops.all():
                asm.vand(sign, value, factor)
            asm.emit("vqdmlah.s32", value, value if self.drops.all() else sign, scalars["one"])
        if per_channel:
            each(f"v{rounds}shl.s32", factor)
        elif self.drops[0]:
            each(f"v{rounds}shr.s32", int(self.drops[0]))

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
