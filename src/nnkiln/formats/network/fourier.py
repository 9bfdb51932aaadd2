"""Fourier transforms along the last axis, all from the forward transform of a real signal."""

from __future__ import annotations

import numpy as np

from nnkiln.formats.limits import check_shape
from nnkiln.formats.network.matrices import matmul
from nnkiln.formats.network.movement import concatenate, pad_axis
from nnkiln.formats.network.values import Value
from nnkiln.formats.network.windows import convolve
from nnkiln.ir import Array
from nnkiln.ir.ops import Axis
from nnkiln.ir.ops.fourier import Spectrum, fourier_basis, has_fast_transform


def framed_transform(signal: Value, length: int, window: Array, hop: int) -> Value:
    """Give each frame's bins up to half of `length`. The axes end in frame, bin and part."""
    if min(length, hop, len(window)) < 1 or len(window) > length:
        raise ValueError("its lengths must be positive, and its window no longer than a frame")
    op = Spectrum(length, np.asarray(window, np.float64), hop, range(length // 2 + 1))
    if has_fast_transform(length) and signal.dtype == np.float32:
        return Value.of(signal.network, signal.network.add(op, [signal.laid()])[0])
    (shape,) = op.shapes([signal.laid()])
    check_shape((length + 2, 2, len(window)), "a Fourier transform's table")
    basis = fourier_basis(length, len(window)) * window
    if shape[-3] == 1:
        return matmul(signal[..., : len(window)], signal.constant(basis.T)).reshape(shape)
    rows = signal.reshape((-1, signal.shape[-1], 1))
    return convolve(rows, signal.constant(basis[..., None]), [Axis(len(window), hop)]).reshape(
        shape
    )


def real_transform(signal: Value, length: int) -> Value:
    """The signal is cut or padded to `length`. The axes end in bin and part."""
    samples = signal.shape[-1]
    return framed_transform(signal, length, np.ones(min(samples, length)), samples).along(-3, 0)


def all_bins(half: Value, length: int) -> tuple[Value, Value]:
    """A real signal's upper bins mirror its lower ones, conjugated."""
    real, imaginary = half[..., 0], half[..., 1]
    return _mirrored(real, real, length), _mirrored(imaginary, -imaginary, length)


def inverse_real_transform(real: Value, imaginary: Value, length: int) -> Value:
    """From the bins up to half of `length`.

    The real part less the imaginary one is the Hartley transform, which is its own inverse.
    """
    bins = length // 2 + 1
    real, imaginary = (
        pad_axis(part[..., :bins], -1, 0, max(bins - part.shape[-1], 0))
        for part in (real, imaginary)
    )
    # A real signal has no imaginary part at 0 or at half the length, so any there is ignored.
    imaginary = imaginary * (2 * np.arange(bins) % length > 0)
    hartley = _mirrored(real - imaginary, real + imaginary, length)
    half = framed_transform(hartley, length, np.full(length, 1 / length), length).along(-3, 0)
    return _mirrored(half[..., 0] - half[..., 1], half[..., 0] + half[..., 1], length)


def _mirrored(lower: Value, upper: Value, length: int) -> Value:
    """All of `lower`, then the inner bins of `upper` from the top down."""
    inner = (length - 1) // 2
    return concatenate([lower, upper[..., inner:0:-1]], -1) if inner else lower
