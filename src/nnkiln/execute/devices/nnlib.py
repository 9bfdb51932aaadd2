"""A stand-in for Cadence's xa_nnlib 4.1, written from its interface.

It holds each call to the library's rules for arguments, alignment and scratch, and computes what
the library is meant to: TFLite's arithmetic, rounded twice. It says nothing about speed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from nnkiln.execute.devices.core import StopError
from nnkiln.execute.devices.device import round_up
from nnkiln.execute.devices.stand_in import Memory, StandIn
from nnkiln.ir import Array, Node, Tensor
from nnkiln.ir.ops import Softmax
from nnkiln.ir.ops.requantization import rescale, rounding_shift, wrap32
from nnkiln.targets import Target

_SCRATCH_ALIGNMENT = 8
_SCRIBBLE = b"\xa5"
_VERSION = 'const char *xa_nnlib_get_lib_version_string(void) { return "4.1.0"; }'


def _require(holds: object, what: str) -> None:
    if not holds:
        raise StopError("misused xa_nnlib", [f"It passed {what}."])


def _within(values: Array | int, low: int, high: int, what: str) -> None:
    _require(np.all((low <= values) & (values <= high)), f"{what} outside [{low}, {high}]")


def _channels_last(*layouts: int) -> None:
    _require(not any(layouts), "a layout that the stand-in does not model")


class _Window(NamedTuple):
    height: int
    width: int
    depth: int
    rows: int
    columns: int
    x_stride: int
    y_stride: int
    left: int
    top: int
    output_height: int
    output_width: int

    def checked(self) -> _Window:
        _require(min(self._replace(left=1, top=1)) > 0, "a size or stride below 1")
        _require(min(self.left, self.top) >= 0, "negative padding")
        return self

    @property
    def padded_height(self) -> int:
        return max(self.top + self.height, (self.output_height - 1) * self.y_stride + self.rows)

    @property
    def padded_width(self) -> int:
        return max(self.left + self.width, (self.output_width - 1) * self.x_stride + self.columns)

    def patches(self, image: Array, outside: int) -> Array:
        """As (output row, output column, channel, row, column)."""
        padded = np.full((self.padded_height, self.padded_width, self.depth), outside, np.int64)
        padded[self.top :, self.left :][: self.height, : self.width] = image
        every = np.lib.stride_tricks.sliding_window_view(padded, (self.rows, self.columns), (0, 1))
        chosen: Array = every[:: self.y_stride, :: self.x_stride]
        return chosen[: self.output_height, : self.output_width]

    def standard_scratch(self, channels: int) -> int:
        depth = round_up(self.depth, 4)
        turned = self.height == self.rows == self.output_height == 1
        line = depth * (1 if turned else self.columns)
        ring = line * (self.padded_width if turned else self.padded_height)
        while ring % 16:
            ring += line
        state, slack = 24, _SCRATCH_ALIGNMENT - 1
        weights = channels * self.rows * self.columns * depth + slack
        return 16 + state + slack + ring + slack + (weights if depth != self.depth else 0)

    def depthwise_scratch(self, copies: int) -> int:
        ring = self.padded_height * self.columns * round_up(self.depth * copies, 4)
        return sum(round_up(part, 8) for part in (28, ring, 4 * self.rows * self.columns))

    def pool_scratch(self, averages: bool) -> int:
        _require(self.depth > 1, "a pool of one channel, which the stand-in does not model")
        row = self.depth * self.width
        if not averages:
            return round_up(2 * row, 8) + round_up(2 * self.depth, 8)
        _require(self.rows <= 127, "a taller pool than the stand-in models")
        parts = (4 * self.output_height, 4 * self.output_width, 2 * row, 4 * self.depth)
        return round_up(sum(round_up(part, 8) for part in parts) + max(row, 2 * self.depth), 8)


class _Call:
    """The memory of one call. What it writes may overlap nothing else."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.inputs: list[range] = []

    def read(self, address: int, shape: Sequence[int], kind: str = "i1") -> Array:
        size = np.dtype(kind).itemsize
        _require(min(shape) > 0, "a size below 1")
        self.inputs.append(span := _span(address, size * math.prod(shape), size))
        return (
            np.frombuffer(self.memory.read(span.start, len(span)), kind).reshape(shape).astype(int)
        )

    def centred(self, address: int, shape: Sequence[int], offset: int) -> Array:
        _within(offset, -127, 128, "an input's offset")
        return self.read(address, shape) + offset

    def finish(self, output: int, values: Array, scratch: tuple[int, int] | None = None) -> int:
        written = [_span(output, values.size, 1)]
        written += [_span(*scratch, _SCRATCH_ALIGNMENT)] if scratch else []
        pairs = [*combinations(written, 2), *((a, b) for a in written for b in self.inputs)]
        apart = all(a.stop <= b.start or b.stop <= a.start for a, b in pairs)
        _require(apart, "buffers that overlap")
        for span in written[1:]:
            self.memory.write(span.start, _SCRIBBLE * len(span))
        self.memory.write(output, np.clip(values, -128, 127).astype(np.int8).tobytes())
        return 0

    def per_channel(
        self, sums: Array, bias: int, multipliers: int, shifts: int, zero: int
    ) -> Array:
        added, *scale = (
            self.read(at, sums.shape[-1:], "<i4") for at in (bias, multipliers, shifts)
        )
        return _requantized(sums + added, scale[0], scale[1], zero)


