"""From a tile's sums to stored values: exact requantizers, and the clamps of floats."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from nnkiln.backend.kernels.portable.arithmetic import requantized
from nnkiln.backend.kernels.syntax import literal, loop
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.kernels.vector.instruction_set import InstructionSet
from nnkiln.ir import Array
from nnkiln.ir.ops import Requantization
from nnkiln.ir.ops.requantization import Rounding, wrap32


def splat(value: float) -> str:
    return f"vec_splat{'_f32' * isinstance(value, float)}({literal(value)})"


def rescaled(value: str, multiplier: str, left: str | None, right: str | None) -> str:
    """The reference's own two roundings."""
    raised = f"vec_shift_left({value}, {left})" if left else value
    product = f"vec_multiply_q31({raised}, {multiplier})"
    return f"vec_shift_rounding({product}, {right})" if right else product


class Epilogue(ABC):
    sum_type: ClassVar[str] = "vec"
    joined: ClassVar[int] = 1
    """How many vectors of sums make one of outputs."""
    instructions: ClassVar[int] = 3
    """For a vector of sums."""

    @property
    @abstractmethod
    def constants(self) -> Mapping[str, Array]:
        """Four bytes for each channel, or for all. Sums begin as `start`."""

    def scale(self, unit: Unit, name: str, constants: Mapping[str, str], channel: str) -> list[str]:
        """C that updates a vector of sums, whose first lane is `channel`."""
        return []

    @abstractmethod
    def outputs(self, sums: Sequence[str]) -> str:
        """C for one `vec` of stored values."""


@dataclass(frozen=True)
class ByteRange:
    """Bytes are clamped as int8. Those of uint8 are 128 lower until they are stored."""

    dtype: np.dtype[Any]
    minimum: int
    maximum: int

    @property
    def lowered(self) -> int:
        return 128 * (self.dtype.kind == "u")

    def splat(self, value: int) -> str:
        return splat(int(np.full(4, value - self.lowered, np.int8).view(np.int32)[0]))

    def clamped(self, value: str) -> str:
        limits = np.iinfo(self.dtype)
        if self.minimum > limits.min:
            value = f"vec_max_i8({value}, {self.splat(self.minimum)})"
        if self.maximum < limits.max:
            value = f"vec_min_i8({value}, {self.splat(self.maximum)})"
        return f"vec_flip_signs({value})" if self.lowered else value

    def narrowed(self, sums: Sequence[str], zero_point: int) -> str:
        four = [*sums, *[sums[-1]] * (4 - len(sums))]
        return self.clamped(f"vec_narrow({', '.join(four)}, {zero_point - self.lowered})")


@dataclass(frozen=True, eq=False)
class Requantizer(Epilogue):
    """Rounds twice, as the reference does, for any sums."""

    joined = 4
    instructions = 17

    isa: InstructionSet
    dtype: np.dtype[Any]
    requantization: Requantization
    bias: Array

    @property
    def constants(self) -> Mapping[str, Array]:
        shifts = np.array(self.requantization.shifts)
        found = {"start": wrap32(self.bias), "scale": np.array(self.requantization.multipliers)}
        sides = {"left": np.maximum(shifts, 0), "right": np.maximum(-shifts, 0)}
        return found | {name: bits for name, bits in sides.items() if bits.any()}

    def scale(self, unit: Unit, name: str, constants: Mapping[str, str], channel: str) -> list[str]:
        value = rescaled(name, constants["scale"], constants.get("left"), constants.get("right"))
        return [f"{name} = {value};"]

    def outputs(self, sums: Sequence[str]) -> str:
        requantization = self.requantization
        limits = ByteRange(self.dtype, requantization.minimum, requantization.maximum)
        return limits.narrowed(sums, requantization.zero_point)


class LaneByLane(Requantizer):
    """Any other rounding, by the portable arithmetic."""

    instructions = 120

    @property
    def constants(self) -> Mapping[str, Array]:
        return {"start": wrap32(self.bias)}

    def scale(self, unit: Unit, name: str, constants: Mapping[str, str], channel: str) -> list[str]:
        requantization = self.requantization
        index = f"({channel} + lane) % {len(self.bias)}"
        value = requantized(unit, requantization, f"{name}[lane]", index)
        update = f"{name}[lane] = {value} - {literal(requantization.zero_point)};"
        return loop("lane", self.isa.lanes, [update])


