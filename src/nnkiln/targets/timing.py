"""The timing of Cortex-M pipelines and of flash, as `timing.toml` describes them."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, cached_property
from importlib import resources
from typing import Any, Literal

from nnkiln.support.errors import InputError

_VERSION = 1


class Role(IntEnum):
    """What an instruction does with a register, which decides how early it needs the value."""

    OPERAND = 0
    FACTOR = 1
    ACCUMULATOR = 2
    SHIFTED = 3
    ADDRESS = 4
    STORED = 5


@dataclass(frozen=True)
class Rule:
    """For one kind of instruction."""

    cycles: int = 1
    """Until the next instruction can start."""
    words_a_cycle: int = 0
    """If set, a list of registers or of lanes adds cycles at this rate."""
    in_order: bool = False
    """The first registers of a list are ready before the instruction ends."""
    indexed: int = 0
    """More cycles, if the address has a register offset."""
    overlaps_load: bool = False
    """It takes a cycle less straight after a load."""
    folds: bool = False
    """It takes no cycle of its own after a 16-bit instruction."""
    late: tuple[int, ...] = (0,) * len(Role)
    """By role: how long after its last cycle a reader of its result can start."""
    pipe: str | None = None
    """It waits until this unit is free."""
    holds: Mapping[str, int] = field(default_factory=dict)
    """The units that it keeps busy, and for how long from its start."""
    slot: Literal["any", "first", "alone"] = "any"
    """Where it can stand in a pair, on a core that starts two instructions a cycle."""
    not_with: frozenset[str] = frozenset()
    """The kinds with which it never pairs."""
    banked: bool = False
    """Two such loads pair only if they read different banks of memory: an even and an odd word."""


@dataclass(frozen=True, eq=False)
class Pipeline:
    name: str
    rules: Mapping[str, Rule]
    compiled: float
    """Typical cycles for an instruction of compiled C, where there is no trace of it."""
    dual_issue: bool = False
    taken_branch: int = 0
    indirect_branch: int = 0
    """More cycles for a branch whose target is in a register or in memory."""
    straddled_target: int = 0
    """More cycles for a branch to a 32-bit instruction that lies across two words."""
    misprediction: int = 0
    rough: bool = False
    """Whether the rules have been held against no published time of a whole model."""

    @cached_property
    def order_matters(self) -> bool:
        return any(any(rule.late) or rule.holds for rule in self.rules.values())


@dataclass(frozen=True)
class Flash:
    """The memory that holds code and constants, and the caches before it."""

    wait_states: int
    read_bytes: int = 4
    line_bytes: int = 0
    """Under one tag of a cache. The default is one read."""
    code_cache: int = 0
    data_cache: int = 0
    shared_cache: bool = False
    """Constants go through the code's cache."""
    prefetch: bool = True

    def fetch_stall(self, cycles_a_byte: float) -> float:
        """What a read of code that misses the cache costs, while code runs at this pace.

        A prefetcher reads ahead while the last read executes. Without one, the core's own queue
        hides only the time by which those instructions are slower than their words arrive.
        """
        lead = 1 if self.prefetch else self.read_bytes / 4
        hidden = max(cycles_a_byte * self.read_bytes - lead, 0)
        return max(self.wait_states - hidden, 0)


@dataclass(frozen=True)
class Timing:
    pipeline: Pipeline
    flash: Flash | None = None
    """None for memory without wait states."""
    part: str | None = None
    """The chip or board whose flash this is. If None, estimates assume no wait states, and any
    `flash` is only what the code is tuned for."""


@cache
def typical_timing(pipeline: str, part: str | None = None) -> Timing:
    table = tomllib.loads(resources.files(__package__).joinpath("timing.toml").read_text("utf-8"))
    if table["version"] != _VERSION:
        raise InputError(f"timing.toml has version {table['version']}, not {_VERSION}")
    flash = Flash(**table["parts"][part]) if part else None
    return Timing(Pipeline(pipeline, **_pipeline_keys(table["pipelines"], pipeline)), flash, part)


def _pipeline_keys(pipelines: dict[str, Any], name: str) -> dict[str, Any]:
    own = dict(pipelines[name])
    base = _pipeline_keys(pipelines, own.pop("like")) if "like" in own else {"rules": {}}
    rules = {kind: _rule(**keys) for kinds, keys in own["rules"].items() for kind in kinds.split()}
    return base | own | {"rules": base["rules"] | rules}


def _rule(late: dict[str, int] | None = None, not_with: tuple[str, ...] = (), **keys: Any) -> Rule:
    late = late or {}
    by_role = tuple(late.get(role.name.lower(), late.get("all", 0)) for role in Role)
    return Rule(late=by_role, not_with=frozenset(not_with), **keys)
