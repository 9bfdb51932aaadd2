"""Resize and Upsample. Each axis is worked out at compile time, as positions and weights."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nnkiln.formats.limits import check_shape
from nnkiln.formats.network import Value, apply, arange, reduce, take, where
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.formats.onnx.operators.movement import distinct_axes
from nnkiln.ir import Array, Tensor, ops

_TRANSFORMS = (
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_CONVENTIONS = ((False, False), (False, True), (True, False))
"""TFLite's pairs of align_corners and half_pixel_centers."""


@dataclass(frozen=True, eq=False)
class _Taps:
    """A row for each output position on one axis."""

    positions: Array
    weights: Array
    outside: Array
    """Whether the output takes the extrapolation value."""


def read_resize(layer: Layer) -> Value:
    x, mode = layer.x, layer.choice("mode", "nearest", "linear", "bilinear", "cubic")
    taps, shape = {}, list(x.shape)
    for axis, (size, scale, region) in _targets(layer).items():
        shape[axis] = size
        check_shape(tuple(shape), "a resized tensor")
        if scale != 1 or size != x.shape[axis] or region != (0, 1):
            places = _places(layer, x.shape[axis], size, scale, region)
            taps[axis] = _taps(layer, mode, places, x.shape[axis], scale)
    real = x if mode == "nearest" else x.astype(np.float32)
    result = _as_one_layer(real, taps, mode)
    if result is None:
        result = real
        for axis, each in taps.items():
            result = _along(result, axis, each)
    for axis, each in taps.items():
        if each.outside.any():
            outside = x.constant(each.outside.reshape(-1, *[1] * (x.rank - 1 - axis)), bool)
            result = where(outside, layer["extrapolation_value"], result)
    return result if result.dtype == x.dtype else apply("ROUND", result).astype(x.dtype)


def _targets(layer: Layer) -> dict[int, tuple[int, float, tuple[float, float]]]:
    """By axis: the output's length, the scale, and the part of the input that is taken."""
    x = layer.x
    axes = distinct_axes(layer["axes"], x.rank)
    lengths = np.array([x.shape[axis] for axis in axes], np.float32)

    def given(position: int, what: str) -> Array:
        absent = layer.item(position) is None
        return np.zeros(0) if absent else layer.array(position, what).ravel()

    scales = np.array(layer["scales"] or given(1 if layer.version < 11 else 2, "scales"), "f4")
    sizes, region = given(3, "sizes"), np.repeat([0, 1], len(axes))
    if layer["coordinate_transformation_mode"] == "tf_crop_and_resize" and given(1, "roi").size:
        region = given(1, "roi")
    if len(axes) != (sizes.size or scales.size) or region.size != 2 * len(axes) or not x.size:
        raise ValueError(f"its scales, sizes or region do not suit shape {x.shape}")
    policy = layer.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if not sizes.size:
        sizes = np.floor(lengths * scales)
    elif policy == "stretch":
        scales = sizes.astype(np.float32) / lengths
    else:
        ratios = sizes.astype(np.float32) / lengths
        scales = np.full_like(ratios, ratios.min() if policy == "not_larger" else ratios.max())
        sizes = np.floor(lengths * scales + 0.5)
    if not (np.isfinite([*sizes, *region]).all() and (sizes >= 1).all()):
        raise ValueError("its output would be empty or endless")
    return {
        axis: (int(sizes[n]), float(scales[n]), tuple(region[n :: len(axes)].tolist()))
        for n, axis in enumerate(axes)
    }


def _places(
    layer: Layer, length: int, size: int, scale: float, region: tuple[float, float]
) -> Array:
    """Where each output lies in the input. Ties between neighbours fall as they do in float32."""
    index, ratio = arange(size).astype(np.float32), np.float32(scale)
    centres = (index + 0.5) / ratio
    match layer.choice("coordinate_transformation_mode", *_TRANSFORMS):
        case "asymmetric":
            return index / ratio
        case "half_pixel_symmetric":
            return np.asarray(length / 2 * (1 - size / (ratio * length)) + centres - 0.5)
        case "align_corners":
            return np.asarray(index * (length - 1) / max(size - 1, 1))
        case "tf_half_pixel_for_nn":
            return np.asarray(centres)
        case "tf_crop_and_resize":
            start, end = np.array(region, np.float32)
            shares = index / (size - 1) if size > 1 else index + 0.5
            return np.asarray(start * (length - 1) + shares * (end - start) * (length - 1))
        case "pytorch_half_pixel" if size == 1:
            return index
    return np.asarray(centres - 0.5)


