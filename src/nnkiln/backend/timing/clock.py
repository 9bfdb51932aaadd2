"""An in-order pipeline that follows a core's rules."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Self

from nnkiln.backend.timing.operations import Operation
from nnkiln.targets.timing import Pipeline, Role, Rule

_PLAIN = Rule()
_SINGLE_LOADS = ("load", "narrow_load", "float_load")
_AT_ONCE = (0,) * len(Role)


class Clock:
    """Counts cycles as instructions are given to it, in the order in which they run."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.now = 0
        """The cycle in which the next instruction starts, if it neither waits nor pairs."""
        self.waited = 0
        """The cycles in which an instruction waited for a result or for a unit."""
        self._results: dict[str, tuple[int, tuple[int, ...]]] = {}
        self._busy: dict[str, int] = {}
        self._last: Operation | None = None
        self._last_short = False
        self._unpaired: Rule | None = None
        """The rule of the last instruction, if a second may still join its cycle."""

    def start_of(self, operation: Operation) -> int:
        """The cycle in which it would start, if it came next."""
        rule = self.pipeline.rules.get(operation.kind, _PLAIN)
        earliest = self._busy.get(rule.pipe, 0) if rule.pipe else 0
        for register, role in operation.reads:
            if made := self._results.get(register):
                earliest = max(earliest, made[0] + made[1][role])
        if earliest < self.now and self._pairs(operation, rule):
            return self.now - 1
        return max(earliest, self.now)

    def issue(self, operation: Operation, short: bool = False) -> None:
        """`short` says that it is encoded in 16 bits."""
        rule = self.pipeline.rules.get(operation.kind, _PLAIN)
        start = self.start_of(operation)
        self.waited += max(start - self.now, 0)
        cycles = rule.cycles + rule.indexed * operation.indexed
        if rule.words_a_cycle:
            cycles += -(-operation.words // rule.words_a_cycle)
        if rule.overlaps_load and start == self.now and self._last:
            cycles -= self._last.kind in _SINGLE_LOADS
        cycles -= rule.folds and short and self._last_short
        opens = self.pipeline.dual_issue and start >= self.now and rule.slot != "alone"
        self._unpaired, self._last, self._last_short = rule if opens else None, operation, short
        self.now = end = max(start + cycles, self.now)
        for unit, held in rule.holds.items():
            self._busy[unit] = start + held
        rate, last = rule.words_a_cycle * rule.in_order, len(operation.writes) - 1
        for index, register in enumerate(operation.writes):
            self._results[register] = (
                end - (last // rate - index // rate if rate else 0),
                rule.late,
            )
        if operation.moves_base and operation.base:
            self._results[operation.base] = (end, _AT_ONCE)

    def run(self, operations: Iterable[tuple[Operation, bool]]) -> Self:
        for operation, short in operations:
            self.issue(operation, short)
        return self

    def take_branch(self) -> None:
        """The last instruction went somewhere other than to the next."""
        last, pipeline = self._last, self.pipeline
        if last and last.kind != "loop_end":
            self.now += pipeline.taken_branch + pipeline.indirect_branch * last.indirect
            self._unpaired = None if last.indirect else self._unpaired

    def _pairs(self, second: Operation, rule: Rule) -> bool:
        first, first_rule = self._last, self._unpaired
        if first is None or first_rule is None or rule.slot != "any":
            return False
        if first.kind in rule.not_with or second.kind in first_rule.not_with:
            return False
        if rule.banked and first_rule.banked:
            if first.base != second.base or first.displacement is None:
                return False
            return bool((first.displacement ^ (second.displacement or 0)) & 4)
        return True