def _span(address: int, size: int, alignment: int) -> range:
    _require(address, "a null pointer")
    _require(address % alignment == 0, f"the address {address:#x}, not a multiple of {alignment}")
    return range(address, address + size)


def _requantized(sums: Array, multipliers: Array | int, shifts: Array | int, zero: int) -> Array:
    _within(shifts, -31, 31, "a shift")
    _within(zero, -128, 127, "an output's zero point")
    return rescale(wrap32(sums), multipliers, shifts) + zero


def _clamped(values: Array, low: int, high: int) -> Array:
    _require(-128 <= low <= high <= 127, "limits that are not those of an int8 range")
    clamped: Array = np.clip(values, low, high)
    return clamped


# Each function below takes a call's arguments in the library's order.


def _standard(call: _Call, *words: int) -> int:
    output, image, weights, bias, *shapes, channels = words[:10]
    window = _Window(*shapes, *words[10:16]).checked()
    offset, multipliers, shifts, zero, layout, scratch = words[16:]
    _channels_last(layout)
    patches = window.patches(call.centred(image, window[:3], offset), 0)
    taps = call.read(weights, (channels, window.rows, window.columns, window.depth))
    sums = np.tensordot(patches.astype(float), taps.astype(float), ((3, 4, 2), (1, 2, 3)))
    values = call.per_channel(sums.astype(int), bias, multipliers, shifts, zero)
    return call.finish(output, values, (scratch, window.standard_scratch(channels)))


def _standard_size(_: _Call, *words: int) -> int:
    *shapes, kernel_depth, y_stride, top, x_stride, left = words[:10]
    *size, channels = words[10:13]
    _require(kernel_depth == shapes[2], "groups, which the stand-in does not model")
    _require(words[13:] == (-4, -5, 1, 1, 0), "types or a dilation that are not modelled")
    return (
        _Window._make([*shapes, x_stride, y_stride, left, top, *size])
        .checked()
        .standard_scratch(channels)
    )


def _depthwise(call: _Call, *words: int) -> int:
    output, weights, image, bias, *shapes, copies = words[:10]
    window = _Window(*shapes, *words[10:16]).checked()
    offset, multipliers, shifts, zero, *layouts, scratch = words[16:]
    _channels_last(*layouts)
    patches = window.patches(call.centred(image, window[:3], offset), 0)
    taps = call.read(weights, (window.rows, window.columns, window.depth, copies))
    sums = np.einsum("yxcij,ijcm->yxcm", patches, taps).reshape(-1, window.depth * copies)
    values = call.per_channel(sums, bias, multipliers, shifts, zero)
    return call.finish(output, values, (scratch, window.depthwise_scratch(copies)))


def _depthwise_size(_: _Call, *words: int) -> int:
    _require(words[12:] == (-4, 0), "a type or layout that the stand-in does not model")
    return _Window(*words[:5], *words[6:12]).checked().depthwise_scratch(words[5])


def _pointwise(call: _Call, *words: int) -> int:
    output, weights, image, bias, height, width, depth, channels = words[:8]
    offset, multipliers, shifts, zero, layout = words[8:]
    _channels_last(layout)
    pixels = call.centred(image, (height, width, depth), offset).astype(float)
    sums = (pixels @ call.read(weights, (channels, depth)).T.astype(float)).astype(int)
    return call.finish(output, call.per_channel(sums, bias, multipliers, shifts, zero))


def _dense(call: _Call, *words: int) -> int:
    output, weights, vector, bias, depth, channels, offset, multiplier, shift, zero = words
    sums = call.read(weights, (channels, depth)) @ call.centred(vector, [depth], offset)
    sums += call.read(bias, [channels], "<i4")
    return call.finish(output, _requantized(sums, multiplier, shift, zero))


