"""Estimate a step's cycles from its kernel's records, with what flash and its caches add."""

from __future__ import annotations

from dataclasses import dataclass

from nnkiln.backend.kernels.assembly.routine import CALL_INSTRUCTIONS, Routine
from nnkiln.backend.kernels.cost import Cost
from nnkiln.targets import Target
from nnkiln.targets.timing import Flash, Timing

_HOT_SHARE = 0.5
"""A routine called this often, against the most called, is part of a band's inner loop."""


@dataclass(frozen=True)
class Time:
    """On a core with no timing model, an instruction counts as a cycle."""

    core: float = 0
    stalls: float = 0
    """Spent waiting for flash."""

    @property
    def cycles(self) -> float:
        return self.core + self.stalls

    def __add__(self, other: Time) -> Time:
        return Time(self.core + other.core, self.stalls + other.stalls)


@dataclass(frozen=True)
class WorkingSet:
    """The bytes of flash that are read from one band of a step to its next."""

    code: int = 0
    constants: int = 0

    def __add__(self, other: WorkingSet) -> WorkingSet:
        return WorkingSet(self.code + other.code, self.constants + other.constants)

    def fits(self, flash: Flash) -> tuple[bool, bool]:
        """Whether the code stays in its cache, and whether the constants do."""
        if flash.shared_cache:
            return (self.code + self.constants <= flash.code_cache,) * 2
        return self.code <= flash.code_cache, self.constants <= flash.data_cache


def stated_time(time: Time, target: Target) -> Time:
    """What reports give: stalls count only on a part whose flash is known."""
    return time if target.timing and target.timing.part else Time(time.core)


def core_cycles(cost: Cost, timing: Timing | None) -> float:
    if timing is None:
        return cost.instructions
    compiled = cost.compiled + CALL_INSTRUCTIONS * sum(cost.calls.values())
    routines = sum(times * routine.price(timing).cycles for routine, times in cost.calls.items())
    return compiled * timing.pipeline.compiled + routines


def flash_stalls(
    cost: Cost, bands: int, own: WorkingSet, between: WorkingSet, timing: Timing
) -> float:
    """For a step of so many bands. `between` includes the steps that it takes turns with.

    The caches drop what was used least recently, so a loop that is too long for one misses on
    every round.
    """
    flash = timing.flash
    if flash is None:
        return 0
    code_stays, constants_stay = between.fits(flash)
    streamed = cost.flash_reads + sum(n * r.price(timing).streamed for r, n in cost.calls.items())
    read: float = own.constants
    if not constants_stay:
        # Where the kernel does not say, each band reads them all, or a byte an instruction.
        each_band = min(own.constants * bands, cost.instructions)
        known = streamed and not (own.fits(flash)[1] and streamed > each_band)
        read = max(read, streamed if known or cost.flash_reads else each_band)

    most = max(cost.calls.values(), default=0)
    hot = sum(r.code_bytes for r, times in cost.calls.items() if times >= _HOT_SHARE * most)
    passes = 1 if code_stays else bands
    compiled = max(own.code - sum(routine.code_bytes for routine in cost.calls), 0)
    stalls = passes * compiled / flash.read_bytes * flash.fetch_stall(timing.pipeline.compiled / 3)
    for routine, times in cost.calls.items():
        cold = times if hot > flash.code_cache else min(passes, times)
        stalls += _fetch_stalls(routine, times, cold, timing, flash)
    return stalls + read / flash.read_bytes * flash.wait_states


def _fetch_stalls(
    routine: Routine, calls: float, cold: float, timing: Timing, flash: Flash
) -> float:
    price = routine.price(timing)
    passes = calls * price.fetched if price.fetched > 1 else cold * price.fetched
    pace = price.cycles / routine.instructions / routine.bytes_an_instruction
    return passes * routine.code_bytes / flash.read_bytes * flash.fetch_stall(pace)
