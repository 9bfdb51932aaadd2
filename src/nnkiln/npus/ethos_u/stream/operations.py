"""What a command's registers say about its operands: their shapes, and where they lie."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.ir import Shape
from nnkiln.ir.ops import Axis, Window
from nnkiln.npus.ethos_u.stream.payload import Command, Hardware

CONSTANTS, SCRATCH, FAST_SCRATCH = range(3)
SHRAM = 8
"""The regions. The last is the NPU's own memory, which the driver's eight cannot name."""

ELEMENTWISE = ("MUL", "ADD", "SUB", "MIN", "MAX", "LRELU", "ABS", "CLZ", "SHR", "SHL")
_UNARY = ("LRELU", "ABS", "CLZ")
_BRICK = 16
_MOST_ELEMENTS = 2**26
_MOST_TAPS = 2**16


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
    pieces: tuple[tuple[tuple[slice, ...], Span], ...]
    """Each part's rows, columns and channels, and where it lies."""


@dataclass(frozen=True)
class Operation:
    command: Command
    output: FeatureMap
    inputs: tuple[FeatureMap, ...]
    """A second operand that is a scalar is in a register, and not here."""
    window: Window
    """Over the input after it is upscaled."""
    weights: tuple[Span, ...]
    scales: tuple[Span, ...]
    """One of each for each core that has channels to compute."""


@dataclass(frozen=True)
class Transfer:
    command: Command
    source: Span
    destination: Span


