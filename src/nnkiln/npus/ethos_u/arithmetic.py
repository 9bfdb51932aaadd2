"""What the Ethos-U computes from its operands, which come centred and as 64-bit integers.

This is inferred from what Vela emits, and held against TFLite Micro. It has not met silicon.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from nnkiln.ir import Array
from nnkiln.npus.ethos_u.scaling import Scale, rounding_of, scale_of
from nnkiln.npus.ethos_u.stream.memory import signed
from nnkiln.npus.ethos_u.stream.operations import Operation
from nnkiln.npus.ethos_u.stream.payload import Command

_INSERT_ZEROS = 2
_LOWEST = -(2**40)
_FRACTION_BITS = 16
"""A resize and an arg-max leave their result this far up, for the output's scale to bring down."""

_PLAIN: dict[str, Callable[..., Array]] = {
    "MIN": np.minimum,
    "MAX": np.maximum,
    "CLZ": lambda a: 32 - np.frexp(a & 2**32 - 1)[1].astype(np.int64),
    "SHL": lambda a, b: a << (b & 31),
    "LSR": lambda a, b: (a & 2**32 - 1) >> (b & 31),
    "DIV": lambda a, b: np.sign(a) * np.sign(b) * (abs(a) // np.maximum(abs(b), 1)),
    "EQ": lambda a, b: np.where(a == b, -1, 0),
    "NE": lambda a, b: np.where(a != b, -1, 0),
    "GE": lambda a, b: np.where(a >= b, -1, 0),
    "GT": lambda a, b: np.where(a > b, -1, 0),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "NOT": np.invert,
    "AND_NOT": lambda a, b: a & ~b,
}
"""The elementwise modes that scale nothing."""


def convolve(operation: Operation, image: Array, weights: Array) -> Array:
    """Sums stay below 2**53, so doubles hold them exactly, and are faster."""
    combine = np.multiply if operation.mode == "DEPTHWISE" else np.matmul
    taps = _taps(operation, image.astype(np.float64), 0)
    products = map(combine, taps, weights.reshape(-1, *weights.shape[2:]))
    return np.asarray(reduce(np.add, products), np.int64)


def pool(operation: Operation, image: Array) -> tuple[Array, bool]:
    """Give its results, and whether they are still to be scaled."""
    command, mode, window = operation.command, operation.mode, operation.window
    u85 = command.hardware.u85
    if mode in ("MAX", "MIN"):
        fill = _LOWEST if mode == "MAX" else -_LOWEST
        return reduce(_PLAIN[mode], _taps(operation, image, fill)), u85
    if mode.startswith("ARGMAX"):
        return np.argmax([*_taps(operation, image, _LOWEST)], 0) << _FRACTION_BITS, True
    sums = reduce(np.add, _taps(operation, image, 0))
    if mode == "REDUCE_SUM":
        return sums.sum(2, keepdims=True), True
    if mode == "SUM" or (u85 and window.rows.taps == window.columns.taps == 1):
        return sums, True
    if not u85 and command.bits("OFM_PRECISION", 8) and not window.padded:
        return sums, True
    if u85 and (operation.scales or (scale := scale_of(command)).multiplier != 1 << scale.shift):
        raise command.error("scales an average, which the simulator does not model")
    counts = np.maximum(reduce(np.add, _taps(operation, np.ones_like(image[..., :1]), 0)), 1)
    return np.sign(sums) * ((np.abs(sums) + counts // 2) // counts), False


def resize(operation: Operation, image: Array) -> Array:
    """As TOSA's RESIZE, one axis after the other. Positions are in steps of a pixel."""
    command = operation.command
    if operation.mode == "REPLICATE":
        raise command.error("replicates, which the simulator does not model")
    for axis, name in enumerate("YX"):
        steps, offset = command[f"{name}_STEPS"] + 1, signed(command[f"{name}_OFFSET"], 12)
        stride = steps * command.bits(f"{name}_STRIDE", 32, 4) + command.bits(
            f"{name}_STRIDE", 0, 11
        )
        first, part = np.divmod(offset + stride * np.arange(operation.shape[axis]), steps)
        before, after = (image.take(first + n, axis, mode="clip") for n in range(2))
        part = part.reshape(-1, *[1] * (2 - axis))
        if operation.mode == "NEAREST":
            image = np.where(2 * part < steps, before, after)
        else:
            image = before * (steps - part) + after * part
    return scale_of(command)(image << _FRACTION_BITS)


def elementwise(operation: Operation, operands: list[Array]) -> Array:
    command, mode = operation.command, operation.mode
    if mode in _PLAIN:
        return _PLAIN[mode](*operands)
    a, b = operands[0], operands[-1]
    if mode == "SHR":
        return Scale(1, b & 63, rounding_of(command))(a)
    u85, size, output = command.hardware.u85, operation.inputs[0].dtype.itemsize, scale_of(command)
    if mode == "LRELU" and u85:
        return np.where(a < 0, scale_of(command, "IFM2")(a), scale_of(command, "IFM")(a))
    if mode == "LRELU":
        return np.where(a < 0, output(a), a)
    if mode == "ABS":
        return output(np.abs(a))
    if size >= 4 and (mode == "MUL" or not u85):
        output = replace(output, multiplier=1)
    if mode == "MUL":
        return output(a * b)
    if u85:
        a, b = scale_of(command, "IFM")(a), scale_of(command, "IFM2")(b)
    elif size < 4:
        a, b = _to_one_scale(command, a, b, headroom=20 if size == 1 else 15)
    return output(a + b if mode == "ADD" else a - b)


def _to_one_scale(command: Command, a: Array, b: Array, headroom: int) -> tuple[Array, Array]:
    """Either both addends have a 16-bit multiplier, or one has a 32-bit one and the other none."""
    mode = command.bits("IFM_PRECISION", 8, 2)
    if not mode:
        return a * command.bits("OPA_SCALE", 0, 16), b * command.bits("OPB_SCALE", 0, 16)
    multiplier, shift = command.bits("OPA_SCALE", 0, 32), command.bits("OPA_SCALE", 32, 6)
    scale = Scale(multiplier, shift, rounding_of(command, "IFM"), headroom)
    return (scale(a), b << headroom - 1) if mode == 1 else (a << headroom - 1, scale(b))


def _taps(operation: Operation, image: Array, fill: int) -> Iterator[Array]:
    """For each tap in turn, the pixel under it for every output pixel."""
    command, window = operation.command, operation.window
    if command["IFM_UPSCALE"] > _INSERT_ZEROS:
        raise command.error("has an unknown way to upscale")
    if command["IFM_UPSCALE"]:
        image = image.repeat(2, 0).repeat(2, 1)
        if command["IFM_UPSCALE"] == _INSERT_ZEROS:
            image[1::2] = image[:, 1::2] = 0
    axes = list(zip(operation.shape, (window.rows, window.columns), strict=False))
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