def _pool(averages: bool, call: _Call, *words: int) -> int:
    output, image, *geometry, input_layout, layout, scratch = words
    window = _Window(*geometry).checked()
    _channels_last(input_layout, layout)
    fits = window.rows <= window.height and window.columns <= window.width
    _require(fits, "a pool that is larger than its input")
    pixels = call.read(image, window[:3])
    if averages:
        counts = window.patches(np.ones_like(pixels), 0).sum((3, 4))
        _within(counts, 1, 1024, "a number of taps")
        # It multiplies by a reciprocal that is rounded up.
        values = rounding_shift(window.patches(pixels, 0).sum((3, 4)) * -(-(2**31) // counts), 31)
    else:
        values = window.patches(pixels, -128).max((3, 4))
    return call.finish(output, values, (scratch, window.pool_scratch(averages)))


def _pool_size(averages: bool, _: _Call, *words: int) -> int:
    depth, input_type, output_type, height, width, *rest, input_layout, layout = words
    _channels_last(input_layout, layout)
    _require(input_type == output_type == 8, "a type that the stand-in does not model")
    return _Window(height, width, depth, *rest).checked().pool_scratch(averages)


def _softmax(call: _Call, *words: int) -> int:
    output, vector, least, shift, multiplier, count, scratch = words
    _within(shift, 0, 31, "a shift")
    _require(multiplier >= 0, "a negative multiplier")
    op, logits = Softmax(1.0, multiplier, shift), call.read(vector, [count]).astype(np.int8)
    _require(min(-least, 255) == op.radius, "a least difference that does not suit its shift")
    tensor = Tensor("logits", logits.shape, logits.dtype)
    (shares,) = op.evaluate(Node(op, (tensor,), (tensor,), ()), [logits])
    return call.finish(output, shares, (scratch, round_up(4 * count, 8)))


def _softmax_size(_: _Call, *words: int) -> int:
    _require(words[0] == -4 and words[2] > 0, "a type or a size that the stand-in does not model")
    return round_up(4 * words[2], 8)


def _clamp(call: _Call, *words: int) -> int:
    output, vector, low, high, count = words
    values = _clamped(call.read(vector, [count]), low, high)
    if output == vector:
        call.inputs.clear()
    return call.finish(output, values)


def _sum(sign: int, call: _Call, *words: int) -> int:
    output, zero, shift, multiplier, low, high, *operands, left_shift, count = words
    _within(np.array([shift, *operands[2::4]]), -31, 0, "a shift")
    _within(left_shift, 0, 31, "a left shift")
    a, b = (
        rescale(call.centred(address, [count], offset) << left_shift, own_multiplier, own_shift)
        for address, offset, own_shift, own_multiplier in (operands[:4], operands[4:])
    )
    values = _requantized(a + sign * b, multiplier, shift, zero)
    return call.finish(output, _clamped(values, low, high))


def _product(call: _Call, *words: int) -> int:
    output, zero, shift, multiplier, low, high, a, a_offset, b, b_offset, count = words
    product = call.centred(a, [count], a_offset) * call.centred(b, [count], b_offset)
    return call.finish(output, _clamped(_requantized(product, multiplier, shift, zero), low, high))


_FUNCTIONS: dict[str, tuple[int, Callable[..., int]]] = {
    "xa_nn_conv2d_std_per_chan_sym8sxasym8s": (22, _standard),
    "xa_nn_conv2d_std_getsize": (18, _standard_size),
    "xa_nn_conv2d_depthwise_per_chan_sym8sxasym8s": (23, _depthwise),
    "xa_nn_conv2d_depthwise_getsize": (14, _depthwise_size),
    "xa_nn_conv2d_pointwise_per_chan_sym8sxasym8s": (13, _pointwise),
    "xa_nn_fully_connected_sym8sxasym8s_asym8s": (10, _dense),
    "xa_nn_maxpool_8": (16, partial(_pool, False)),
    "xa_nn_maxpool_getsize": (15, partial(_pool_size, False)),
    "xa_nn_avgpool_8": (16, partial(_pool, True)),
    "xa_nn_avgpool_getsize": (15, partial(_pool_size, True)),
    "xa_nn_vec_softmax_asym8s_asym8s": (7, _softmax),
    "get_softmax_scratch_size": (3, _softmax_size),
    "xa_nn_vec_activation_min_max_8_8": (5, _clamp),
    "xa_nn_elm_add_asym8sxasym8s_asym8s": (16, partial(_sum, 1)),
    "xa_nn_elm_sub_asym8sxasym8s_asym8s": (16, partial(_sum, -1)),
    "xa_nn_elm_mul_asym8sxasym8s_asym8s": (11, _product),
}
"""Each with its number of arguments. Every argument is one word."""


def _shim(name: str, count: int) -> str:
    words = [f"w{index}" for index in range(count)]
    return (
        f"uintptr_t nnkiln_{name}(uintptr_t, uintptr_t, uintptr_t, uintptr_t);\n"
        f"int {name}({', '.join(f'int {word}' for word in words)})\n"
        f"{{\n    const int words[] = {{{', '.join(words)}}};\n"
        f"    return (int)nnkiln_{name}((uintptr_t)words, 0, 0, 0);\n}}\n"
    )


def _serve(name: str, memory: Memory, address: int, *unused: int) -> int:
    count, function = _FUNCTIONS[name]
    # The emulator's addresses are all below 2**31, so a pointer is a positive word.
    words = np.frombuffer(memory.read(address, 4 * count), "<i4").tolist()
    try:
        return function(_Call(memory), *words)
    except StopError as stop:
        raise StopError(stop.what, [*stop.details, f"The function was {name}."]) from None


def stand_ins(target: Target) -> tuple[StandIn, ...]:
    if target.library != "xa_nnlib":
        return ()
    shims = (_shim(name, count) for name, (count, _) in _FUNCTIONS.items())
    calls = {f"nnkiln_{name}": partial(_serve, name) for name in _FUNCTIONS}
    return (StandIn({"nnlib.c": "\n".join(["#include <stdint.h>", _VERSION, *shims])}, calls),)
