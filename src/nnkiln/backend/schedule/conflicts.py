"""Which blocks of the arena may not lie where, relative to each other, while a group runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnkiln.backend.lowering.views import Buffer
from nnkiln.backend.schedule.fusion_group import FusionGroup
from nnkiln.backend.schedule.lifetimes import Lifetimes
from nnkiln.backend.schedule.task import FAR, Task
from nnkiln.ir import Array

WORD = 4

Owner = Buffer | Task
"""A task owns its kernel's scratch."""


@dataclass(frozen=True, eq=False)
class Block:
    owner: Owner
    size: int
    alignment: int
    ring: bool = False


class Conflicts:
    """One group, run in one direction. A block that it does not touch is full throughout."""

    def __init__(
        self, group: FusionGroup, lifetimes: Lifetimes, alignments: Mapping[Buffer, int]
    ) -> None:
        self.group, self._lifetimes, self._alignments = group, lifetimes, alignments
        calls = np.sort(np.concatenate(group.times))
        # Look during each call, just after it, and once more when the group has ended.
        times = np.append(np.column_stack([calls, calls + 1]), calls[-1] + 2)
        self.moments = len(times)
        self.new: list[Block] = []
        self.dead: set[Owner] = set()
        self._extents: dict[Owner, tuple[Array, Array]] = {}
        self._forbidden: dict[tuple[Owner, Owner], tuple[int, int]] = {}

        for occupancy in group.occupancies(lifetimes):
            if occupancy.buffer.external:
                continue
            buffer, (low, high) = occupancy.buffer, occupancy.at(times)
            if ring := occupancy.ring_bytes:
                low, high = _whole_when(low < high, ring)
            if occupancy.lives_after:
                low[-1], high[-1] = 0, buffer.nbytes
            else:
                self.dead.add(buffer)
            self._extents[buffer] = low, high
            if not occupancy.born_before:
                self.new.append(
                    Block(buffer, ring or buffer.nbytes, alignments[buffer], bool(ring))
                )
        for member, own in zip(group.members, group.times, strict=True):
            if size := member.task.scratch_bytes:
                self._extents[member.task] = _whole_when(np.isin(times, own), size)
                self.new.append(Block(member.task, size, member.task.kernel.alignment))
                self.dead.add(member.task)
        self.new.sort(key=lambda block: (block.owner in self.dead, -block.size))

    @cached_property
    def directions(self) -> list[Conflicts]:
        """This, and the same group run backward if that could save anything."""
        if not self.group.reversible or not any(isinstance(o, Buffer) for o in self.dead):
            return [self]
        backward = replace(self.group, backward=True)
        return [self, Conflicts(backward, self._lifetimes, self._alignments)]

    def load(self, block: Block) -> Array:
        """The bytes of a block that are in use at each moment."""
        if block.owner not in self._extents:
            return np.full(self.moments, block.size)
        low, high = self._extents[block.owner]
        sizes: Array = np.maximum(high - low, 0)
        return sizes

    def peak(self, blocks: Sequence[Block]) -> int:
        return int(np.sum([self.load(block) for block in blocks], 0).max())

    def forbidden(self, placed: Block, new: Block) -> tuple[int, int]:
        """The open interval in which `new`'s offset less `placed`'s may not lie."""
        if placed.owner not in self._extents:
            return -new.size, placed.size
        key = (placed.owner, new.owner)
        if key not in self._forbidden:
            self._forbidden[key] = self._interval(*key)
        return self._forbidden[key]

    def _interval(self, placed: Owner, new: Owner) -> tuple[int, int]:
        (low, high), (new_low, new_high) = self._extents[placed], self._extents[new]
        both = (low < high) & (new_low < new_high)
        below, above = low - new_high, high - new_low
        task = self.group.members[0].task
        # An output that nothing reads is gone after each call, and then would guard nothing.
        if len(self.group.members) == 1 and new is task.step.output.buffer and new not in self.dead:
            output = task.accesses[-1]
            for access in task.accesses:
                if (
                    access.view.buffer is placed
                    and (overlap_offset := task.overlap_offset(access)) is not None
                ):
                    # During a call only the two bands meet, and the kernel vouches for those.
                    order = slice(None, None, -1 if self.group.backward else 1)
                    below[:-1:2] = (access.low - output.low - overlap_offset)[order]
                    above[:-1:2] = (access.high - output.low)[order]
        return int(below.min(initial=FAR, where=both)), int(above.max(initial=-FAR, where=both))


def _whole_when(in_use: Array, size: int) -> tuple[Array, Array]:
    return np.where(in_use, 0, FAR), np.where(in_use, size, -FAR)