def decode(command: Command, hardware: Hardware) -> Operation | Transfer:
    if command.name == "DMA":
        return _transfer(command)
    shape = tuple(command[f"OFM_{axis}"] + 1 for axis in ("HEIGHT", "WIDTH", "DEPTH"))
    output = _feature_map(command, "OFM", shape)
    if command.name == "ELEMENTWISE":
        return Operation(command, output, _operands(command, shape), Window(), (), ())
    window = Window(_axis(command, vertical=True), _axis(command, vertical=False))
    if window.rows.taps * window.columns.taps > _MOST_TAPS:
        raise command.error("has a kernel too large for the NPU")
    upscale = 2 if command["IFM_UPSCALE"] else 1
    rows, columns = (
        -(-((length - 1) * axis.stride + axis.span - axis.before - axis.after) // upscale)
        for length, axis in zip(shape, (window.rows, window.columns), strict=False)
    )
    mixes = command.name == "CONV" or (command.name, command.parameter) == ("POOL", 2)
    depth = command["IFM_DEPTH"] + 1 if mixes else shape[2]
    image = _feature_map(command, "IFM", (rows, columns, depth))
    cores = range(0 if command.name == "POOL" else min(hardware.cores, shape[2]))
    weights, scales = (
        tuple(_stream(command, kind, core) for core in cores) for kind in ("WEIGHT", "SCALE")
    )
    return Operation(command, output, (image,), window, weights, scales)


def accesses(operation: Operation | Transfer) -> Iterator[tuple[Span, bool]]:
    """Everything that it touches, and whether it writes that."""
    if isinstance(operation, Transfer):
        yield from ((operation.source, False), (operation.destination, True))
        return
    yield from ((span, False) for operand in operation.inputs for _, span in operand.pieces)
    yield from ((span, False) for span in (*operation.weights, *operation.scales))
    yield from ((span, True) for _, span in operation.output.pieces)


@dataclass(frozen=True)
class Needs:
    extents: dict[int, int]
    """How many bytes the commands reach in each region that they use."""
    macs: int
    """Of its convolutions, among them those by which Vela computes other operators."""


def survey(commands: Iterable[Command], hardware: Hardware) -> Needs:
    extents: dict[int, int] = {}
    macs = 0
    for command in commands:
        operation = decode(command, hardware)
        if isinstance(operation, Operation) and operation.weights:
            taps = operation.window.rows.taps * operation.window.columns.taps
            depth = operation.inputs[0].shape[2] if command.name == "CONV" else 1
            macs += math.prod(operation.output.shape) * taps * depth
        for span, written in accesses(operation):
            low, high = span.reach
            if low < 0:
                raise command.error(f"reaches {-low:,} bytes before region {span.region}")
            if written and span.region == CONSTANTS:
                raise command.error("writes to the constants")
            extents[span.region] = max(high, extents.get(span.region, 0))
    return Needs(extents, macs)


def signed(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def element_type(command: Command, operand: str) -> np.dtype[Any]:
    precision = f"{operand}_PRECISION"
    width = command.bits(precision, 1 if operand == "OFM" else 2, 2)
    if width > 2:
        raise command.error(f"gives its {operand} 64 bits")
    return np.dtype(f"<{'i' if command.bits(precision, 0) else 'u'}{1 << width}")


def stored_value(command: Command, register: str, dtype: np.dtype[Any]) -> int:
    """A register that holds a value of a tensor, such as its zero point."""
    return signed(command[register], 16) if dtype.kind == "i" else command[register]


def _axis(command: Command, vertical: bool) -> Axis:
    low, high, dilated = (1, 9, 4) if vertical else (0, 6, 3)
    stride = 1 + command.bits("KERNEL_STRIDE", low) + 2 * command.bits("KERNEL_STRIDE", high, 3)
    dilation = 1 + command.bits("KERNEL_STRIDE", dilated)
    taps = command["KERNEL_HEIGHT" if vertical else "KERNEL_WIDTH"] // dilation + 1
    sides = ("TOP", "BOTTOM") if vertical else ("LEFT", "RIGHT")
    return Axis(taps, stride, dilation, *(command.bits(f"IFM_PAD_{s}", 0, 8) for s in sides))


def _operands(command: Command, shape: Shape) -> tuple[FeatureMap, ...]:
    if command.parameter >= len(ELEMENTWISE):
        raise command.error(f"has the unknown mode {command.parameter}")
    first = _feature_map(command, "IFM", shape)
    if ELEMENTWISE[command.parameter] in _UNARY or command.bits("IFM2_BROADCAST", 7):
        return (first,)
    own = tuple(1 if command.bits("IFM2_BROADCAST", axis) else shape[axis] for axis in range(3))
    return first, _feature_map(command, "IFM2", own)


def _feature_map(command: Command, name: str, shape: Shape) -> FeatureMap:
    if min(shape) < 1 or math.prod(shape) > _MOST_ELEMENTS:
        raise command.error(f"has an {name} of the impossible shape {shape}")
    dtype, region = element_type(command, name), command.bits(f"{name}_REGION", 0, 3)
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
    zero_point = stored_value(command, f"{name}_ZERO_POINT", dtype)
    return FeatureMap(shape, dtype, zero_point, tuple(pieces))


def _stream(command: Command, kind: str, core: int) -> Span:
    length = command.bits(f"{kind}{core}_LENGTH", 0, 32)
    return Span(command.bits(f"{kind}_REGION", 0, 3), command[f"{kind}{core}_BASE"], (length,))


def _transfer(command: Command) -> Transfer:
    """One side may skip between rows, and between planes of rows."""
    axes = {side: command.bits(f"DMA_{side}_REGION", 9, 2) for side in ("SRC", "DST")}
    if max(axes.values()) > 2:
        raise command.error("has an unknown stride mode")
    shape = [command["DMA_LEN"]]
    dense, skipping = [1], [1]
    for axis in range(max(axes.values())):
        dense.insert(0, dense[0] * shape[0])
        skipping.insert(0, dense[0] + signed(command[f"DMA_SKIP{axis}"], 32))
        shape.insert(0, command[f"DMA_SIZE{axis}"])
    if not 0 < math.prod(shape) <= 4 * _MOST_ELEMENTS:
        raise command.error(f"moves {math.prod(shape):,} bytes")

    def span(side: str) -> Span:
        register = f"DMA_{side}_REGION"
        region = SHRAM if command.bits(register, 8) else command.bits(register, 0, 3)
        strides = skipping if axes[side] else dense
        return Span(region, command[f"DMA_{side}"], tuple(shape), tuple(strides))

    return Transfer(command, span("SRC"), span("DST"))
