"""Pack a convolution's weights, biases and requantizers in the order that the tile reads them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.assembly.thumb import both_halves
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.arm_dsp.elements import Element, element_of
from nnkiln.backend.kernels.isa.arm_dsp.requantizer import Requantizer, prove_requantizer
from nnkiln.backend.lowering import core
from nnkiln.ir import Array

WIDEST = 3

COMPACT_GROUP = 2
"""Slots for each round of a shared tile's loop."""

MOST_SLOTS_UNCARRIED = 224
"""Whatever the weights, so many slots add under 2**23 to the odd channel's part of a mixed sum."""

# In instructions for three pixels of a pair. Unmixed weights cost one more for each slot.
_CARRY_COST, _MEND_COST, _MENDING_COST = 32, 13, 8


@dataclass(frozen=True, eq=False)
class PackedWeights:
    """One stream for each group.

    A stream has a header, then for each pair of channels: two biases, any weights to mend, a word
    for each slot of the panel, and the constants of the two requantizers.
    """

    streams: Array
    slots: int
    channels: int
    pixel_stride: int
    """In bytes."""
    element: Element
    mixed: bool
    """Each halfword holds `even + 256 * odd`, in place of one byte for each weight."""
    carried: bool
    """The odd channel's sum may pass 24 bits, so it is moved out of the mixed one as it grows."""
    fixed_up: bool
    """An odd weight of -128 may not fit its halfword. It is stored as -127, and listed."""
    lanes: tuple[Requantizer, Requantizer]
    uniform: bool
    """All pairs share their requantizers' constants, which end the header."""
    small_code: bool
    """The header starts with the sizes, so that layers of all sizes share one routine."""
    centred: bool
    """The weights have a zero point. Its negation, twice in a word, precedes the biases."""
    nibbles: bool
    """A word serves two slots: first the high half of each byte, then the low. Sums are 16-fold."""
    long: bool
    """Sums and biases have 64 bits."""

    @property
    def widest(self) -> int:
        """The most pixels whose sums fit in the registers."""
        return WIDEST if not self.long else 1 if self.nibbles else 2


def pack_weights(
    op: core.Convolution,
    matrix: Array,
    order: list[int],
    pixel_stride: int,
    small_code: bool,
    may_mend: bool = True,
) -> PackedWeights:
    """`matrix` has a row for each channel, and `order` picks its columns for the panel's slots."""
    element, centred, nibbles = element_of(op.dtype), op.weight_zero_point != 0, op.weight_bits == 4
    if nibbles and centred:
        raise Declined("its 4-bit weights have a zero point")
    if small_code or nibbles:
        order = order + [-1] * (-len(order) % (2 * COMPACT_GROUP))
    count, slots = len(matrix) // op.groups, len(order) // 2
    # With an odd count, the last channel stands in for the one that is missing.
    within = np.minimum(np.arange(count + count % 2), count - 1)
    pairs = (np.arange(op.groups)[:, None] * count + within).reshape(-1, 2)
    idle = np.pad(matrix, ((0, 0), (0, 1)), constant_values=op.weight_zero_point)
    ordered = idle[:, order].astype(np.int32)
    even, odd = ordered[pairs[:, 0]], ordered[pairs[:, 1]]

    misfits = even + 256 * odd < -(2**15)
    gain = 16 if nibbles else 1
    first = _lane(op, pairs[:, 0], gain, small_code)
    second = _lane(op, pairs[:, 1], 256, small_code) if op.plain else None
    extra = _CARRY_COST * (second is None)
    extra += misfits.any() * (_MENDING_COST + _MEND_COST * misfits.sum() / len(pairs))
    possible = not small_code and (may_mend or not misfits.any())
    mixed = op.plain and bool(not extra or (possible and extra < slots < 2**15))
    carried, fixed_up = mixed and second is None, mixed and bool(misfits.any())
    if carried or not mixed:
        second = _lane(op, pairs[:, 1], gain, small_code)
    if long := first is None or second is None:
        first, second = (_lane(op, channels, gain, small_code, long=True) for channels in pairs.T)
        small_code = False
    if first is None or second is None:
        raise Declined("its scale is so large that accumulators overflow when they are rescaled")

    biases = gain * op.folded_bias[pairs]
    even_bias = biases[:, 0] + first.offsets
    odd_bias = even_bias + 256 * biases[:, 1] if mixed and not carried else biases[:, 1]
    starts = np.column_stack([even_bias, odd_bias + second.offsets])
    if long:
        starts = starts.astype("<i8").view("<i4")
    if centred:
        starts = np.insert(starts, 0, both_halves(-op.weight_zero_point), axis=1)
    if nibbles:
        even, odd = _two_to_a_byte(even), _two_to_a_byte(odd)
    halves = even + 256 * (odd + misfits) if mixed else (even & 0xFF) + 256 * odd
    words = np.ascontiguousarray(halves.astype("<i2")).view("<i4")
    constants = np.hstack([first.constants, second.constants])
    uniform = len(constants) == 1 and constants.size == 4 and not long
    ends = np.broadcast_to(constants, (len(pairs), constants.shape[1]))[:, : 0 if uniform else None]
    records = [
        np.concatenate(
            [
                starts[pair],
                _mends(misfits[pair])[: None if fixed_up else 0],
                words[pair],
                ends[pair],
            ]
        )
        for pair in range(len(pairs))
    ]
    pixel_stride *= element.nbytes
    sizes = [(count + count % 2) * element.nbytes, slots, pixel_stride]
    header = sizes * small_code + constants[0].tolist() * uniform
    share = len(pairs) // op.groups
    groups = [
        np.concatenate([np.array(header, np.int64), *records[start : start + share]])
        for start in range(0, len(pairs), share)
    ]
    longest = max(map(len, groups))
    streams = np.array([np.pad(group, (0, longest - len(group))) for group in groups])
    return PackedWeights(
        streams=streams.astype(np.uint32),
        slots=slots,
        channels=count,
        pixel_stride=pixel_stride,
        element=element,
        mixed=mixed,
        carried=carried,
        fixed_up=fixed_up,
        lanes=(first, second),
        uniform=uniform,
        small_code=small_code,
        centred=centred,
        nibbles=nibbles,
        long=long,
    )


def _two_to_a_byte(weights: Array) -> Array:
    slots = weights.reshape(len(weights), -1, 2, 2)
    packed: Array = slots[:, :, 0] << 4 | slots[:, :, 1] & 15
    return packed.reshape(len(weights), -1)


def _mends(misfits: Array) -> Array:
    """A word for each: the slot in the high half, the halfword's offset in bit 1. Then -1."""
    slot, half = np.divmod(np.flatnonzero(misfits), 2)
    return np.append(slot << 16 | half << 1, -1)


def _lane(
    op: core.Convolution, channels: Array, gain: int, small_code: bool, long: bool = False
) -> Requantizer | None:
    low, high = (end[channels] for end in op.accumulator_range())
    if op.requantization.per_channel:
        requantization = op.requantization.select(channels.tolist())
        return prove_requantizer(requantization, low, high, gain, small_code, long)
    low, high = low.min(keepdims=True), high.max(keepdims=True)
    return prove_requantizer(op.requantization, low, high, gain, small_code, long)