def _taps(layer: Layer, mode: str, places: Array, length: int, scale: float) -> _Taps:
    crops = layer["coordinate_transformation_mode"] == "tf_crop_and_resize"
    outside = crops & ((places < 0) | (places > length - 1))
    places = places.astype(np.float64).clip(-(2**31), 2**31)[:, None]
    if mode == "nearest":
        rounded = {
            "round_prefer_floor": np.ceil(places - 0.5),
            "round_prefer_ceil": np.floor(places + 0.5),
            "floor": np.floor(places),
            "ceil": np.ceil(places),
        }
        old = "ceil" if scale < 1 else "floor"
        rule = old if layer.version < 11 else layer.choice("nearest_mode", *rounded)
        return _Taps(rounded[rule].clip(0, length - 1).astype(int), np.ones_like(places), outside)
    squeeze = min(scale, 1) if layer["antialias"] else 1
    reach = math.ceil((2 if mode == "cubic" else 1) / squeeze)
    check_shape((len(places), 2 * reach), "the weights of a resized axis")
    positions = np.floor(places).astype(int) + np.arange(1 - reach, reach + 1)
    gaps = np.abs(positions - places) * squeeze
    weights = np.maximum(1 - gaps, 0)
    if mode == "cubic":
        a = layer.get("cubic_coeff_a", -0.75)
        near, far = np.polyval([a + 2, -a - 3, 0, 1], gaps), a * np.polyval([1, -5, 8, -4], gaps)
        weights = np.where(gaps <= 1, near, np.where(gaps < 2, far, 0))
    if layer["exclude_outside"]:
        weights = weights * ((positions >= 0) & (positions < length))
    totals = weights.sum(1, keepdims=True)
    return _Taps(positions.clip(0, length - 1), weights / np.where(totals, totals, 1), outside)


def _along(x: Value, axis: int, taps: _Taps) -> Value:
    if taps.positions.shape[1] == 1:
        return take(x, taps.positions[:, 0], axis)
    weights = taps.weights.reshape(*taps.weights.shape, *[1] * (x.rank - 1 - axis))
    return reduce("SUM", take(x, taps.positions, axis) * weights, [axis + 1])


def _as_one_layer(x: Value, taps: dict[int, _Taps], mode: str) -> Value | None:
    """One of TFLite's two operators, if some convention of theirs gives the same taps."""
    if x.rank == 3 and set(taps) == {2}:
        result = _as_one_layer(x.unsqueeze(2), {3: taps[2]}, mode)
        return result and result.along(2, 0)
    pair = next((pair for pair in ((2, 3), (1, 2)) if set(taps) <= set(pair)), None)
    if x.rank != 4 or not taps or pair is None or mode == "cubic":
        return None
    image = x.moveaxis(1, -1) if pair == (2, 3) else x
    rows, columns = (len(taps[n].positions) if n in taps else x.shape[n] for n in pair)
    for convention in _CONVENTIONS:
        kind = ops.ResizeNearest if mode == "nearest" else ops.ResizeBilinear
        op = kind((rows, columns), *convention)
        found = _centres(op, Tensor("", image.shape, image.dtype))
        if all(_agree(taps[n], own) for n, own in zip(pair, found, strict=True) if n in taps):
            result = Value.of(x.network, image.laid()).moved(op)
            return result.moveaxis(-1, 1) if pair == (2, 3) else result
    return None


def _centres(op: ops.ResizeNearest | ops.ResizeBilinear, image: Tensor) -> list[Array]:
    if isinstance(op, ops.ResizeNearest):
        return op.sources(image.shape)
    return [n.first + (n.second - n.first) * n.weights for n in op.neighbours(image)]


def _agree(taps: _Taps, centres: Array) -> bool:
    """Two neighbours' weights follow from their centre, to within float32's rounding."""
    own = (taps.positions * taps.weights).sum(1)
    return taps.positions.shape[1] <= 2 and np.allclose(own, centres, rtol=3e-7, atol=1e-6)


IMPORTERS: dict[str, Importer] = {"Resize": read_resize, "Upsample": read_resize}
