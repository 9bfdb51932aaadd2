"""What the Ethos-U computes from its operands, which come centred and as 64-bit integers.

This is inferred from what Vela emits, and held against TFLite Micro. It has not met silicon.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from nnkiln.ir import Array
from nnkiln.npus.ethos_u.stream.operations import ELEMENTWISE, Operation, element_type, stored_value
from nnkiln.npus.ethos_u.stream.payload import Command

_TWICE, _TRUNCATE, _NATURAL = range(3)
_MAX_POOL, _AVERAGE_POOL, _CHANNEL_SUM = range(3)
_REPEAT, _INSERT_ZEROS = 1, 2
_FIRST_TABLE = 16
_TABLE_AREA, _TABLE_SLOT = 2048, 256
_FORCED_TYPES: dict[int, np.dtype[Any]] = {2: np.dtype("u1"), 3: np.dtype("i1"), 5: np.dtype("<i2")}
_LOWEST = -(2**40)


def convolve(operation: Operation, image: Array, weights: Array, records: Array) -> Array:
    """Sums stay below 2**53, so doubles hold them exactly, and are faster."""
    combine = np.matmul if operation.command.name == "CONV" else np.multiply
    taps = _taps(operation, image.astype(np.float64), 0)
    products = map(combine, taps, weights.reshape(-1, *weights.shape[2:]))
    bias, multipliers, shifts = records
    sums = reduce(np.add, products).astype(np.int64) + bias
    if operation.command.bits("OFM_PRECISION", 8):
        return _scale_output(operation.command, sums)
    return _scale(operation.command, sums, multipliers, shifts)


def pool(operation: Operation, image: Array) -> Array:
    command = operation.command
    if command.parameter == _MAX_POOL:
        return reduce(np.maximum, _taps(operation, image, _LOWEST))
    sums = reduce(np.add, _taps(operation, image, 0))
    if command.parameter == _CHANNEL_SUM:
        return _scale_output(command, sums.sum(2, keepdims=True))
    if command.parameter != _AVERAGE_POOL:
        raise command.error(f"has the unknown mode {command.parameter}")
    if command.bits("OFM_PRECISION", 8) and not operation.window.padded:
        return _scale_output(command, sums)
    counts = np.maximum(reduce(np.add, _taps(operation, np.ones_like(image[..., :1]), 0)), 1)
    averages: Array = np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
    return averages


def elementwise(operation: Operation, operands: list[Array]) -> Array:
    command, mode = operation.command, ELEMENTWISE[operation.command.parameter]
    size, a = operation.inputs[0].dtype.itemsize, operands[0]
    if mode == "LRELU":
        return np.where(a < 0, _scale_output(command, a), a)
    if mode == "ABS":
        return _scale_output(command, np.abs(a))
    if mode == "CLZ":
        zeros: Array = 32 - np.frexp(a & 2**32 - 1)[1].astype(np.int64)
        return zeros
    b = operands[1] if len(operands) > 1 else _scalar(command)
    if command.bits("IFM2_BROADCAST", 6):
        a, b = b, a
    if mode in ("MIN", "MAX"):
        return np.where((a < b) == (mode == "MIN"), a, b)
    if mode == "SHL":
        return np.asarray(a << (b & 31))
    if mode == "SHR":
        return _scale(command, a, 1, b & 63)
    if mode == "MUL":
        return _scale_output(command, a * b, multiply=size < 4)
    if size < 4:
        a, b = _to_one_scale(command, a, b, headroom=20 if size == 1 else 15)
    return _scale_output(command, a + b if mode == "ADD" else a - b, multiply=size < 4)


def activate(operation: Operation, values: Array, shram: Array) -> Array:
    """Add the zero point, clamp, and look the result up if there is a table."""
    command, output = operation.command, operation.output
    function, forced = command.bits("ACTIVATION", 0, 5), command.bits("ACTIVATION", 12, 3)
    if 0 < function < _FIRST_TABLE or function >= _FIRST_TABLE + _TABLE_AREA // _TABLE_SLOT:
        name = {3: "built-in tanh", 4: "built-in sigmoid"}.get(function, f"activation {function}")
        raise command.error(f"uses the {name}, which the simulator does not model")
    if forced and forced not in _FORCED_TYPES:
        raise command.error(f"has the unknown clip range {forced}")
    dtype = _FORCED_TYPES.get(forced, output.dtype)
    limits = np.iinfo(dtype)
    if dtype.itemsize < 4:
        low, high = (stored_value(command, f"ACTIVATION_{end}", dtype) for end in ("MIN", "MAX"))
        values = np.clip(values + output.zero_point, low, high)
    values = np.clip(values, limits.min, limits.max)
    if not function:
        return values
    area = shram[-_TABLE_AREA:][(function - _FIRST_TABLE) * _TABLE_SLOT :]
    index = values - limits.min
    if dtype.itemsize == 1 and area.size >= 256 * output.dtype.itemsize:
        entries: Array = area.view(output.dtype)[index]
        return entries
    if dtype.itemsize == 2 and area.size == _TABLE_AREA:
        # Each of 512 entries is a value, and the rise from there to the next.
        start, rise = np.moveaxis(area.view("<i2").reshape(-1, 2)[index >> 7], -1, 0)
        interpolated: Array = np.clip(start + (rise * (index & 127) + 64 >> 7), -(2**15), 2**15 - 1)
        return interpolated
    raise command.error("uses a kind of table that the simulator does not model")


def _scalar(command: Command) -> Array:
    dtype = element_type(command, "IFM2")
    value, zero_point = (
        stored_value(command, f"IFM2_{r}", dtype) for r in ("SCALAR", "ZERO_POINT")
    )
    return np.array(value - zero_point, np.int64)


def _to_one_scale(command: Command, a: Array, b: Array, headroom: int) -> tuple[Array, Array]:
    """Either both addends have a 16-bit multiplier, or one has a 32-bit one and the other none."""
    mode = command.bits("IFM_PRECISION", 8, 2)
    if not mode:
        return a * command.bits("OPA_SCALE", 0, 16), b * command.bits("OPB_SCALE", 0, 16)
    multiplier, shift = command.bits("OPA_SCALE", 0, 32), command.bits("OPA_SCALE", 32, 6)
    scaled = _scale(
        command, (a if mode == 1 else b) << headroom, multiplier, shift + headroom, "IFM"
    )
    return (scaled, b << headroom - 1) if mode == 1 else (a << headroom - 1, scaled)


def _scale_output(command: Command, values: Array, multiply: bool = True) -> Array:
    multiplier = command.bits("OFM_SCALE", 0, 32) if multiply else 1
    return _scale(command, values, multiplier, command.bits("OFM_SCALE", 32, 6))


def _scale(
    command: Command, values: Array, multipliers: Array | int, shifts: Array | int, by: str = "OFM"
) -> Array:
    """Multiply and shift right, rounding as the precision register of `by` says."""
    rounding = command.bits(f"{by}_PRECISION", 14, 2)
    if rounding > _NATURAL:
        raise command.error("has an unknown rounding mode")
    wide = int(np.abs(values).max()) * int(np.max(multipliers)) >= 2**61 or np.max(shifts) > 61
    kind = object if wide else np.int64
    values, multipliers, shifts = (
        np.asarray(x).astype(kind) for x in (values, multipliers, shifts)
    )
    products = values * multipliers
    if rounding == _TRUNCATE:
        scaled = np.sign(products) * (abs(products) >> shifts)
    else:
        nudge = (1 << shifts) >> 1
        if rounding == _TWICE:
            nudge = nudge + np.where(products < 0, -(2**30), 2**30) * (shifts > 31)
        scaled = (products + nudge) >> shifts
    return np.asarray(np.clip(scaled, -(2**62), 2**62), np.int64)


def _taps(operation: Operation, image: Array, fill: int) -> Iterator[Array]:
    """For each tap in turn, the pixel under it for every output pixel."""
    command, window = operation.command, operation.window
    if command["IFM_UPSCALE"] > _INSERT_ZEROS:
        raise command.error("has an unknown way to upscale")
    if command["IFM_UPSCALE"]:
        image = image.repeat(2, 0).repeat(2, 1)
        if command["IFM_UPSCALE"] == _INSERT_ZEROS:
            image[1::2] = image[:, 1::2] = 0
    axes = list(zip(operation.output.shape, (window.rows, window.columns), strict=False))
    height, width = ((n - 1) * a.stride + a.span - a.before - a.after for n, a in axes)
    margins = [*((axis.before, axis.after) for _, axis in axes), (0, 0)]
    padded = np.pad(image[:height, :width], margins, constant_values=fill)
    rows, columns = (
        [
            slice(first, first + (n - 1) * a.stride + 1, a.stride)
            for first in range(0, a.span, a.dilation)
        ]
        for n, a in axes
    )
    return (padded[y, x] for y in rows for x in columns)
