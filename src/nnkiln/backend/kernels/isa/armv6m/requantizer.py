"""Requantizing with 32-bit products alone: estimate the output, then test it against its step.

With `x` measured from the middle of the lowest output, `x * gain` counts outputs in units of
2**-24. Its top byte is the output or one less. The product is exact, so comparing it with where
the next step lies tells which. That comparison may wrap: only the small difference matters.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.requantizers.staircase import Staircase, real_scales
from nnkiln.backend.kernels.scalar.machine import WORD, Cursor, Machine
from nnkiln.backend.kernels.scalar.requantizer import Requantizer, fits_word
from nnkiln.ir import Array

_POINT = 24
_FINER = 7
"""Further bits for the comparison, in which a step is then about 2**31 long."""

_LAST, _GAIN, _STEP, _PHASE, _NEGATIVE_PHASE = range(5)
_FAR = 2**62


@dataclass(frozen=True, eq=False)
class TestedEstimate(Requantizer):
    """Ties round down below the zero point, so those steps may have a phase of their own."""

    @property
    def _negative_steps(self) -> int:
        """The estimates below this use the negative phase."""
        below = self.requantization.zero_point - self.requantization.minimum
        return below if self.width > _NEGATIVE_PHASE else 0

    def prepare(
        self, asm: Machine, constants: Cursor, work: Sequence[Register]
    ) -> Callable[[Register], None]:
        minimum, maximum = self.requantization.minimum, self.requantization.maximum
        estimate, term = work

        def load(field: int) -> Register:
            constants.load(WORD, term, 4 * field)
            return term

        def apply(value: Register) -> None:
            within, done = asm.ahead(), asm.ahead()
            asm.cmp(value, load(_LAST))
            asm.bls(within)
            with asm.sometimes(0.25):
                asm.shift("asr", value, value, 31)
                asm.set(term, maximum - minimum - 1 & 255)
                asm.orrs(value, term)
                asm.jump(done)
            asm.arrive(within)
            with asm.sometimes(0.75):
                asm.multiply(value, load(_GAIN))
                asm.shift("lsr", estimate, value, _POINT)
                asm.shift("lsl", value, value, _FINER)
                asm.multiply(load(_STEP), estimate)
                asm.minus(value, value, term)
                load(_PHASE)
                if self._negative_steps:
                    positive = asm.ahead()
                    asm.cmp(estimate, self._negative_steps)
                    asm.bhs(positive)
                    load(_NEGATIVE_PHASE)
                    asm.arrive(positive)
                asm.minus(value, value, term)
                asm.shift("asr", value, value, 31)
                asm.plus(value, value, estimate)
            asm.arrive(done)
            asm.offset(value, minimum + 1)

        return apply

    def run(self, accumulators: Array) -> Array | None:
        """Give the results, or None if a value that must not wrap does."""
        minimum, maximum = self.requantization.minimum, self.requantization.maximum
        fields, x = self.constants.T, accumulators + self.offsets
        within = x % 2**32 <= fields[_LAST]
        product = np.where(within, x, 0) * fields[_GAIN]
        estimate = product >> _POINT
        phase = np.where(estimate < self._negative_steps, fields[-1], fields[_PHASE])
        past = np.where(within, (product << _FINER) - estimate * fields[_STEP] - phase, 0)
        if not fits_word(x) or not fits_word(past) or product.max() >= 2**32:
            return None
        beyond = np.where(x < 0, minimum, maximum)
        return np.where(within, minimum + estimate + (past >= 0), beyond)

    def corners(self) -> Array:
        """The accumulators on either side of each change of path or of estimate."""
        counts = np.arange(256)[:, None] << _POINT
        firsts = np.vstack([-(-counts // self.constants[:, _GAIN]), self.constants[:, _LAST] + 1])
        corners: Array = np.vstack([firsts - 1, firsts]) - self.offsets
        return corners


def prove_estimate(staircase: Staircase) -> Requantizer | None:
    """Between its corners the result never falls, so it is checked there and at the steps."""
    requantization = staircase.requantization
    below_zero = requantization.minimum < requantization.zero_point <= requantization.maximum
    for phases in (1, 2)[: 1 + below_zero]:
        if (candidate := _fit(staircase, phases)) is None:
            continue
        corners = np.clip(candidate.corners(), staircase.low, staircase.high)
        witnesses = np.vstack([staircase.witnesses(), corners])
        results = candidate.run(witnesses)
        if results is not None and np.array_equal(results, requantization.apply(witnesses)):
            return candidate
    return None


def _fit(staircase: Staircase, phases: int) -> TestedEstimate | None:
    requantization, low, high = staircase.requantization, staircase.low, staircase.high
    thresholds, steps = staircase.thresholds, len(staircase.levels)
    if not steps:
        return None
    reached = (thresholds > low) & (thresholds <= high)
    counts, passed = reached.sum(0), (thresholds <= low).sum(0)

    # A channel that reaches fewer than two steps has no slope to follow. Any gentle one serves.
    scales = np.where(counts > 1, real_scales(requantization), 0.5 / (high - low + 2))
    gains = np.maximum(np.rint(np.ldexp(scales, _POINT)), 1).astype(np.int64)
    if gains.max() > 2 ** (_POINT - 1):
        return None
    middle = passed + counts // 2
    anchors = np.vstack([thresholds, high + 1])[middle, np.arange(len(low))]
    offsets = ((2 * middle + 1) << _POINT - 1) // gains - anchors
    # One unsigned comparison must send away negative values too.
    lasts = np.minimum((steps << _POINT) // gains, 2**31 - 1)

    unit, estimates = gains << _FINER, np.arange(steps)[:, None]
    negative = (staircase.levels <= requantization.zero_point) & (phases > 1)
    lengths = np.where(counts > 1, np.rint(unit / scales), 2**31).astype(np.int64)

    def bounds(lengths: Array, side: Array) -> tuple[Array, Array]:
        """The least and greatest phase that put some steps where they belong."""
        places = (thresholds + offsets) * unit - estimates * lengths
        least = places.max(0, initial=-_FAR, where=side) - unit + 1
        most = places.min(0, initial=_FAR, where=side)
        return least, most

    def room(lengths: Array) -> Array:
        spans = [bounds(lengths, side & reached) for side in (~negative, negative)]
        least: Array = np.min([np.minimum(b, _FAR // 2) - a for a, b in spans], 0)
        return least

    options = lengths + np.array([0, -1, 1])[:, None]
    lengths = options[np.argmax([room(option) for option in options], 0), np.arange(len(low))]
    # Where no step binds a phase, it puts the next one just beyond the reach.
    usual = (anchors + offsets) * unit - middle * lengths
    found = [
        np.clip(usual, *bounds(lengths, side & reached)) for side in (~negative, negative)[:phases]
    ]
    return TestedEstimate(requantization, np.stack([lasts, gains, lengths, *found], 1), offsets)
