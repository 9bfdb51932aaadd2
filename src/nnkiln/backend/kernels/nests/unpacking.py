"""Weights that are copied or unpacked into scratch, from where the tiles read them.

Flash then holds each weight in as few bits as the layer's values need, and is read once however
many pixels share what was unpacked. Biases and requantizers are copied as they are.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.nests.loops import even_share
from nnkiln.backend.kernels.syntax import OUT_OF_LINE, block, function, rolled
from nnkiln.backend.kernels.unit import SELF, Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array

_WIDTHS = range(2, 7)
_COPIED_TOGETHER = 8
_EACH_BYTE = 0x01010101

STACK_BYTES = 96
"""A bound on what a compiler takes for the function that unpacks."""


@dataclass(frozen=True)
class Layout:
    """Of a stream, in words: a header, then records that each have some weights."""

    header: int
    record: int
    weights: range
    """Their place in a record."""
    lift: int = 0
    """What has been added to each."""
    mixed: bool = False
    """Whether a halfword holds `first + 256 * second`, and not a byte for each."""


def narrow_range(op: core.Weighted) -> range | None:
    """The fewest values, a power of two, that hold all its weights. None if that saves little."""
    low, high = (int(end(initial=op.weight_zero_point)) for end in (op.weights.min, op.weights.max))
    for size in (1 << bits for bits in _WIDTHS):
        if high - low < size:
            # Layers whose ranges are centred share one function.
            first = -size // 2 if -size // 2 <= low and high < size // 2 else low
            return range(first, first + size)
    return None


@dataclass(frozen=True)
class Unpacking:
    values: range | None
    """What the weights lie within. If None, they are only copied."""
    block_bytes: int
    """About the most that is in scratch at once."""

    @property
    def bits(self) -> int:
        return len(self.values).bit_length() - 1 if self.values else 8

    @property
    def _together(self) -> int:
        """Words of weights whose bits fill whole words. Each byte lane is packed apart."""
        return 8 // math.gcd(8, self.bits) if self.values else _COPIED_TOGETHER

    def blocks(self, records: int, record_bytes: int) -> list[tuple[int, int]]:
        """Cut the records into runs of equal blocks: how many blocks, and of how many records."""
        if not records:
            return []
        size = even_share(records, max(self.block_bytes // record_bytes, 1))
        return [(records // size, size), *[(1, records % size)] * (records % size > 0)]

    def room(self, layout: Layout, records: int) -> int:
        """In words. The last round of a loop may write a little past the end."""
        return layout.header + records * layout.record + layout.weights.start + self._together

    def _sizes(self, layout: Layout, records: int) -> tuple[int, int, int, int]:
        """The words before the first weights; then runs of weights, their length and their gap."""
        if not self.values:
            return 0, 1, layout.header + records * layout.record, 0
        words = len(layout.weights)
        return layout.header + layout.weights.start, records, words, layout.record - words

    def _first(self, layout: Layout) -> tuple[int, int]:
        """What the lowest weights make of a lane, and the bits in a lane."""
        low = (self.values.start if self.values else 0) + layout.lift
        return (257 * low % 2**16, 16) if layout.mixed else (low % 2**8, 8)

    def pack(self, streams: Array, layout: Layout, blocks: int) -> Array:
        """Give each group's blocks one after another, each with the header."""
        groups, header = len(streams), streams[:, : layout.header]
        body = streams[:, layout.header :].reshape(groups * blocks, -1)
        plain = np.hstack([np.repeat(header, blocks, 0), body]).astype(np.uint32)
        lead, runs, words, gap = self._sizes(layout, body.shape[1] // layout.record)
        rest = np.pad(plain[:, lead:], ((0, 0), (0, lead + runs * (words + gap) - plain.shape[1])))
        rest = rest.reshape(len(plain), runs, words + gap)
        weights = np.pad(rest[..., :words], ((0, 0), (0, 0), (0, -words % self._together)))
        if self.values:
            first, lane_bits = self._first(layout)
            lanes = np.ascontiguousarray(weights).view(f"<u{lane_bits // 8}")
            fields = (lanes - lanes.dtype.type(first)).view(np.uint8)
            fields = fields.reshape(-1, self._together, 4).swapaxes(1, 2)
            bits = np.unpackbits(fields[..., None], 3, self.bits, "little")
            packed = np.packbits(bits.reshape(len(bits), 4, -1), 2, "little").swapaxes(1, 2)
            weights = np.ascontiguousarray(packed).view("<u4").reshape(len(plain), runs, -1)
        runs_of_words = np.concatenate([weights, rest[..., words:]], 2).reshape(len(plain), -1)
        return np.hstack([plain[:, :lead], runs_of_words]).reshape(groups, -1)

    def instructions(self, layout: Layout, records: int) -> int:
        lead, runs, words, gap = self._sizes(layout, records)
        each = 2 + 4 / self._together if not self.values else 4.5 + self.bits / 4
        return round(30 + 4 * lead + runs * (each * words + 4 * gap + 10))

    def call(self, unit: Unit, layout: Layout, records: int, to: str, source: str) -> str:
        sizes = ", ".join(map(str, self._sizes(layout, records)))
        return f"{self._function(unit, layout)}({to}, {source}, {sizes});"

    def _function(self, unit: Unit, layout: Layout) -> str:
        def copy(count: str) -> list[str]:
            return rolled(block(f"for (int32_t n = 0; n < {count}; ++n)", ["*to++ = *from++;"]))

        loaded = range(self._together * self.bits // 8)
        group = [f"const uint32_t word{n} = from[{n}];" for n in loaded]
        group += [f"next[{n}] = {self._word(layout, n)};" for n in range(self._together)]
        group.append(f"from += {len(loaded)};")
        head = f"for (uint32_t *next = to; next < to + words; next += {self._together})"
        run = [*rolled(block(head, group)), "to += words;", *copy("gap")]
        sizes = ", ".join(f"int32_t {name}" for name in ("lead", "runs", "words", "gap"))
        signature = f"{OUT_OF_LINE} void {SELF}(uint32_t *to, const uint32_t *from,\n    {sizes})"
        about = (
            f"Copy `lead` words. Then unpack runs of {self.bits}-bit weights, `gap` words apart."
        )
        body = [*copy("lead"), *rolled(block("for (; runs > 0; --runs)", run))]
        return unit.function("unpack_weights", function(about, signature, body))

    def _word(self, layout: Layout, index: int) -> str:
        if not self.values:
            return f"word{index}"
        word, low = divmod(index * self.bits, 8)
        here = min(self.bits, 8 - low)
        fields = f"(word{word} >> {low} & {_EACH_BYTE * (2**here - 1):#010x}u)"
        if here < self.bits:
            mask = _EACH_BYTE * (2**self.bits - 2**here)
            fields = f"({fields} | (word{word + 1} << {here} & {mask:#010x}u))"
        first, lane_bits = self._first(layout)
        lanes, top = (2**32 - 1) // (2**lane_bits - 1), 1 << lane_bits - 1
        if first < top:
            return f"{fields} + {lanes * first:#010x}u"
        # With its top bit flipped until after the sum, a lane cannot carry into the next.
        return f"({fields} + {lanes * (first - top):#010x}u) ^ {lanes * top:#010x}u"
