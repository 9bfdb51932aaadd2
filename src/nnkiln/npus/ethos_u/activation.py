"""The end of every operation: add the zero point, clamp, and look the result up in a table."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.ir import Array
from nnkiln.npus.ethos_u.stream.memory import signed, stored_value
from nnkiln.npus.ethos_u.stream.operations import Operation

_INT8, _UINT8, _INT16 = np.dtype("i1"), np.dtype("u1"), np.dtype("<i2")
_TABLE_AREA, _TABLE_SLOT = 2048, 256

_U55_FIRST_TABLE = 16
_U55_BUILT_IN = {3: "built-in tanh", 4: "built-in sigmoid"}
_U55_FORCED_TYPES: dict[int, np.dtype[Any]] = {2: _UINT8, 3: _INT8, 5: _INT16}

_U85_BUILT_IN = {10: "built-in tanh", 11: "built-in sigmoid"}
_U85_INDEX_TYPES: dict[int, np.dtype[Any]] = {1: _UINT8, 4: _INT8, 5: _INT8, 7: _INT8, 8: _INT16}


def activate(operation: Operation, values: Array, shram: Array) -> Array:
    command = operation.command
    function = command.bits("ACTIVATION", 0, 5)
    if command.hardware.u85:
        built_in, known = _U85_BUILT_IN, function in _U85_INDEX_TYPES
    else:
        built_in, known = _U55_BUILT_IN, 0 <= function - _U55_FIRST_TABLE < 8
    if function and not known:
        name = built_in.get(function, f"activation {function}")
        raise command.error(f"uses the {name}, which the simulator does not model")
    clamp = _clamp_u85 if command.hardware.u85 else _clamp_u55
    values, dtype, start = clamp(operation, values, function)
    limits = np.iinfo(dtype)
    values = np.clip(values, limits.min, limits.max)
    if not function:
        return values
    area, index, result = shram[-_TABLE_AREA:][start:], values - limits.min, operation.output.dtype
    if dtype.itemsize == 1 and area.size >= 256 * result.itemsize:
        entries: Array = area.view(result)[index]
        return entries
    if dtype.itemsize == 2 and area.size == _TABLE_AREA:
        # Each of 512 entries is a value, and the rise from there to the next.
        base, rise = np.moveaxis(area.view("<i2").reshape(-1, 2)[index >> 7], -1, 0)
        interpolated: Array = np.clip(base + (rise * (index & 127) + 64 >> 7), -(2**15), 2**15 - 1)
        return interpolated
    raise command.error("uses a kind of table that the simulator does not model")


def _clamp_u55(
    operation: Operation, values: Array, function: int
) -> tuple[Array, np.dtype[Any], int]:
    """Give the values, the type that they must fit, and where any table starts."""
    command, forced = operation.command, operation.command.bits("ACTIVATION", 12, 3)
    if forced and forced not in _U55_FORCED_TYPES:
        raise command.error(f"has the unknown clip range {forced}")
    dtype = _U55_FORCED_TYPES.get(forced, operation.output.dtype)
    if dtype.itemsize < 4:
        low, high = (stored_value(command, f"ACTIVATION_{end}", dtype) for end in ("MIN", "MAX"))
        values = np.clip(values + operation.output.zero_point, low, high)
    return values, dtype, (function - _U55_FIRST_TABLE) * _TABLE_SLOT


def _clamp_u85(
    operation: Operation, values: Array, function: int
) -> tuple[Array, np.dtype[Any], int]:
    command, output = operation.command, operation.output
    dtype, values = _U85_INDEX_TYPES.get(function, output.dtype), values + output.zero_point
    if not command.bits("ACTIVATION", 12):
        low, high = stored_value(command, "ACTIVATION_MIN", dtype), command["ACTIVATION_MAX"]
        # A 32-bit result may be held to either kind of 16 bits.
        values = np.clip(values, low, signed(high, 16) if signed(high, 16) >= low else high)
    return values, dtype, command.bits("ACTIVATION", 5, 3) * _TABLE_SLOT * output.dtype.itemsize
