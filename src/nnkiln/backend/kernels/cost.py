"""The work that a kernel does, in a form that any core's timing can price."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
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

    @property
    def instructions(self) -> int:
        return self.compiled + sum(n * routine.instructions for routine, n in self.calls.items())

    def __add__(self, other: Cost) -> Cost:
        return total((self, other))

    def __mul__(self, times: int) -> Cost:
        return Cost(times * self.compiled, {each: times * n for each, n in self.calls.items()})

    __rmul__ = __mul__


def total(costs: Iterable[Cost]) -> Cost:
    compiled, calls = 0, Counter["Routine"]()
    for cost in costs:
        compiled += cost.compiled
        calls.update(cost.calls)
    return Cost(compiled, calls)
