"""DFT and STFT. Complex numbers end in an axis of 2, and real ones in an axis of 1."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnkiln.formats.limits import check_shape
from nnkiln.formats.network import Value, stack, take
from nnkiln.formats.network.fourier import (
    all_bins,
    framed_transform,
    inverse_real_transform,
    real_transform,
)
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.formats.reading import resolve_axis


def read_dft(layer: Layer) -> Value:
    axis = resolve_axis(layer.integer("axis", 2, -2), layer.x.rank)
    x, inverse, halved = layer.x.moveaxis(axis, -2), bool(layer["inverse"]), layer["onesided"]
    parts = _parts(x)
    length = layer.integer(
        "length", 1, 2 * (x.shape[-2] - 1) if inverse and halved else x.shape[-2]
    )
    check_shape((max(length, 1), 2), "a Fourier transform")
    if inverse and halved:
        real, imaginary = parts if len(parts) == 2 else (parts[0], parts[0] * 0)
        result = inverse_real_transform(real, imaginary, length).unsqueeze(-1)
    else:
        result = _combined(
            parts, lambda part: real_transform(part, length), length, halved, inverse
        )
    return result.moveaxis(-2, axis)


def read_stft(layer: Layer) -> Value:
    x, window = layer.x.unsqueeze(2) if layer.x.rank == 2 else layer.x, layer.optional(2)
    length = layer.integer("frame length", 3, window.size if window else x.shape[1])
    hop = layer.integer("frame step", 1)
    if not (0 < length <= x.shape[1] and hop > 0) or (window and window.size != length):
        raise ValueError("its frames must fit its signal, and be as long as its window")

    def transform(part: Value) -> Value:
        factors = np.ones(length) if window is None else window.settled().data
        if factors is not None:
            return framed_transform(part, length, factors.ravel(), hop)
        assert window
        starts = np.arange(0, x.shape[1] - length + 1, hop)
        check_shape((len(starts), length), "a Fourier transform's frames")
        frames = take(part, starts[:, None] + np.arange(length), -1)
        return real_transform(frames * window.reshape((length,)), length)

    return _combined(_parts(x), transform, length, layer["onesided"], inverse=False)


def _parts(x: Value) -> list[Value]:
    if x.shape[-1] not in (1, 2):
        raise ValueError("its signal must end in an axis of 1 or 2")
    return [x[..., part] for part in range(x.shape[-1])]


def _combined(
    parts: list[Value],
    transform: Callable[[Value], Value],
    length: int,
    halved: bool,
    inverse: bool,
) -> Value:
    """The transform of a + ib is that of a, plus i times that of b. An inverse conjugates each."""
    halves = list(map(transform, parts))
    if halved and len(parts) == 1:
        return halves[0]
    (real, imaginary), *others = (all_bins(half, length) for half in halves)
    imaginary = -imaginary if inverse else imaginary
    for more_real, more_imaginary in others:
        real = real + more_imaginary if inverse else real - more_imaginary
        imaginary = imaginary + more_real
    result = stack([real, imaginary], -1)[..., : length // 2 + 1 if halved else length, :]
    return result * (1 / length) if inverse else result


IMPORTERS: dict[str, Importer] = {"DFT": read_dft, "STFT": read_stft}
