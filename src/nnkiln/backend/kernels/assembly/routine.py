"""A micro-kernel in assembly."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

from nnkiln.backend.kernels.assembly.pricing import Price, Pricer
from nnkiln.backend.kernels.assembly.records import Block
from nnkiln.backend.kernels.assembly.scheduling import scheduled
from nnkiln.backend.kernels.assembly.sizes import code_bytes
from nnkiln.backend.kernels.assembly.unwind import with_unwinding
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.syntax import PREFIX
from nnkiln.backend.kernels.unit import SELF, Unit
from nnkiln.targets.timing import Pipeline, Timing

CALL_INSTRUCTIONS = 8
"""What C spends on the arguments, the call and its share of a loop."""


@dataclass(frozen=True, eq=False)
class Routine:
    stem: str
    summary: str
    parameters: tuple[str, ...]
    body: Block
    registers: Mapping[str, str]
    """The physical register that each name stands for."""
    streams: frozenset[str]
    """The names of the pointers that run through constants in flash."""
    stack_bytes: int
    guard: str = ""
    """Preprocessor lines that go before it."""

    @cached_property
    def instructions(self) -> int:
        """For one call, the call included."""
        return round(self.body.executed()) + CALL_INSTRUCTIONS

    @property
    def cost(self) -> Cost:
        """Of one call."""
        return Cost(calls={self: 1})

    @cached_property
    def code_bytes(self) -> int:
        """With the padding that the next function may need."""
        nbytes = code_bytes(self.body, self.registers)
        return nbytes + nbytes % 4

    @cached_property
    def bytes_an_instruction(self) -> float:
        return self.code_bytes / self.body.written()

    @cached_property
    def _prices(self) -> dict[Timing, Price]:
        return {}

    @cached_property
    def _schedules(self) -> dict[Pipeline, Routine]:
        return {}

    def scheduled_for(self, pipeline: Pipeline | None) -> Routine:
        if pipeline is None or not pipeline.order_matters:
            return self
        if pipeline not in self._schedules:
            body = scheduled(self.body, pipeline, self.registers, self.streams)
            self._schedules[pipeline] = replace(self, body=body)
        return self._schedules[pipeline]

    def price(self, timing: Timing) -> Price:
        if timing not in self._prices:
            cached = timing.flash.code_cache / self.bytes_an_instruction if timing.flash else inf
            pricer = Pricer(timing.pipeline, self.registers, self.streams, cached)
            self._prices[timing] = pricer.price(self.scheduled_for(timing.pipeline).body)
        return self._prices[timing]

    @cached_property
    def text(self) -> str:
        comment = textwrap.fill(self.summary, 94, initial_indent="/* ", subsequent_indent=" * ")
        signature = f"{PREFIX}_ASSEMBLY({SELF})\nvoid {SELF}({', '.join(self.parameters)})"
        body = with_unwinding(self.body).lines()
        wrapped = (f"{PREFIX}_ENTER({SELF})", *body, f"{PREFIX}_LEAVE({SELF})")
        lines = "\n".join(f"        {line}" for line in wrapped)
        return f"{self.guard}{comment} */\n{signature}\n{{\n    __asm__(\n{lines});\n}}"

    def add_to(self, unit: Unit) -> str:
        unit.has_assembly = True
        return unit.function(self.stem, self.scheduled_for(unit.pipeline).text, self.code_bytes)
