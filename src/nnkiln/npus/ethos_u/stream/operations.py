"""What a command's registers say about its operation: its operands and its window."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from nnkiln.ir import Shape
from nnkiln.ir.ops import Axis, Window
from nnkiln.npus.ethos_u.stream.memory import (
    CONSTANTS,
    FeatureMap,
    Span,
    Transfer,
    feature_map,
    scalar,
    stream_span,
    transfer,
)
from nnkiln.npus.ethos_u.stream.payload import Command

_ELEMENTWISE = dict(
    enumerate(["MUL", "ADD", "SUB", "MIN", "MAX", "LRELU", "ABS", "CLZ", "SHR", "SHL"])
)
_POOL = dict(enumerate(["MAX", "AVERAGE", "REDUCE_SUM"]))
_U55_MODES = {"ELEMENTWISE": _ELEMENTWISE, "POOL": _POOL}
_U85_MODES = {
    "ELEMENTWISE": _ELEMENTWISE
    | {10: "LSR", 11: "DIV", 16: "EQ", 17: "NE", 18: "GE", 19: "GT"}
    | {33: "AND", 34: "OR", 35: "XOR", 36: "NOT", 42: "AND_NOT"},
    "POOL": _POOL | {3: "SUM", 4: "NONE", 5: "MIN", 6: "ARGMAX_X", 7: "ARGMAX_Y"},
    "RESIZE": {0: "BILINEAR", 1: "REPLICATE", 2: "NEAREST"},
    "CONV": {0: "CONV", 1: "MATMUL"},
}
_UNARY = ("LRELU", "ABS", "CLZ", "NOT")
_TRANSPOSES = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}
_KEPT, _FROM_IFM2 = 1, 2
_MOST_TAPS = 2**16


@dataclass(frozen=True)
class Operation:
    command: Command
    mode: str
    """Which kind of its command it is, or else the command's name."""
    shape: Shape
    """Of what it computes. `output` has that with its axes in the order of `axes`."""
    axes: tuple[int, ...]
    output: FeatureMap
    inputs: tuple[FeatureMap, ...] = ()
    window: Window = Window()  # noqa: RUF009
    """Over the input after it is upscaled."""
    weights: tuple[Span, ...] = ()
    scales: tuple[Span, ...] = ()
    """Each channel's bias and multiplier. There is a span for each core that has channels."""
    addend: FeatureMap | None = None
    """What the U85's sums start from, if not from zero."""
    resumes: bool = False
    """They start from where the operation before left them."""


def decode(command: Command) -> Operation | Transfer:
    if command.name == "DMA":
        return transfer(command)
    u85 = command.hardware.u85
    modes = (_U85_MODES if u85 else _U55_MODES).get(command.name)
    if modes and command.parameter not in modes:
        raise command.error(f"has the unknown mode {command.parameter}")
    mode = modes[command.parameter] if modes else command.name
    shape = tuple(command[f"OFM_{axis}"] + 1 for axis in ("HEIGHT", "WIDTH", "DEPTH"))
    axes = _TRANSPOSES.get(command.bits("OFM_PRECISION", 11, 3) if u85 else 0)
    if axes is None:
        raise command.error("transposes its output in an unknown way")
    output = feature_map(command, "OFM", tuple(shape[axis] for axis in axes))
    operation = Operation(command, mode, shape, axes, output)
    if command.name == "ELEMENTWISE":
        return replace(operation, inputs=_operands(command, mode, shape))
    if command.name == "RESIZE":
        size = (command["KERNEL_HEIGHT"] + 1, command["KERNEL_WIDTH"] + 1, shape[2])
        return replace(operation, inputs=(feature_map(command, "IFM", size),))
    return _windowed(operation)


