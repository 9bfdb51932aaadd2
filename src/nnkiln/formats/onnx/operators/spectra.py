"""DFT and STFT, as products with sines and cosines. Complex numbers end in an axis of 2."""

from __future__ import annotations

import numpy as np

from nnkiln.formats.limits import check_shape
from nnkiln.formats.network import Value, arange, convolve, matmul
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.formats.reading import resolve_axis
from nnkiln.ir import Array
from nnkiln.ir.ops import Axis


def _basis(bins: int, count: int, length: int, parts: int, inverse: bool = False) -> Array:
    """The axes are the bin, its part, the input's position, and its part."""
    if parts not in (1, 2) or min(bins, length) < 1:
        raise ValueError("its signal must end in an axis of 1 or 2, and its length be positive")
    check_shape((bins, 8, count, parts), "a Fourier transform's table")
    angles = np.outer(arange(bins), arange(count)) % length * (2 * np.pi / length)
    cosines, sines = np.cos(angles), np.sin(angles) * (1 if inverse else -1)
    table = np.array([[cosines, -sines], [sines, cosines]])[:, :parts].transpose(2, 0, 3, 1)
    return table / length if inverse else table


def read_dft(layer: Layer) -> Value:
    axis = resolve_axis(layer.integer("axis", 2, -2), layer.x.rank)
    x, inverse, halved = layer.x.moveaxis(axis, -2), bool(layer["inverse"]), layer["onesided"]
    count, parts = x.shape[-2:]
    if inverse and halved:
        length = layer.integer("length", 1, 2 * (count - 1))
        count = min(count, length // 2 + 1)
        mirrored = np.where(2 * arange(count) % length, 2, 1)[:, None]
        table = _basis(length, count, length, parts, inverse)[:, :1] * mirrored
    else:
        length = layer.integer("length", 1, count)
        count = min(count, length)
        table = _basis(length // 2 + 1 if halved else length, count, length, parts, inverse)
    rows = x[..., :count, :].reshape((*x.shape[:-2], count * parts))
    result = matmul(rows, x.constant(table.reshape(-1, count * parts).T))
    return result.reshape((*x.shape[:-2], *table.shape[:2])).moveaxis(-2, axis)


def read_stft(layer: Layer) -> Value:
    x, window = layer.x.unsqueeze(2) if layer.x.rank == 2 else layer.x, layer.optional(2)
    length = layer.integer("frame length", 3, window.size if window else x.shape[1])
    bins = length // 2 + 1 if layer["onesided"] else length
    weights = x.constant(_basis(bins, length, length, x.shape[-1]).reshape(2 * bins, length, -1))
    if window is not None:
        weights = weights * window.reshape((length, 1))
    frames = convolve(x, weights, [Axis(length, layer.integer("frame step", 1))])
    return frames.reshape((*frames.shape[:2], bins, 2))


IMPORTERS: dict[str, Importer] = {"DFT": read_dft, "STFT": read_stft}
