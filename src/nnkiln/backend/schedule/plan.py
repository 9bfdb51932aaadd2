"""The scheduler's result: what runs when, and where everything lies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnkiln.backend.lowering.core import CoreGraph
from nnkiln.backend.lowering.views import View
from nnkiln.backend.schedule.conflicts import Owner
from nnkiln.backend.schedule.fusion_group import FusionGroup
from nnkiln.backend.schedule.stalls import Time
from nnkiln.backend.schedule.task import Task


@dataclass(frozen=True)
class Region:
    """One field of `NAME_memory`."""

    name: str
    size: int
    alignment: int


@dataclass(frozen=True)
class Place:
    region: int
    offset: int
    ring: int | None = None
    """If set, the buffer is stored modulo this many bytes."""


@dataclass(frozen=True, eq=False)
class Plan:
    graph: CoreGraph
    groups: Sequence[FusionGroup]
    places: Mapping[Owner, Place]
    regions: tuple[Region, ...]
    group_bytes: Sequence[int]
    """The arena in use at each group's fullest moment."""
    context_bytes: int
    stack_bytes: int
    supplied: tuple[Region, ...] = ()
    """The user's own buffers, named as their ports are. They do not count as the model's RAM."""

    @property
    def bases(self) -> tuple[Region, ...]:
        """What the context points to. A place's `region` is an index into this."""
        return self.regions + self.supplied

    @property
    def tasks(self) -> list[Task]:
        return [member.task for group in self.groups for member in group.members]

    @property
    def ram_bytes(self) -> int:
        return sum(region.size for region in self.regions) + self.context_bytes + self.stack_bytes

    @property
    def instructions(self) -> int:
        """An estimate."""
        return sum(group.instructions for group in self.groups)

    @property
    def time(self) -> Time:
        """An estimate."""
        return sum((each for group in self.groups for each in group.durations), Time())

    def address(self, view: View, batch: int = 0, row: int = 0) -> int:
        """Where a row of a view starts, in bytes from the start of its region."""
        place = self.places[view.buffer]
        element = view.offset + (
            batch * view.strides[0] + row * view.strides[1] if batch or row else 0
        )
        distance = element * view.itemsize
        return place.offset + (distance % place.ring if place.ring else distance)
