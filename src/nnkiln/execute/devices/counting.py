"""Counting the instructions of an emulated run, and charging them to steps."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from unicorn import Uc

from nnkiln.execute.devices.architectures import Architecture
from nnkiln.execute.devices.device import Cost
from nnkiln.execute.devices.image import Image
from nnkiln.execute.devices.thumb import TAKEN_BRANCH_CYCLES

_Counts = dict[tuple[int, int, bool], int]
"""How often each block ran, by address, size and whether a branch led to it."""


class BlockCounter:
    """Counts every instruction from the first of `NAME_run` to its return.

    An IT instruction counts as one, and so does each instruction in its block whether or not
    its condition holds, as in QEMU's `-icount`. Whatever runs between a step's entry and its
    return, shared kernels and `memcpy` included, is charged to that step.
    """

    def __init__(self, image: Image, architecture: Architecture, steps: int) -> None:
        self._image = image
        self._architecture = architecture
        self._steps: list[_Counts] = [{} for _ in range(steps)]
        self._outside: _Counts = {}
        self.lowest_stack_pointer = 1 << 32
        """Sampled when a step first reaches a block; it shows frames that are never written."""

    def hook(self) -> Callable[[Uc, int, int, object], None]:
        # A closure over locals, since this runs millions of times.
        entries, outside = self._image.entries, self._outside
        link, stack = map(self._architecture.register, (self._architecture.link, "sp"))
        counts, following, step_return = outside, 0, 0

        def on_block(machine: Uc, address: int, size: int, _: object) -> None:
            nonlocal counts, following, step_return
            if address == step_return:
                counts = outside
            if counts is outside and address in entries:
                counts = self._steps[entries[address]]
                step_return = machine.reg_read(link) & ~1
            key = (address, size, address != following)
            following = address + size
            try:
                counts[key] += 1
            except KeyError:
                counts[key] = 1
                pointer = machine.reg_read(stack)
                self.lowest_stack_pointer = min(self.lowest_stack_pointer, pointer)

        return on_block

    def costs(self) -> tuple[tuple[Cost, ...], Cost]:
        """Give each step's cost, and the cost of what ran outside them."""
        block_cost = self._architecture.block_cost
        cost_of = cache(lambda address, size: block_cost(self._image.read(address, size)))

        def total(counts: _Counts) -> Cost:
            instructions = cycles = 0
            for (address, size, branched), times in counts.items():
                cost = cost_of(address, size)
                instructions += times * cost.instructions
                cycles += times * (cost.cycles + TAKEN_BRANCH_CYCLES * branched)
            return Cost(instructions, cycles)

        return tuple(map(total, self._steps)), total(self._outside)
