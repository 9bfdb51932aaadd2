"""Choose a layer's weight format, prove its requantizers, and lay out its stream."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from nnkiln.backend.kernels.assembly.thumb import both_halves
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.arm_dsp.formats import (
    Bytes,
    CentredBytes,
    Mixed,
    Nibbles,
    WeightFormat,
)
from nnkiln.backend.kernels.isa.arm_dsp.requantizer import Requantizer, prove_requantizer
from nnkiln.backend.lowering import core
from nnkiln.ir import Array


@dataclass(frozen=True, eq=False)
class Weights:
    """A stream has a header, then a record for each block of channels.

    A record has their biases, their weights slot by slot, and their requantizers' constants.
    Constants that all channels share end the header instead. A requantizer may hold the bias.
    """

    op: core.Convolution
    format: WeightFormat
    pairs: Array
    """The even and the odd channel of each pair, group by group."""
    lanes: tuple[Requantizer, Requantizer]
    """For the even channels and the odd."""
    long: bool
    """Whether sums and biases have 64 bits."""
    _packed: dict[object, Array] = field(default_factory=dict)

    @property
    def uniform(self) -> bool:
        return not self.op.requantization.per_channel

    @property
    def header(self) -> list[int]:
        centring = [both_halves(-self.op.weight_zero_point)] if self.format.centres else []
        return centring + (self._constants[0].tolist() if self.uniform else [])

    @cached_property
    def _constants(self) -> Array:
        return np.hstack([lane.constants for lane in self.lanes])

    @cached_property
    def _biases(self) -> Array:
        sides = zip(self.format.gains, self.pairs.T, self.lanes, strict=True)
        even, odd = (gain * self.op.folded_bias[side] + lane.offsets for gain, side, lane in sides)
        biases = np.column_stack([even, odd + even if self.format.mixes else odd])
        return biases.astype("<i8").view("<u4") if self.long else biases.astype(np.uint32)

    def streams(
        self,
        matrix: Array,
        order: Callable[[], list[int]],
        pairs: range,
        together: int,
        sizes: tuple[int, ...],
    ) -> Array:
        """For some of each group's pairs, in blocks of so many. The header starts with `sizes`.

        `order` picks a column of the matrix for each half of each slot, or -1 for none. All of a
        layer's variants have the same, so they share what is packed.
        """
        if not self._packed:
            idle = np.pad(matrix, ((0, 0), (0, 1)), constant_values=self.op.weight_zero_point)
            self._packed["words"] = self.format.pack(*idle[:, order()][self.pairs.T])
        if (pairs, together, sizes) not in self._packed:
            words = self._packed["words"]
            self._packed[pairs, together, sizes] = self._lay_out(words, pairs, together, sizes)
        return self._packed[pairs, together, sizes]

    def _lay_out(self, words: Array, pairs: range, together: int, sizes: tuple[int, ...]) -> Array:
        groups = self.op.groups

        def blocks(rows: Array) -> Array:
            chosen = rows.reshape(groups, -1, rows.shape[1])[:, pairs.start : pairs.stop]
            return chosen.reshape(groups, len(pairs) // together, together, -1)

        parts = [] if self.lanes[0].code.adds_bias else [blocks(self._biases)]
        parts.append(blocks(words).swapaxes(2, 3))
        if not self.uniform:
            parts.append(blocks(self._constants.astype(np.uint32)))
        records = np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], 2)
        header = np.array([[*sizes, *self.header]] * groups, np.int64).astype(np.uint32)
        return np.hstack([header, records.reshape(groups, -1)])


def choose_weights(op: core.Convolution, compact: bool, nibbles: bool = False) -> Weights:
    """The fastest format that is exact.

    If `compact`, a channel's constants are few, and layers can share their instructions.
    """
    count = len(op.weights) // op.groups
    # With an odd count, the last channel stands in for the one that is missing.
    within = np.minimum(np.arange(count + count % 2), count - 1)
    pairs = (np.arange(op.groups)[:, None] * count + within).reshape(-1, 2)
    formats: list[WeightFormat] = [CentredBytes() if op.weight_zero_point else Bytes()]
    if nibbles:
        formats = [Nibbles()]
    elif op.dtype == np.int8 and not op.weight_zero_point and Mixed().holds(*op.weights[pairs.T]):
        formats.insert(0, Mixed())

    ranges = op.accumulator_range()
    for form, long in (*((form, False) for form in formats), (formats[-1], True)):
        for with_bias in (True, False) if compact else (False,):
            prove = partial(prove_channels, op, ranges, shared=compact, long=long, bias=with_bias)
            odd = prove(pairs[:, 1], form.gains[1])
            even = odd and prove(pairs[:, 0], form.gains[0])
            if even and odd and even.code.adds_bias == odd.code.adds_bias:
                return Weights(op, form, pairs, (even, odd), long)
    raise Declined("its scale is so large that accumulators overflow when they are rescaled")


def prove_channels(
    op: core.Convolution,
    ranges: tuple[Array, Array],
    channels: Array,
    gain: int,
    shared: bool = False,
    long: bool = False,
    bias: bool = False,
) -> Requantizer | None:
    low, high = (end[channels] for end in ranges)
    if op.requantization.per_channel:
        requantization = op.requantization.select(channels.tolist())
        biases = op.folded_bias[channels] if bias else None
        return prove_requantizer(requantization, low, high, gain, shared, long, biases)
    low, high = low.min(keepdims=True), high.max(keepdims=True)
    return prove_requantizer(op.requantization, low, high, gain, shared, long)
