"""Convolutions, dense layers and depthwise convolutions, of bytes and of floats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.nests.loops import Level
from nnkiln.backend.kernels.syntax import block, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.kernels.vector.epilogues import FloatClamp, Requantizer, choose_requantizer
from nnkiln.backend.kernels.vector.instruction_set import WORD, InstructionSet
from nnkiln.backend.kernels.vector.panel import Form, NoPanel, Panel, StackedPanel
from nnkiln.backend.kernels.vector.tiles import Op, Tile, Tiled
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

Dense = TypeVar("Dense", bound=core.Convolution | core.FloatConvolution, covariant=True)

_MOST_PIXELS = 16


def _requantizer(isa: InstructionSet, op: core.Weighted) -> Requantizer:
    if op.dtype.itemsize > 1:
        raise Declined(f"it is {op.dtype.name}")
    bias = op.folded_bias - isa.lift(op.dtype) * op.centred_weights.sum((1, 2, 3), np.int64)
    return choose_requantizer(isa, op.dtype, op.requantization, bias, op.accumulator_range())


def _real_weights(op: core.FloatWeighted) -> Array:
    """Narrow weights are widened once, here, since these cores have the memory."""
    weights = op.weights.astype(np.float32)
    return weights if op.scales is None else weights * op.scales[:, None, None, None]


class Products(Tiled[Op]):
    """Each tap multiplies a vector of inputs by a vector of weights."""

    multiply = "vec_dot"
    matrix: Array
    """The weights, by channel, tap and place within a lane."""

    @property
    def _cast(self) -> str:
        return "(vec_f32)" * (self.matrix.dtype.kind == "f")

    def set_weights(self, matrix: Array) -> None:
        self.matrix, self.weight_bytes = matrix, self.lanes * matrix[0, 0].nbytes
        if self._pairwise and self.overflows(matrix):
            self.multiply = "vec_dot_apart"
        self.bound_band()

    @property
    def _pairwise(self) -> bool:
        return self.isa.pairwise and not self._cast

    def overflows(self, matrix: Array) -> bool:
        """Whether the products of a lane's bytes 0 and 2, or 1 and 3, can together reach 2**15."""
        return bool(((matrix[..., :2] == -128) & (matrix[..., 2:] == -128)).any())

    @cached_property
    def _packed(self) -> Array:
        return self.in_vector_order(self.matrix[self.blocks].swapaxes(2, 3))

    def in_vector_order(self, weights: Array) -> Array:
        """The last two axes are the lane, and the place within it."""
        if not self._pairwise:
            return weights
        return weights.reshape(-1, self.lanes, 2, 2).swapaxes(1, 2).reshape(weights.shape)

    def pack_weights(self) -> Array:
        return self._packed

    def tap_cost(self, pixels: int, vectors: int) -> int:
        products = pixels * vectors * (1 if self._cast else self.isa.dot_instructions)
        return products + pixels * (vectors if self.channelwise else 1) + vectors + 3

    def write_tap(self, pixels: Sequence[int], sums: Sequence[Sequence[str]]) -> list[str]:
        kind, cast, matrix = self.epilogue.sum_type, self._cast, self.matrix
        load = "vec_load_weights" if matrix.itemsize == 1 else f"{cast}vec_load"
        halves = "_halves" * self._pairwise
        lines = [
            f"const {kind} w{v} = {load}({linear('next', v * self.lanes * matrix.shape[2])});"
            for v in range(len(sums[0]))
        ]
        for p, (offset, names) in enumerate(zip(pixels, sums, strict=True)):
            if not self.channelwise:
                word = f"{cast}vec_load_word{halves}({linear('tap', offset)})"
                lines.append(f"const {kind} x{p} = {word};")
            for v, name in enumerate(names):
                place = linear("tap", offset + v * self.isa.vector_bytes)
                inputs = f"{cast}vec_load{halves}({place})" if self.channelwise else f"x{p}"
                lines.append(f"{name} = {self.multiply}({name}, {inputs}, w{v});")
        return lines


