"""The Signal library's operators from an energy spectrum to log-scaled channels.

Sums and products wrap at the width of their tensors, as the reference's do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.ops.spectrum import vector_length

GAIN_TABLE_LENGTH = 125


def _low32(values: Array) -> Array:
    return values.astype(np.uint32).astype(np.uint64)


def _bit_lengths(values: Array) -> Array:
    return np.frexp(values.astype(np.float64))[1].astype(np.int64)


@dataclass(frozen=True, eq=False)
class FilterBank(Operator):
    """Triangular filters: channel `c` rises over band `c` and falls over band `c + 1`."""

    name = "SignalFilterBank"

    falling: Array
    rising: Array
    bands: Array
    """A row for each: its first bin, its first weight and its width."""

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        bins, weights, widths = self.bands.astype(np.int64).T
        most = min(self.falling.size, self.rising.size)
        if self.bands.min() < 0 or (weights + widths).max() > most:
            raise ValueError("its bands reach past its weights")
        if (bins + widths).max() > vector_length(inputs[0]):
            raise ValueError("its bands reach past its spectrum")
        return ((len(self.bands) - 1,),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        falls, rises = (
            np.array(
                [
                    values[0][start : start + width] @ weights[first : first + width]
                    for start, first, width in self.bands.tolist()
                ]
            )
            for weights in (self.falling.astype(np.int64), self.rising.astype(np.int64))
        )
        return ((rises[:-1] + falls[1:]).astype(np.uint64),)

    def macs(self, node: Node) -> int:
        return 2 * int(self.bands[:, 2].sum(dtype=np.int64))


@dataclass(frozen=True)
class SquareRoot(Operator):
    """The nearest root that has half as many bits, 16 or 32, shifted right by the second input."""

    name = "SignalFilterBankSquareRoot"

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        if inputs[1].size != 1:
            raise ValueError(f"its shift cannot have shape {inputs[1].shape}")
        return ((vector_length(inputs[0]),),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        roots = [
            min((math.isqrt(4 * square) + 1) // 2, 2**16 - 1 if square < 2**32 else 2**32 - 1)
            for square in values[0].tolist()
        ]
        return (np.array(roots, np.uint32) >> (values[1].item() % 32),)

    def effort(self, node: Node) -> float:
        return 100 * node.output.size


@dataclass(frozen=True)
class SpectralSubtraction(Operator):
    """Subtracts a running estimate of noise. It gives the rest, and the estimate twice over."""

    name = "SignalFilterBankSpectralSubtraction"

    smoothing: tuple[int, int]
    """The signal's share in the estimate, for even and odd channels."""
    memory: tuple[int, int]
    """The earlier estimate's share."""
    least_share: int
    """Of the signal, that always remains."""
    share_bits: int
    estimate_bits: int
    clamping: bool

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return ((vector_length(inputs[0]),),) * 3

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        signal, earlier = (value.astype(np.uint64) for value in values)
        smoothing, memory = (
            np.resize(np.array(pair, np.uint64), signal.size)
            for pair in (self.smoothing, self.memory)
        )
        fine = _low32(signal << self.estimate_bits)
        estimate = _low32((fine * smoothing + earlier * memory) >> self.share_bits)
        noise = np.minimum(estimate, fine)
        least = _low32(signal * self.least_share >> self.share_bits)
        rest = np.maximum((fine - noise) >> self.estimate_bits, least)
        kept = (noise if self.clamping else estimate).astype(np.uint32)
        return rest.astype(np.uint32), kept, kept


@dataclass(frozen=True)
class GainControl(Operator):
    """Scales each channel by a gain that falls with its noise, and compresses the result.

    The third input has the gains for 0, 1 and 2, then a parabola for each octave of noise.
    """

    name = "SignalPCAN"

    shift: int

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        signal, noise, gains = inputs
        if noise.shape != signal.shape or gains.size < GAIN_TABLE_LENGTH:
            raise ValueError(f"noise {noise.shape} and gains {gains.shape} do not suit its input")
        return ((vector_length(signal),),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        signal, noise, table = (value.astype(np.int64).ravel() for value in values)
        octave = np.maximum(_bit_lengths(noise), 2)
        along = (noise << 11 >> octave) & 1023
        start, slope, curve = (table[4 * octave - 6 + term] for term in range(3))
        rise = (((curve * along >> 5) + 32 * slope) * along + 2**14) >> 15
        gain = np.where(noise <= 2, table[np.minimum(noise, 2)], start + rise).astype(np.int16)
        ratio = _low32(signal.astype(np.uint64) * _low32(gain) >> self.shift)
        compressed = np.where(ratio < 2**13, ratio * ratio >> 20, (ratio >> 6) - 64)
        return (compressed.astype(np.uint32),)


@dataclass(frozen=True)
class Logarithm(Operator):
    """`scale` times the natural logarithm of the input shifted left; 0 where that is below 2."""

    name = "SignalFilterBankLog"

    shift: int
    scale: int

    @staticmethod
    def corrections() -> Array:
        """By how much `log2(1 + x)` exceeds `x`, in Q16, at every 128th of the way to 1."""
        along = np.arange(129) / 128
        table: Array = np.rint(2**16 * (np.log2(1 + along) - along)).astype(np.int16)
        return table

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return ((vector_length(inputs[0]),),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        raised = np.maximum((values[0] << self.shift).astype(np.int64), 1)
        octave = _bit_lengths(raised) - 1
        along = (raised << 16 >> octave) - 2**16
        before, after = (self.corrections().astype(np.int64)[(along >> 9) + n] for n in (0, 1))
        binary = (octave << 16) + along + before + ((after - before) * (along & 511) >> 16)
        natural = (binary * round(2**16 * math.log(2)) + 2**15) >> 16
        scaled = _low32(natural * self.scale + 2**15) >> 16
        return (np.minimum(scaled, 2**15 - 1).astype(np.int16),)
