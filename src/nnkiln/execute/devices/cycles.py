"""Price a trace of basic blocks by the timing model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache

from nnkiln.backend.timing.clock import Clock
from nnkiln.backend.timing.operations import Operation, decode
from nnkiln.execute.devices.thumb import disassemble
from nnkiln.targets.timing import Pipeline

Block = tuple[int, int]
"""Its address and its size."""
Edges = Mapping[tuple[Block, Block], int]
"""How often each block followed another."""

NO_BLOCK: Block = (0, 0)


class TracePricer:
    def __init__(self, pipeline: Pipeline, read: Callable[[int, int], bytes]) -> None:
        self._pipeline, self._read = pipeline, read
        self._operations = cache(self._decode)
        self._edge = cache(self._edge_cycles)

    def cycles(self, edges: Edges) -> int:
        """With no wait states.

        A predictor that learns each branch's usual way is wrong whenever it goes another.
        """
        cycles, exits, usual = 0, Counter[Block](), Counter[Block]()
        for (before, block), times in edges.items():
            cycles += times * self._edge(before, block)
            if before != NO_BLOCK and not self._operations(before)[-1][0].indirect:
                exits[before] += times
                usual[before] = max(usual[before], times)
        return cycles + self._pipeline.misprediction * (exits.total() - usual.total())

    def pace(self, block: Block) -> float:
        """Its cycles for each byte."""
        return self._edge(NO_BLOCK, block) / block[1]

    def _decode(self, block: Block) -> list[tuple[Operation, bool]]:
        listed = list(disassemble(self._read(*block), block[0])) if block[1] else []
        ends = [*(address for address, _, _ in listed[1:]), sum(block)]
        return [
            (decode(mnemonic, operands), end - address == 2)
            for (address, mnemonic, operands), end in zip(listed, ends, strict=False)
        ]

    def _edge_cycles(self, before: Block, block: Block) -> int:
        """The block before leaves results on their way, and ends in the branch."""
        clock, operations = (
            Clock(self._pipeline).run(self._operations(before)),
            self._operations(block),
        )
        start, straddles = clock.now, 0
        if before != NO_BLOCK and sum(before) != block[0]:
            clock.take_branch()
            straddles = block[0] % 4 != 0 and not operations[0][1]
        return clock.run(operations).now - start + straddles * self._pipeline.straddled_target