def _windowed(operation: Operation) -> Operation:
    command, mode, shape = operation.command, operation.mode, operation.shape
    hardware = command.hardware
    window = Window(_axis(command, vertical=True), _axis(command, vertical=False))
    if window.rows.taps * window.columns.taps > _MOST_TAPS:
        raise command.error("has a kernel too large for the NPU")
    upscale = 2 if command["IFM_UPSCALE"] else 1
    rows, columns = (
        -(-((length - 1) * axis.stride + axis.span - axis.before - axis.after) // upscale)
        for length, axis in zip(shape, (window.rows, window.columns), strict=False)
    )
    depth = command["IFM_DEPTH"] + 1 if mode in ("CONV", "MATMUL", "REDUCE_SUM") else shape[2]
    inputs = [] if mode == "NONE" else [feature_map(command, "IFM", (rows, columns, depth))]
    if mode == "MATMUL":
        inputs.append(feature_map(command, "IFM2", (1, shape[2], depth)))
    weighted, cores = mode in ("CONV", "DEPTHWISE"), min(hardware.cores, shape[2])
    streams = cores
    if hardware.u85 and weighted:
        streams = 1 if command.bits("WEIGHT_FORMAT", 0) else hardware.decoders
    scaled = weighted or (hardware.u85 and not command.bits("OFM_PRECISION", 8))
    start = command.bits("ACC_FORMAT", 4, 2) if hardware.u85 else 0
    return replace(
        operation,
        inputs=tuple(inputs),
        window=window,
        weights=tuple(stream_span(command, "WEIGHT", n) for n in range(streams) if weighted),
        scales=tuple(stream_span(command, "SCALE", n) for n in range(cores) if scaled),
        addend=feature_map(command, "IFM2", shape) if start == _FROM_IFM2 else None,
        resumes=start == _KEPT,
    )


def accesses(operation: Operation | Transfer) -> Iterator[tuple[Span, bool]]:
    """Everything that it touches, and whether it writes that."""
    if isinstance(operation, Transfer):
        yield from ((span, False) for span in (operation.source, operation.indices) if span)
        yield operation.destination, True
        return
    for operand in filter(None, (*operation.inputs, operation.addend)):
        yield from ((span, False) for _, span in operand.pieces)
    yield from ((span, False) for span in (*operation.weights, *operation.scales))
    yield from ((span, True) for _, span in operation.output.pieces)


@dataclass(frozen=True)
class Needs:
    extents: dict[int, int]
    """How many bytes the commands reach in each region that they use."""
    macs: int
    """Of its convolutions, among them those by which Vela computes other operators."""


def survey(commands: Iterable[Command]) -> Needs:
    extents: dict[int, int] = {}
    macs = 0
    for command in commands:
        operation = decode(command)
        if isinstance(operation, Operation) and command.name in ("CONV", "DEPTHWISE"):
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


def _axis(command: Command, vertical: bool) -> Axis:
    low, high, dilated = (1, 9, 4) if vertical else (0, 6, 3)
    stride = 1 + command.bits("KERNEL_STRIDE", low) + 2 * command.bits("KERNEL_STRIDE", high, 3)
    dilation = 1 + command.bits("KERNEL_STRIDE", dilated)
    taps = command["KERNEL_HEIGHT" if vertical else "KERNEL_WIDTH"] // dilation + 1
    sides = ("TOP", "BOTTOM") if vertical else ("LEFT", "RIGHT")
    return Axis(taps, stride, dilation, *(command.bits(f"IFM_PAD_{s}", 0, 8) for s in sides))


def _operands(command: Command, mode: str, shape: Shape) -> tuple[FeatureMap, ...]:
    """On the U55 only the second may be broadcast or a scalar, so a flag exchanges the two."""
    u85 = command.hardware.u85

    def operand(name: str) -> FeatureMap:
        flags = command[f"{name}_BROADCAST"] if u85 or name == "IFM2" else 0
        if flags >> (3 if u85 else 7) & 1:
            return scalar(command, name)
        own = tuple(1 if flags >> axis & 1 else shape[axis] for axis in range(3))
        return feature_map(command, name, own)

    if mode in _UNARY:
        return (operand("IFM"),)
    pair = (operand("IFM"), operand("IFM2"))
    return pair[::-1] if not u85 and command.bits("IFM2_BROADCAST", 6) else pair
