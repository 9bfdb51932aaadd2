"""Counting the instructions and cycles of an emulated run, and charging them to steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import unicorn
from unicorn import Uc

from nnkiln.execute.devices.architectures import Architecture
from nnkiln.execute.devices.cycles import NO_BLOCK, Block, Cache, TracePricer
from nnkiln.execute.devices.device import Cost
from nnkiln.execute.devices.image import Image
from nnkiln.targets.timing import Flash, Timing

_IF_THEN_STATE = 0x0600_FC00
"""Its bits in the status register."""


@dataclass
class _Tally:
    edges: dict[tuple[Block, Block], int] = field(default_factory=dict)
    stalls: float = 0


class BlockCounter:
    """Counts every instruction from the first of `NAME_run` to its return.

    An IT instruction counts as one, and so does each instruction in its block whether or not
    its condition holds, as in QEMU's `-icount`. Whatever runs between a step's entry and its
    return, shared kernels and `memcpy` included, is charged to that step. Caches start cold.
    """

    def __init__(
        self, image: Image, architecture: Architecture, steps: int, timing: Timing | None
    ) -> None:
        self._image, self._architecture = image, architecture
        self._pricer = timing and TracePricer(timing.pipeline, image.read)
        self._flash = timing.flash if timing and timing.part else None
        self._steps = [_Tally() for _ in range(steps)]
        self._outside = self._current = _Tally()
        self._block = NO_BLOCK
        self.lowest_stack_pointer = 1 << 32
        """Sampled when a step first reaches a block; it shows frames that are never written."""

    def attach(self, machine: Uc) -> list[int]:
        """Add the hooks, and give their handles."""
        if not (flash := self._flash):
            return [machine.hook_add(unicorn.UC_HOOK_BLOCK, self._on_block(None))]
        code = Cache(flash, flash.code_cache)
        data = code if flash.shared_cache else Cache(flash, flash.data_cache)
        constant = [each.addresses for each in self._image.segments if not each.writable]
        span = min(each.start for each in constant), max(each.stop for each in constant) - 1
        return [
            machine.hook_add(unicorn.UC_HOOK_BLOCK, self._on_block(self._fetch(flash, code))),
            machine.hook_add(unicorn.UC_HOOK_MEM_READ, self._on_read(flash, data), None, *span),
        ]

    # The hooks are closures over locals, since they run millions of times.

    def _on_block(
        self, fetch: Callable[[Block, Block], float] | None
    ) -> Callable[[Uc, int, int, object], None]:
        entries, outside = self._image.entries, self._outside
        link, stack = map(self._architecture.register, (self._architecture.link, "sp"))
        tally, before, step_return = outside, NO_BLOCK, 0

        def on_block(machine: Uc, address: int, size: int, _: object) -> None:
            nonlocal tally, before, step_return
            if address == step_return:
                tally = self._current = outside
            if tally is outside and address in entries:
                tally = self._current = self._steps[entries[address]]
                step_return = machine.reg_read(link) & ~1
            block = self._block = (address, size)
            try:
                tally.edges[before, block] += 1
            except KeyError:
                tally.edges[before, block] = 1
                pointer = machine.reg_read(stack)
                self.lowest_stack_pointer = min(self.lowest_stack_pointer, pointer)
            if fetch:
                tally.stalls += fetch(before, block)
            before = block

        return on_block

    def _fetch(self, flash: Flash, code: Cache) -> Callable[[Block, Block], float]:
        pricer, width = self._pricer, flash.read_bytes
        assert pricer

        @cache
        def reads_of(block: Block) -> tuple[range, float]:
            reads = range(block[0] // width, (sum(block) - 1) // width + 1)
            return reads, flash.fetch_stall(pricer.pace(block))

        def fetch(before: Block, block: Block) -> float:
            if before == block and 2 * block[1] <= flash.code_cache:
                return 0
            reads, stall = reads_of(block)
            return stall * sum(map(code.misses, reads))

        return fetch

    def _on_read(self, flash: Flash, data: Cache) -> Callable[..., None]:
        width, wait, last = flash.read_bytes, flash.wait_states, -1
        status, pricer = self._architecture.register("cpsr"), self._pricer
        assert pricer
        conditional = cache(pricer.has_if_then)

        def on_read(machine: Uc, _: int, address: int, *__: object) -> None:
            nonlocal last
            # To call a hook, Unicorn 2.1 stores the state of an IT block, and never clears it.
            if conditional(self._block):
                machine.reg_write(status, machine.reg_read(status) & ~_IF_THEN_STATE)
            if (read := address // width) != last:
                last = read
                if data.misses(read):
                    self._current.stalls += wait

        return on_read

    def costs(self) -> tuple[tuple[Cost, ...], Cost]:
        """Give each step's cost, and the cost of what ran outside them."""
        count = cache(
            lambda block: self._architecture.block_cost(self._image.read(*block)).instructions
        )

        def total(tally: _Tally) -> Cost:
            instructions = sum(times * count(block) for (_, block), times in tally.edges.items())
            stalls = round(tally.stalls)
            cycles = self._pricer.cycles(tally.edges) + stalls if self._pricer else 0
            return Cost(instructions, cycles, stalls)

        return tuple(map(total, self._steps)), total(self._outside)
