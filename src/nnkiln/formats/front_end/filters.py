"""A front end's window, mel filters and cosine transform, in each library's convention."""

from __future__ import annotations

import numpy as np

from nnkiln.formats.front_end.description import Description
from nnkiln.ir import Array
from nnkiln.support.errors import InputError

_COSINE_TERMS = {
    "hann": (0.5, -0.5),
    "hamming": (0.54, -0.46),
    "blackman": (0.42, -0.5, 0.08),
    "rectangular": (1.0,),
}
# Slaney's scale is linear up to a knee, and then takes 27 mels for each factor of 6.4.
_KNEE_HZ, _KNEE_MELS, _MELS_A_NEPER = 1000, 15, 27 / np.log(6.4)


def window(described: Description) -> Array:
    """TensorFlow's starts with the transform's frame, and the others' stands in its middle."""
    frame, tensorflow = described.frame, described.like == "tensorflow"
    # TensorFlow makes a window of odd length symmetric, even if asked for a periodic one.
    periodic = described.periodic and not (tensorflow and frame % 2)
    angles = 2 * np.pi * np.arange(frame) / (frame - (not periodic))
    terms = enumerate(_COSINE_TERMS[described.window])
    factors = np.sum([weight * np.cos(order * angles) for order, weight in terms], 0)
    spare = 0 if tensorflow else described.fft - frame
    return np.pad(factors, (spare // 2, spare - spare // 2))


def mel_filters(described: Description) -> Array:
    """A row for each band. TensorFlow's triangles are straight in mels, the others' in hertz."""
    slaney, bins = described.mel_scale == "slaney", described.fft // 2 + 1
    ends = _mels(np.array([described.low_hz, described.high_hz]), slaney)
    corners = np.linspace(ends[0], ends[1], described.mels + 2)
    hertz, nyquist = _hertz(corners, slaney), described.sample_rate / 2
    if described.like == "tensorflow":
        places = _mels(np.linspace(0, nyquist, bins), slaney)
    elif described.like == "librosa":
        corners, places = hertz, np.fft.rfftfreq(described.fft, 1 / described.sample_rate)
    else:
        corners, places = hertz, np.linspace(0, described.sample_rate // 2, bins)
    lower, middle, upper = (corners[start:][: described.mels, None] for start in range(3))
    slopes = (places - lower) / (middle - lower), (upper - places) / (upper - middle)
    filters: Array = np.maximum(np.minimum(*slopes), 0)
    for band in np.flatnonzero(~filters.any(1))[:1]:
        raise InputError(
            f"mel filter {band}, from {hertz[band]:.4g} to {hertz[band + 2]:.4g} Hz, is empty",
            f"The bins are {described.sample_rate / described.fft:.4g} Hz apart.",
            "Give fewer mels, a higher low_hz or a longer fft, as the model was trained with.",
        )
    if described.mel_norm == "slaney":
        filters *= 2 / (hertz[2:] - hertz[:-2])[:, None]
    return filters


def cosine_transform(described: Description) -> Array:
    """The orthonormal DCT-II, but that TensorFlow does not scale its first row down."""
    orders, count = np.arange(described.coefficients)[:, None], described.mels
    matrix: Array = np.sqrt(2 / count) * np.cos(np.pi * orders * (np.arange(count) + 0.5) / count)
    matrix[0] /= 1 if described.like == "tensorflow" else np.sqrt(2)
    return matrix


def _mels(hertz: Array, slaney: bool) -> Array:
    if not slaney:
        return np.asarray(1127 * np.log1p(hertz / 700))
    above = _KNEE_MELS + _MELS_A_NEPER * np.log(np.maximum(hertz, _KNEE_HZ) / _KNEE_HZ)
    return np.asarray(np.where(hertz < _KNEE_HZ, hertz * _KNEE_MELS / _KNEE_HZ, above))


def _hertz(mels: Array, slaney: bool) -> Array:
    if not slaney:
        return np.asarray(700 * np.expm1(mels / 1127))
    above = _KNEE_HZ * np.exp((mels - _KNEE_MELS) / _MELS_A_NEPER)
    return np.asarray(np.where(mels < _KNEE_MELS, mels * _KNEE_HZ / _KNEE_MELS, above))