class Broadcasting(Products[Dense]):
    """Every lane takes the same four bytes of input, and weights of its own."""

    channelwise = False

    def arrange(self, weights: Array, depth: int) -> Array:
        """Set the taps, and order weights to suit. Each run of inputs is padded to whole lanes."""
        panel, self.groups = self.panel, self.op.groups
        channels, height, width, _ = weights.shape
        rows = height * panel.planes
        if panel.planes > 1:
            weights = weights.transpose(0, 1, 3, 2)
        joined = self.groups == 1 and self.op.window.columns.dilation == 1
        runs = weights.reshape(channels, rows, 1 if joined else width, -1)
        runs = np.pad(runs, [(0, 0)] * 3 + [(0, -runs.shape[3] % depth)])
        self.taps = [
            Level(rows, (panel.pitch,)),
            Level(runs.shape[2], panel.across.strides),
            Level(runs.shape[3] // depth, (WORD,)),
        ]
        return runs.reshape(channels, -1, depth)

    def most_sums(self, vectors: int) -> int:
        """Weights stay in registers if several pixels share them."""
        pixels = (self.isa.registers - vectors) // (vectors + self.isa.early_loads)
        return vectors * min(max(pixels, 1), _MOST_PIXELS)


class Convolution(Broadcasting[core.Convolution]):
    """Weights keep their zero point. What it adds to a pixel is found first, and taken off."""

    operator = core.Convolution

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        op, isa = self.op, self.isa
        self.epilogue = _requantizer(isa, op)
        form = Form.WIDE if isa.depth == 2 else Form.PLAIN
        self.panel = Panel(isa, step, op, form, isa.lift(op.dtype))
        self.set_weights(self.arrange(op.weights, isa.depth))

    def overflows(self, matrix: Array) -> bool:
        return self.op.weight_zero_point == -128 or super().overflows(matrix)

    def overlap_offset(self, rows: int) -> int:
        """The whole band is in the panel before any of it is written."""
        return 0

    def more_arguments(self, unit: Unit) -> Mapping[str, str]:
        if not self.op.weight_zero_point:
            return {}
        zeros = np.full_like(self.op.weights[:1], self.op.weight_zero_point)
        packed = self.arrange(zeros, self.isa.depth)[0, :, None].repeat(self.lanes, 1)
        packed = self.in_vector_order(packed)
        return {"const int8_t *zeros": unit.constant("zeros", packed, self.isa.vector_bytes)}

    def write_band(self, unit: Unit, tile: Tile) -> list[str]:
        if not self.op.weight_zero_point:
            return super().write_band(unit, tile)
        pixels = tile.offsets(0)
        names = [f"total{p}" for p in range(len(pixels))]
        tap = [*self.write_tap(pixels, [[name] for name in names]), f"next += {self.weight_bytes};"]
        excess = [
            "const int8_t *next = zeros;",
            *(f"vec {name} = {{0}};" for name in names),
            *self.each_tap(self.corner(tile, 0), tap),
            *(f"excess[{p}] = {name}[0];" for p, name in enumerate(names)),
        ]
        body = [f"int32_t excess[{len(pixels)}];", "{", *block("", excess)[1:]]
        return self.each_tile(tile, body + self.each_block(self.write_tile(unit, tile)))

    def start(self, pixel: int, bias: str) -> str:
        if not self.op.weight_zero_point:
            return bias
        return f"(vec)((vec_u32){bias} - (uint32_t)excess[{pixel}])"


class FloatConvolution(Broadcasting[core.FloatConvolution]):
    operator = core.FloatConvolution
    multiply = "vec_fma"

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        op, isa = self.op, self.isa
        self.epilogue = FloatClamp(op.activation.bounds, op.bias)
        self.panel = Panel(isa, step, op, Form.PLAIN, 0) if op.vertical else NoPanel(isa, step, op)
        self.set_weights(self.arrange(_real_weights(op), 1))


class Stacked(Products[Op]):
    """Depthwise sums of bytes: a lane takes a column of taps at once."""

    def stack(self, weights: Array) -> None:
        """`weights` is by channel, row and column. Any that outgrow a byte are added in parts."""
        isa, dtype = self.isa, self.step.output.dtype
        self.panel = StackedPanel(isa, self.step, self.op, Form.STACKED, isa.lift(dtype))
        limits = np.iinfo(f"i{WORD // isa.depth}")
        parts = [weights.clip(limits.min, limits.max)]
        while (rest := weights - np.sum(parts, 0)).any():
            parts.append(rest.clip(limits.min, limits.max))
        channels, height, width = weights.shape
        padded = np.pad(np.stack(parts, 1), [(0, 0), (0, 0), (0, -height % isa.depth), (0, 0)])
        columns = padded.reshape(channels, -1, isa.depth, width).swapaxes(2, 3)
        self.taps = [Level(len(parts), (0,)), self.panel.down, self.panel.across]
        self.set_weights(columns.reshape(channels, -1, isa.depth).astype(limits.dtype))


class Depthwise(Stacked[core.Depthwise]):
    operator = core.Depthwise

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.epilogue = _requantizer(self.isa, self.op)
        self.stack(self.op.centred_weights[..., 0])


class FloatDepthwise(Products[core.FloatDepthwise]):
    operator = core.FloatDepthwise
    multiply = "vec_fma"

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        op = self.op
        self.epilogue = FloatClamp(op.activation.bounds, op.bias)
        self.panel = Panel(self.isa, step, op, Form.PLAIN, 0)
        self.taps = [self.panel.down, self.panel.across]
        self.set_weights(_real_weights(op).reshape(len(op.weights), -1, 1))


KERNELS = (Convolution, FloatConvolution, Depthwise, FloatDepthwise)
