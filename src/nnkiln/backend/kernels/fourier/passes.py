"""The passes of a self-sorting (Stockham) complex transform, between two buffers.

A buffer holds each point's real part, then its imaginary one. A part is a float, or a vector whose
lanes belong to separate transforms.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from nnkiln.backend.kernels.fourier.butterflies import Arithmetic, Complex, Real
from nnkiln.backend.kernels.syntax import linear, loop, rolled
from nnkiln.ir import Array

Load = Callable[[Arithmetic, str, int], Complex]
"""Reads the point whose number is a C variable plus a constant."""


def radices(points: int, most: int) -> list[int]:
    """The last pass needs no twiddle factors, so the greatest radix goes there."""
    found = []
    for radix in (5, 3):
        while points % radix == 0:
            found.append(radix)
            points //= radix
    bits, widest = points.bit_length() - 1, most.bit_length() - 1
    count = -(-bits // widest)
    found += [1 << (bits + n) // count for n in range(count)]
    return sorted(found) or [1]


def twiddles(points: int, radix: int) -> Array:
    """For each butterfly of a pass, the factors of all its results but the first."""
    turns = np.outer(np.arange(points // radix), np.arange(1, radix)) / points
    return pairs(np.exp(-2j * np.pi * turns))


def pairs(values: Array, axis: int = -1) -> Array:
    return np.stack([values.real, values.imag], axis).astype(np.float32)


def first_pass(
    kind: str, points: int, radix: int, given: int, load: Load, factors: str
) -> list[str]:
    """Reads with `load`, and writes `to`. Points from `given` on are zeros, which need no sums."""
    span = points // radix
    lines = []
    for start, stop in pairwise(sorted({0, given % span, span})):
        arithmetic = Arithmetic(kind)
        zero = (Real(), Real())
        inputs = [
            load(arithmetic, "p", j * span) if start + j * span < given else zero
            for j in range(radix)
        ]
        body = _butterfly(arithmetic, inputs, [("p", 2 * radix)], 1, factors if span > 1 else "")
        lines += rolled(loop("p", stop - start, body, start))
    return lines


def later_pass(kind: str, points: int, radix: int, done: int, factors: str) -> list[str]:
    """Reads `from`, and writes `to`. `done` is the product of the radices before."""
    groups, arithmetic = points // radix // done, Arithmetic(kind)
    group = "p" if groups > 1 else "0"
    inputs = [
        (
            arithmetic.named(f"from[{linear((group, 2 * done), ('q', 2), first)}]"),
            arithmetic.named(f"from[{linear((group, 2 * done), ('q', 2), first + 1)}]"),
        )
        for first in range(0, 2 * points, 2 * points // radix)
    ]
    place = [(group, 2 * done * radix), ("q", 2)]
    body = _butterfly(arithmetic, inputs, place, done, factors if groups > 1 else "")
    inner = rolled(loop("q", done, body))
    return rolled(loop("p", groups, inner)) if groups > 1 else inner


def _butterfly(
    arithmetic: Arithmetic,
    inputs: list[Complex],
    place: list[tuple[str, int]],
    apart: int,
    factors: str,
) -> list[str]:
    results = arithmetic.transform(inputs)
    at = ("p", 2 * (len(inputs) - 1))
    for k in range(1, len(inputs) if factors else 0):
        real, imaginary = (f"{factors}[{linear(at, 2 * k - 2 + part)}]" for part in (0, 1))
        results[k] = arithmetic.product(results[k], real, imaginary)
    stores = (
        f"to[{linear(*place, 2 * k * apart + part)}] = {value};"
        for k, result in enumerate(results)
        for part, value in enumerate(result)
    )
    return [*arithmetic.lines, *stores]
