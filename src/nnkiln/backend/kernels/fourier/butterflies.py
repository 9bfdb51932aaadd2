"""Straight-line C for a small complex transform. Zeros and changes of sign cost nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nnkiln.backend.kernels.syntax import literal


@dataclass(frozen=True)
class Real:
    """A C variable or its negation. With no name, it is zero."""

    name: str = ""
    negated: bool = False

    def __neg__(self) -> Real:
        return Real(self.name, bool(self.name) and not self.negated)

    def __str__(self) -> str:
        return f"{'-' * self.negated}{self.name}" if self.name else "zero"


Complex = tuple[Real, Real]


class Arithmetic:
    """Collects statements, each of which names one result."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self.lines: list[str] = []

    def named(self, expression: str, negated: bool = False) -> Real:
        name = f"t{len(self.lines)}"
        self.lines.append(f"const {self._kind} {name} = {expression};")
        return Real(name, negated)

    def add(self, a: Real, b: Real) -> Real:
        if not (a.name and b.name):
            return a if a.name else b
        if a.negated == b.negated:
            return self.named(f"{a.name} + {b.name}", a.negated)
        return self.named(f"{b.name} - {a.name}" if a.negated else f"{a.name} - {b.name}")

    def scale(self, a: Real, factor: str | float) -> Real:
        """`factor` is a number, or a C expression."""
        if not a.name:
            return a
        if isinstance(factor, str):
            return self.named(f"{a.name} * {factor}", a.negated)
        return self.named(f"{a.name} * {literal(-factor if a.negated else factor)}")

    def sum(self, a: Complex, b: Complex) -> Complex:
        return self.add(a[0], b[0]), self.add(a[1], b[1])

    def difference(self, a: Complex, b: Complex) -> Complex:
        return self.sum(a, (-b[0], -b[1]))

    def product(self, a: Complex, real: str, imaginary: str) -> Complex:
        return (
            self.add(self.scale(a[0], real), -self.scale(a[1], imaginary)),
            self.add(self.scale(a[0], imaginary), self.scale(a[1], real)),
        )

    def transform(self, points: Sequence[Complex]) -> list[Complex]:
        """Of 1, 2, 4 or 8 points, or of an odd number."""
        count = len(points)
        if count % 2:
            return self._odd_transform(points)
        even, odd = self.transform(points[::2]), self.transform(points[1::2])
        odd = [self._turned(each, 8 * k // count) for k, each in enumerate(odd)]
        pairs = [(self.sum(a, b), self.difference(a, b)) for a, b in zip(even, odd, strict=True)]
        return [pair[half] for half in (0, 1) for pair in pairs]

    def _turned(self, a: Complex, eighths: int) -> Complex:
        """Clockwise."""
        real, imaginary = (a[1], -a[0]) if eighths >= 2 else a
        if eighths % 2 == 0:
            return real, imaginary
        parts = self.add(real, imaginary), self.add(imaginary, -real)
        return self.scale(parts[0], math.sqrt(0.5)), self.scale(parts[1], math.sqrt(0.5))

    def _odd_transform(self, points: Sequence[Complex]) -> list[Complex]:
        """Points j and n - j meet the same cosines and opposite sines, and so do results."""
        count, first = len(points), points[0]
        near = range(1, count // 2 + 1)
        sums = [self.sum(points[j], points[-j]) for j in near]
        differences = [self.difference(points[j], points[-j]) for j in near]
        results = [first] * count
        for each in sums:
            results[0] = self.sum(results[0], each)
        for k in near:
            even, odd = first, (Real(), Real())
            for j, a, b in zip(near, sums, differences, strict=True):
                angle = 2 * math.pi * j * k / count
                cosine, sine = math.cos(angle), math.sin(angle)
                even = self.sum(even, (self.scale(a[0], cosine), self.scale(a[1], cosine)))
                odd = self.sum(odd, (self.scale(b[1], sine), self.scale(b[0], -sine)))
            results[k], results[-k] = self.sum(even, odd), self.difference(even, odd)
        return results
