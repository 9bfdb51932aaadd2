"""Depthwise convolutions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.helium import float_tile
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, WORD_LANES, Helium, load
from nnkiln.backend.kernels.isa.helium.requantizer import (
    Requantizer,
    clamp,
    lane_channels,
)
from nnkiln.backend.kernels.isa.helium.windows import Lanes, Tap
from nnkiln.backend.kernels.nests.sliding import WindowOp
from nnkiln.backend.kernels.requantizers.lane_scaling import octets
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array


class Weighted(Lanes[WindowOp]):
    """Reads a stream: for each block of channels, its constants in the order of their use."""

    parameter = ("const uint32_t *weights",)
    reads_padding = True
    stream: Array

    def blocks(self, lanes: int) -> Array:
        """The channels of each block. Lanes past the last repeat it."""
        self.lanes = lanes
        channels = np.array(self.block_starts())[:, None] + np.arange(lanes)
        blocks: Array = np.minimum(channels, self.channels - 1)
        return blocks

    def next_pixel(self, asm: Helium) -> None:
        asm.offset(asm.arguments[3], -self.stream.nbytes)

    def argument(self, unit: Unit, inside: range) -> list[str]:
        return [unit.constant("weights", self.stream.view("<u4"))]


class Depthwise(Weighted[core.Depthwise]):
    """Products of int8 have 16 bits, and two of them are added before they are widened.

    Other types, and the rare weights for which that would overflow, have 32-bit products.
    """

    name = "helium depthwise"
    operator = core.Depthwise

    def prepare(self) -> int:
        op = self.op
        self._requantizer = Requantizer.of(op)
        weights = op.centred_weights.reshape(self.channels, -1)
        low, high = op.accumulator_range()
        small = weights.min() >= -128 and weights.max() <= 127
        self._paired = (
            op.dtype == np.int8
            and small
            and not ((weights[:, 1:] == -128) & (weights[:, :-1] == -128)).any()
            # VQDMLAH saturates where the reference would wrap.
            and max(-low.min(), high.max()) < 2**31
        )
        self._weight_type = np.dtype(np.int8 if small else np.int16)
        # A block of 16 takes about 5/3 of the instructions of a block of 8.
        fewer = 5 * -(-self.channels // 16) <= 3 * -(-self.channels // 8)
        blocks = self.blocks(16 if self._paired and fewer else 8)
        vectors = [blocks[:, lanes] for lanes in lane_channels(self.lanes // WORD_LANES)]
        self.stream = np.hstack(
            [
                *(octets(op.folded_bias[channels], "<i4") for channels in vectors),
                octets(weights[blocks].swapaxes(1, 2), self._weight_type.newbyteorder("<").str),
                *map(self._requantizer.pack, vectors),
            ]
        )
        return self.lanes

    def enter(self, asm: Helium, spare: Register) -> None:
        self._weights = asm.arguments[3]
        self._sums = asm.vectors("sums", self.lanes // WORD_LANES)
        self._value, self._factor = asm.vector("value"), asm.vector("factor")
        self._products = asm.vectors("products", 2 if self.lanes > 8 or not self._paired else 1)
        self._scalars = self._requantizer.set_scalars(asm, asm.register)
        if self._paired:
            self._high_half = asm.register("high_half")
            asm.set(self._high_half, 2**15)

    def begin(self, asm: Helium, spare: Register) -> None:
        for sums in self._sums:
            asm.emit("vldrw.u32", sums, f"[{self._weights}]", VECTOR_BYTES)

    def _load_weights(self, asm: Helium, move: bool = True) -> None:
        step = [self.lanes * self._weight_type.itemsize] * move
        asm.emit(
            load(self._weight_type, self.lane_bytes), self._factor, f"[{self._weights}]", *step
        )

    def _multiply(self, asm: Helium, tap: Tap, bits: int) -> None:
        """Even lanes' products go to the first vector, and odd lanes' to the second."""
        tap(self._value)
        self._load_weights(asm)
        for part, products in zip("bt", self._products, strict=False):
            asm.emit(f"vmull{part}.s{bits}", products, self._value, self._factor)

    def take(self, asm: Helium, taps: Sequence[Tap]) -> None:
        if self._paired:
            for first in range(0, len(taps), 2):
                self._take_pair(asm, taps[first : first + 2])
            return
        for tap in taps:
            self._multiply(asm, tap, 16)
            for sums, products in zip(self._sums, self._products, strict=True):
                asm.emit("vadd.i32", sums, sums, products)

    def _take_pair(self, asm: Helium, taps: Sequence[Tap]) -> None:
        self._multiply(asm, taps[0], 8)
        for tap in taps[1:]:
            tap(self._value)
            # No register is free for the product, so it replaces the weights.
            for part, products in zip("bt", self._products, strict=False):
                self._load_weights(asm, move=products == self._products[-1])
                asm.emit(f"vmull{part}.s8", self._factor, self._value, self._factor)
                asm.emit("vadd.i16", products, products, self._factor)
        for index, products in enumerate(self._products):
            low, high = self._sums[index :: len(self._products)]
            asm.emit("vqdmlah.s32", high, products, self._high_half)
            asm.emit("vmovlb.s16", products, products)
            asm.emit("vadd.i32", low, low, products)

    def end(self, asm: Helium, spare: Register) -> Register:
        requantizer, free = self._requantizer, (self._factor, self._value)
        for sums in self._sums:
            requantizer.scale(asm, [sums], self._weights, free, self._scalars)
        requantizer.narrow(asm, self._sums, self._scalars)
        requantizer.clamp(asm, self._sums[:1], self._value, spare)
        return self._sums[0]


class FloatDepthwise(Weighted[core.FloatDepthwise]):
    name = "helium float depthwise"
    operator = core.FloatDepthwise

    def prepare(self) -> int:
        if self.op.weight_bits < 8:
            raise Declined("its weights have 4 bits")
        matrix = self.op.weights.reshape(self.channels, -1)
        self.stream = float_tile.pack_floats(self.op, matrix, self.blocks(WORD_LANES))
        return self.lanes

    def enter(self, asm: Helium, spare: Register) -> None:
        self._sums, self._value, self._factor = map(asm.vector, ("sums", "value", "factor"))

    def begin(self, asm: Helium, spare: Register) -> None:
        asm.fill(self._sums, 0, self.dtype, spare)

    def take(self, asm: Helium, taps: Sequence[Tap]) -> None:
        for tap in taps:
            tap(self._value)
            float_tile.load_weights(asm, self.op, self._factor, asm.arguments[3])
            asm.emit("vfma.f32", self._sums, self._value, self._factor)

    def end(self, asm: Helium, spare: Register) -> Register:
        float_tile.scale_and_bias(asm, self.op, [self._sums], self._factor, asm.arguments[3])
        clamp(asm, [self._sums], self.op.activation.bounds, self.dtype, self._factor, spare)
        return self._sums
