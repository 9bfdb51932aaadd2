"""The Signal library's operators from 16-bit audio to its energy spectrum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor

_ONE = 2**15 - 1


def vector_length(tensor: Tensor) -> int:
    if len(tensor.shape) != 1:
        raise ValueError(f"its input must have 1 dimension, but has shape {tensor.shape}")
    return tensor.size


@dataclass(frozen=True)
class SignalWindow(Operator):
    """Multiplies each frame by the weights, shifts right and saturates."""

    name = "SignalWindow"

    shift: int

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        frames, weights = inputs
        if frames.size % vector_length(weights):
            raise ValueError(f"{weights.size} weights do not suit frames of shape {frames.shape}")
        return (frames.shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        frames, weights = values
        products = frames.reshape(-1, weights.size).astype(np.int64) * weights >> self.shift
        return (np.clip(products, -_ONE - 1, _ONE).astype(np.int16).reshape(frames.shape),)


@dataclass(frozen=True)
class AutoScale(Operator):
    """Shifts a frame left as far as its peak allows, and gives that shift too.

    The reference keeps the peak in 16 bits, so a sample of -32768 makes it forget those before.
    """

    name = "SignalFftAutoScale"

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return (vector_length(inputs[0]),), ()

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        def higher(peak: int, sample: int) -> int:
            return sample if sample > peak or sample < -_ONE else max(peak, -sample)

        peak = reduce(higher, values[0].tolist(), 0)
        bits = 15 - peak.bit_length() if peak > 0 else 0
        return (values[0].astype(np.int32) << bits).astype(np.int16), np.array(bits, np.int32)

    def effort(self, node: Node) -> float:
        return 100 * node.inputs[0].size


@dataclass(frozen=True)
class RealFft(Operator):
    """The spectrum of each zero-padded frame over `length`, as pairs of real and imaginary parts.

    Pairs of samples are one complex signal, transformed by decimation in time: in fours, but for
    a first stage of two where need be. Each stage first divides by its radix, in Q15, and its sums
    wrap at 16 bits. A last stage separates the even samples' spectrum from the odd ones'.
    """

    name = "SignalRfft"

    length: int

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (frames,) = inputs
        if not frames.shape or frames.shape[-1] > self.length:
            raise ValueError(f"frames of shape {frames.shape} do not fit in {self.length} points")
        return ((*frames.shape[:-1], self.length + 2),)

    def twiddles(self) -> Array:
        points = self.length // 2
        return _turns(-2 * np.pi * np.arange(points) / points)

    def separators(self) -> Array:
        points = self.length // 2
        return _turns(-np.pi * (np.arange(1, points // 2 + 1) / points + 0.5))

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        # A complex128 holds every product of two 16-bit numbers exactly.
        frames = values[0].reshape(-1, values[0].shape[-1]).astype(np.float64)
        signal = np.pad(frames, ((0, 0), (0, self.length - frames.shape[1]))).view(np.complex128)
        mixed, points = _transform(signal, self.twiddles()), self.length // 2
        low = np.arange(1, points // 2 + 1)
        own = _times(mixed[:, low], _ONE // 2)
        mirrored = _times(_wrap(mixed[:, points - low].conj()), _ONE // 2)
        even, odd = _wrap(own + mirrored), _times(_wrap(own - mirrored), self.separators())
        first = _times(mixed[:, 0], _ONE // 2)
        spectrum = np.empty((len(frames), points + 1), np.complex128)
        spectrum[:, 0], spectrum[:, points] = first.real + first.imag, first.real - first.imag
        spectrum[:, low] = _floor((even + odd) / 2)
        spectrum[:, points - low] = _floor((even - odd).conj() / 2)
        return (_wrap(spectrum).view(np.float64).astype(np.int16).reshape(node.output.shape),)

    def effort(self, node: Node) -> float:
        return 20 * node.output.size * self.length.bit_length()


def _transform(signal: Array, twiddles: Array) -> Array:
    """Along the last axis, whose length is that of `twiddles`."""
    points = len(twiddles)
    if points == 1:
        return signal
    radix = min(points, 4)
    strands = signal.reshape(*signal.shape[:-1], -1, radix).swapaxes(-1, -2)
    parts = _times(_transform(strands, twiddles[::radix]), _ONE // radix)
    turns = twiddles[np.outer(np.arange(1, radix), np.arange(points // radix))]
    parts[..., 1:, :] = _times(parts[..., 1:, :], turns)
    quarter_turns = np.outer(np.arange(radix), np.arange(radix)) * (4 // radix) % 4
    return _wrap(np.array([1, -1j, -1, 1j])[quarter_turns] @ parts).reshape(signal.shape)


def _turns(angles: Array) -> Array:
    return _floor(_ONE * np.exp(1j * angles) + (0.5 + 0.5j))


def _floor(values: Array) -> Array:
    floors: Array = np.floor(values.real) + 1j * np.floor(values.imag)
    return floors


def _wrap(values: Array) -> Array:
    wrapped: Array = values - 2**16 * _floor((values + (1 + 1j) * 2**15) / 2**16)
    return wrapped


def _times(values: Array, fractions: Array | int) -> Array:
    return _wrap(_floor(values * fractions / 2**15 + (0.5 + 0.5j)))


@dataclass(frozen=True)
class Energy(Operator):
    """Squared magnitudes of the bins in [start, end). The reference leaves the rest unwritten."""

    name = "SignalEnergy"

    start: int
    end: int

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        bins, odd = divmod(vector_length(inputs[0]), 2)
        if odd or not self.start <= self.end <= bins:
            raise ValueError(
                f"it has no bins {self.start} to {self.end} in {inputs[0].size} values"
            )
        return ((bins,),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        energies = np.square(values[0].reshape(-1, 2).astype(np.int64)).sum(1).astype(np.uint32)
        energies[: self.start] = energies[self.end :] = 0
        return (energies,)
