"""The Fourier transform of real frames, with the steps of a front end that can join it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.traits import Traits

LONGEST_TRANSFORM = 2**16


def has_fast_transform(length: int) -> bool:
    """Whether its only prime factors are 2, 3 and 5."""
    return 2 <= length <= LONGEST_TRANSFORM and pow(30, length.bit_length(), length) == 0


def fourier_basis(length: int, samples: int) -> Array:
    """The transform as a matrix. Its rows are each bin's real part, then its imaginary one."""
    turns = np.outer(np.arange(length // 2 + 1), np.arange(samples)) % length / length
    parts = np.stack([np.cos(2 * np.pi * turns), -np.sin(2 * np.pi * turns)], 1)
    return parts.reshape(-1, samples)


@dataclass(frozen=True, eq=False)
class Spectrum(Operator):
    """Cuts the last axis of a float32 or int16 signal into frames, and transforms each.

    The result has an axis of frames, then one of bins or bands. A complex result ends in an axis
    of 2. A second input, of one value, divides the signal.
    """

    name = "SPECTRUM"
    traits = Traits(spectral=True)

    length: int
    """Of the transform. Zeros are appended to a shorter frame."""
    window: Array
    """A factor for each sample of a frame."""
    hop: int
    bins: range
    power: Literal[1, 2] | None = None
    """Magnitudes or their squares, or None for complex values."""
    bands: Array | None = None
    """A matrix that sums the bins into bands, as mel filters do."""
    offsets: Array | None = None
    """What is added to each band."""
    squeezed: bool = False
    """The result has no axis of frames, of which there is one."""

    @classmethod
    def of_rows(cls, length: int, samples: int, squeezed: bool = False) -> Spectrum:
        """The plain transform of a last axis, which is cut or padded to `length`."""
        return cls(
            length,
            np.ones(min(samples, length)),
            samples,
            range(length // 2 + 1),
            squeezed=squeezed,
        )

    def frames(self, samples: int) -> int:
        return (samples - len(self.window)) // self.hop + 1

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        *leading, samples = inputs[0].shape
        if samples < len(self.window):
            raise ValueError(f"its frames of {len(self.window)} are longer than its signal")
        values = len(self.bins if self.bands is None else self.bands)
        frames = [self.frames(samples)] * (not self.squeezed)
        return ((*leading, *frames, values, *[2] * (self.power is None)),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        signal, *divisors = (each.astype(np.float64) for each in values)
        frames = np.lib.stride_tricks.sliding_window_view(signal, len(self.window), -1)
        with np.errstate(all="ignore"):
            windowed = frames[..., :: self.hop, :] * self.window / math.prod(map(np.sum, divisors))
            result = np.fft.rfft(windowed, self.length)[..., self.bins.start : self.bins.stop]
            result = (
                np.abs(result) ** self.power
                if self.power
                else np.stack([result.real, result.imag], -1)
            )
            if self.bands is not None:
                result = result @ self.bands.T + np.asarray(self.offsets)
            return (result.astype(np.float32).reshape(node.output.shape),)

    def macs(self, node: Node) -> int:
        """A transform counts as N log2 N, about its real multiplications."""
        signal = node.inputs[0]
        frames = signal.size // signal.shape[-1] * self.frames(signal.shape[-1])
        sums = 0 if self.bands is None else np.count_nonzero(self.bands)
        return frames * int(self.length * math.log2(self.length) + sums)


@dataclass(frozen=True)
class Magnitude(Operator):
    """Of complex values, which are floats that end in an axis of 2."""

    name = "COMPLEX_ABS"

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return (inputs[0].shape[:-1],)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.hypot(values[0][..., 0], values[0][..., 1]),)