class Nudged(Requantizer):
    """The same for small sums and right shifts, where adding a half cannot overflow."""

    instructions = 14

    @property
    def constants(self) -> Mapping[str, Array]:
        right = _right_shifts(self.requantization)
        scale = np.array(self.requantization.multipliers)
        return {"start": wrap32(self.bias), "scale": scale, "half": 1 << right - 1, "right": right}

    def scale(self, unit: Unit, name: str, constants: Mapping[str, str], channel: str) -> list[str]:
        product = f"vec_multiply_q31({name}, {constants['scale']})"
        return [
            f"{name} = ({product} + ({name} >> 31) + {constants['half']}) >> {constants['right']};"
        ]


@dataclass(frozen=True, eq=False)
class Line(Requantizer):
    """`(multiply_high(sum + offset, scale) + addend) >> shift`. The offset is part of the bias."""

    instructions = 9

    offsets: Array
    addends: Array
    shifts: Array

    @property
    def constants(self) -> Mapping[str, Array]:
        return {
            "start": wrap32(self.bias + self.offsets),
            "scale": np.array(self.requantization.multipliers),
            "addend": self.addends,
            "shift": self.shifts,
        }

    def scale(self, unit: Unit, name: str, constants: Mapping[str, str], channel: str) -> list[str]:
        product = f"vec_multiply_high({name}, {constants['scale']})"
        return [f"{name} = ({product} + {constants['addend']}) >> {constants['shift']};"]


def _right_shifts(requantization: Requantization) -> Array:
    """Any shift will do for a multiplier of 0."""
    return np.where(requantization.multipliers, np.negative(requantization.shifts), 2)


def choose_requantizer(
    isa: InstructionSet,
    dtype: np.dtype[Any],
    requantization: Requantization,
    bias: Array,
    reach: tuple[Array, Array],
) -> Requantizer:
    """`reach` is each channel's lowest and highest accumulator.

    Where a sum is not negative, the reference's two roundings by 31 and `right` bits are one:
    `(sum * scale + 2**30 + 2**(30 + right)) >> (31 + right)`. Below a ReLU's floor they cannot be
    told apart. A high multiply drops the 2**30, so an offset to the sum brings it back: `scale`
    is an odd number times 2**t, and so 2**(30 - t) * scale is an odd number times 2**30.
    """
    fields = (isa, dtype, requantization, bias)
    scales, right = np.array(requantization.multipliers, np.int64), _right_shifts(requantization)
    shifts = 31 + right - isa.dropped_bits
    if requantization.rounding is Rounding.DOWN and 1 <= right.min() <= right.max() <= 31:
        return Line(*fields, 0 * scales, 0 * scales, shifts)
    if requantization.rounding is not Rounding.TWICE:
        return LaneByLane(*fields)
    if right.min() < 1 or max(-reach[0].min(), reach[1].max()) >= 2**30:
        return Requantizer(*fields)
    if requantization.minimum < requantization.zero_point:
        return Nudged(*fields)
    halves = np.where(scales, 2**30 + (1 << 30 + right), 0)
    offsets = np.where(scales, 2**30 // np.maximum(scales & -scales, 1), 0)
    offsets = np.where((halves - offsets * scales) % 2**isa.dropped_bits, -offsets, offsets)
    addends = (halves - offsets * scales) >> isa.dropped_bits
    return Line(*fields, offsets, addends, shifts)


@dataclass(frozen=True)
class ByteClamp(Epilogue):
    """For bytes that were compared, not summed."""

    limits: ByteRange

    @property
    def constants(self) -> Mapping[str, Array]:
        return {"start": np.full(4, -128, np.int8).view(np.int32)}

    def outputs(self, sums: Sequence[str]) -> str:
        return self.limits.clamped(sums[0])


@dataclass(frozen=True, eq=False)
class FloatClamp(Epilogue):
    """NaN passes through."""

    sum_type = "vec_f32"

    bounds: tuple[float, float]
    start: Array = field(default_factory=lambda: np.zeros(1))

    @property
    def constants(self) -> Mapping[str, Array]:
        return {"start": self.start.astype(np.float32)}

    def outputs(self, sums: Sequence[str]) -> str:
        (value,) = sums
        for function, bound in zip(("vec_max_f32", "vec_min_f32"), self.bounds, strict=True):
            if math.isfinite(bound):
                value = f"{function}({splat(float(bound))}, {value})"
        return f"(vec){value}"
