"""What a kernel costs: its work, in a form that any core's timing can price, and its flash."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nnkiln.backend.kernels.assembly.routine import Routine


@dataclass(frozen=True)
class Cost:
    """Costs add, and multiply by a count."""

    compiled: int = 0
    """An estimate of the instructions that a C compiler writes."""
    calls: Mapping[Routine, int] = field(default_factory=dict)
    """How often each routine in assembly is called."""
    flash_reads: int = 0
    """Bytes of constants that miss the cache, besides those that the routines mark as streams."""

    @property
    def instructions(self) -> int:
        return self.compiled + sum(n * routine.instructions for routine, n in self.calls.items())

    def __add__(self, other: Cost) -> Cost:
        return total((self, other))

    def __mul__(self, times: int) -> Cost:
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
    compiled, calls, flash_reads = 0, Counter["Routine"](), 0
    for cost in costs:
        compiled, flash_reads = compiled + cost.compiled, flash_reads + cost.flash_reads
        calls.update(cost.calls)
    return Cost(compiled, calls, flash_reads)
