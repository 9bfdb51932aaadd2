"""Where a command's registers say that its operands lie."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.ir import Shape
from nnkiln.npus.ethos_u.stream.payload import Command

CONSTANTS, SCRATCH, FAST_SCRATCH = range(3)
SHRAM = 8
"""The regions. The last is the NPU's own memory, which the driver's eight cannot name."""

_BRICK = 16
_MOST_ELEMENTS = 2**26
_TILES, _CHAINED, _NOWHERE = 0, 2, 3


@dataclass(frozen=True)
class Span:
    """Elements of one region. Strides count bytes, and may be negative or 0."""

    region: int
    offset: int
    shape: Shape
    strides: Shape = (1,)
    dtype: np.dtype[Any] = np.dtype(np.uint8)  # noqa: RUF009

    @property
    def reach(self) -> tuple[int, int]:
        ends = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = (sum(pick(end, 0) for end in ends) for pick in (min, max))
        return self.offset + low, self.offset + high + self.dtype.itemsize


@dataclass(frozen=True)
class FeatureMap:
    """Up to four tiles, which is how a rolling buffer wraps round."""

    shape: Shape
    dtype: np.dtype[Any]
    zero_point: int
    pieces: tuple[tuple[tuple[slice, ...], Span], ...] = ()
    """Each part's rows, columns and channels, and where it lies."""
    chain: int | None = None
    """Or else the U85's own buffer, in which one operation passes it to the next."""
    scalar: int | None = None
    """Or else its one value, from a register."""


@dataclass(frozen=True)
class Transfer:
    command: Command
    source: Span
    destination: Span
    indices: Span | None = None
    """For each row that moves, which row it is of the source, or of the destination if it
    `scatters`. Both are then (planes, rows, bytes)."""
    scatters: bool = False


def signed(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def element_type(command: Command, operand: str) -> np.dtype[Any]:
    precision = f"{operand}_PRECISION"
    width = command.bits(precision, 1 if operand == "OFM" else 2, 2)
    if width > 2 and not command.hardware.u85:
        raise command.error(f"gives its {operand} 64 bits")
    return np.dtype(f"<{'i' if command.bits(precision, 0) else 'u'}{1 << width}")


def stored_value(command: Command, register: str, dtype: np.dtype[Any]) -> int:
    """A register that holds a value of a tensor, such as its zero point."""
    return signed(command[register], 16) if dtype.kind == "i" else command[register]


def feature_map(command: Command, name: str, shape: Shape) -> FeatureMap:
    if min(shape) < 1 or math.prod(shape) > _MOST_ELEMENTS:
        raise command.error(f"has an {name} of the impossible shape {shape}")
    dtype = element_type(command, name)
    zero_point = stored_value(command, f"{name}_ZERO_POINT", dtype)
    storage = command.bits(f"{name}_PRECISION", 14, 2) if command.hardware.u85 else _TILES
    if storage == _NOWHERE and name == "OFM":
        return FeatureMap(shape, dtype, zero_point)
    region = command.bits(f"{name}_REGION", 0, 3)
    if storage == _CHAINED:
        return FeatureMap(shape, dtype, zero_point, chain=region)
    if storage != _TILES:
        raise command.error(f"stores its {name} in an unknown way")
    size, (height, width, depth) = dtype.itemsize, shape
    y, x, c = (signed(command[f"{name}_STRIDE_{axis}"], 32) for axis in "YXC")
    # Each run of channels is (first, how many bricks, channels in each).
    runs = [(0, 1, depth)]
    if command.bits(f"{name}_PRECISION", 6, 2):
        x, (whole, rest) = _BRICK * size, divmod(depth, _BRICK)
        runs = [(0, whole, _BRICK), (depth - rest, 1, rest)]
    split = min(command[f"{name}_WIDTH0"] + 1, width)
    pieces = []
    for side, (left, right) in enumerate(((0, split), (split, width))):
        fold = min(command[f"{name}_HEIGHT{side}"] + 1, height) if left < right else 0
        for tile, (top, bottom) in ((side, (0, fold)), (side + 2, (fold, height))):
            for first, bricks, channels in runs:
                lengths = (bottom - top, right - left, bricks, channels)
                if all(lengths):
                    offset = command[f"{name}_BASE{tile}"] + first // _BRICK * c
                    last = first + bricks * channels
                    index = (slice(top, bottom), slice(left, right), slice(first, last))
                    pieces.append((index, Span(region, offset, lengths, (y, x, c, size), dtype)))
    return FeatureMap(shape, dtype, zero_point, tuple(pieces))


def scalar(command: Command, name: str) -> FeatureMap:
    dtype = element_type(command, name)
    if command.hardware.u85:
        value = signed(command.bits("SCALAR", 0, 32), 32)
    else:
        value = stored_value(command, "IFM2_SCALAR", dtype)
    zero_point = stored_value(command, f"{name}_ZERO_POINT", dtype)
    return FeatureMap((1, 1, 1), dtype, zero_point, scalar=value)


def stream_span(command: Command, kind: str, number: int) -> Span:
    length = command.bits(f"{kind}{number}_LENGTH", 0, 32)
    return Span(command.bits(f"{kind}_REGION", 0, 3), command[f"{kind}{number}_BASE"], (length,))


def transfer(command: Command) -> Transfer:
    """Either side may skip between rows, and between planes of rows."""
    u85 = command.hardware.u85
    axes = {side: command.bits(f"DMA_{side}_REGION", 9, 2) for side in ("SRC", "DST")}
    if max(axes.values()) > 2:
        raise command.error("has an unknown stride mode")
    indexed = next((s for s in axes if u85 and command.bits(f"DMA_{s}_REGION", 11)), None)
    count = max(*axes.values(), indexed is not None)
    lengths = [command["DMA_LEN"], *(command[f"DMA_SIZE{axis}"] for axis in range(count))]
    if not 0 < math.prod(lengths) <= 4 * _MOST_ELEMENTS:
        raise command.error(f"moves {math.prod(lengths):,} bytes")

    def span(side: str) -> Span:
        register, strides = f"DMA_{side}_REGION", [1]
        for axis in range(count):
            dense = math.prod(lengths[: axis + 1])
            if u85 and (axes["SRC"] or side == indexed):
                strides.append(signed(command[f"DMA_{side}_STRIDE{axis}"], 40))
            else:
                strides.append(
                    dense + (signed(command[f"DMA_SKIP{axis}"], 32) if axes[side] else 0)
                )
        shape = list(lengths)
        if side == indexed:
            shape[1] = command["DMA_IDX_MAX"] + 1
        if indexed and count < 2:
            shape, strides = [*shape, 1], [*strides, 0]
        region = SHRAM if command.bits(register, 8) else command.bits(register, 0, 3)
        return Span(region, command[f"DMA_{side}"], tuple(shape[::-1]), tuple(strides[::-1]))

    if indexed is None:
        return Transfer(command, span("SRC"), span("DST"))
    rows, planes, *_ = *lengths[1:], 1
    pitch = 4 * rows + (signed(command["DMA_IDX_SKIP1"], 40) if count > 1 else 0)
    region = command.bits("DMA_IDX_REGION", 0, 3)
    indices = Span(region, command["DMA_IDX"], (planes, rows), (pitch, 4), np.dtype("<i4"))
    return Transfer(command, span("SRC"), span("DST"), indices, scatters=indexed == "DST")
