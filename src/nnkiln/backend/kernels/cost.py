"""What a kernel costs: its work, in a form that any core's timing can price, and its flash."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nnkiln.backend.kernels.assembly.routine import Routine


@dataclass(frozen=True)
class Cost:
    """Costs add, and multiply by a count."""

    compiled: float = 0
    """An estimate of the instructions that a C compiler writes."""
    calls: Mapping[Routine, float] = field(default_factory=dict)
    """How often each routine in assembly is called. A part of its work counts as a fraction."""
    flash_reads: float = 0
    """Bytes of constants that miss the cache, besides those that the routines mark as streams."""

    @property
    def instructions(self) -> int:
        routines = sum(n * routine.instructions for routine, n in self.calls.items())
        return round(self.compiled + routines)

    def __add__(self, other: Cost) -> Cost:
        return total((self, other))

    def __mul__(self, times: float) -> Cost:
        calls = {each: times * n for each, n in self.calls.items()}
        return Cost(times * self.compiled, calls, times * self.flash_reads)

    __rmul__ = __mul__


@dataclass(frozen=True)
class Footprint:
    """The flash that a variant takes, by content, so that what layers share is counted once."""

    code: Mapping[Hashable, int]
    constants: Mapping[Hashable, int]

    @cached_property
    def sizes(self) -> Mapping[Hashable, int]:
        return {**self.code, **self.constants}

    @property
    def nbytes(self) -> int:
        return sum(self.sizes.values())


def total(costs: Iterable[Cost]) -> Cost:
    compiled, calls, flash_reads = 0.0, defaultdict["Routine", float](int), 0.0
    for cost in costs:
        compiled, flash_reads = compiled + cost.compiled, flash_reads + cost.flash_reads
        for routine, times in cost.calls.items():
            calls[routine] += times
    return Cost(compiled, calls, flash_reads)
