"""Price a routine's records on a core, before any of it is emitted."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import groupby
from typing import cast

from nnkiln.backend.kernels.assembly.records import Block, Instruction
from nnkiln.backend.timing.clock import Clock
from nnkiln.backend.timing.operations import Operation, decode
from nnkiln.targets.timing import Pipeline

_NAME = re.compile(r"[A-Za-z_]\w*")
WARM_UP = 6
"""So many instructions from the end of a loop set the pipeline's state at its start."""
_SHORT = re.compile(r"it[te]*$|b\w\w$|subs$|cmp$")
"""What is usually encoded in 16 bits, among the instructions for which that matters."""

_CODE = (Instruction, Block)
_Run = tuple[tuple[Operation, bool], ...]


@dataclass(frozen=True)
class Price:
    """Of one call."""

    cycles: float
    """With no wait states."""
    streamed: float
    """The bytes of constants that it reads from flash."""
    fetched: float
    """The share of its code that it fetches if the cache starts cold. It is above 1 if a loop is
    too long for the cache."""


@lru_cache(maxsize=256)
def decoder(names: tuple[tuple[str, str], ...]) -> Callable[[Instruction], tuple[Operation, bool]]:
    """Given each name's register, it gives an operation, and whether that is likely to be short."""
    registers = dict(names)

    @cache
    def decoded(instruction: Instruction) -> tuple[Operation, bool]:
        mnemonic, pieces = instruction.mnemonic, _pieces(instruction.operands)
        operation = decode(mnemonic, "".join(map(registers.get, pieces, pieces)))
        return operation, bool(_SHORT.match(mnemonic))

    return decoded


@cache
def _pieces(operands: tuple[str, ...]) -> list[str]:
    """Each name is a piece of its own."""
    return re.split(f"({_NAME.pattern})", ", ".join(operands))


class Pricer:
    def __init__(
        self,
        pipeline: Pipeline,
        registers: Mapping[str, str],
        streams: frozenset[str],
        cached: float,
    ) -> None:
        """`cached` is how many instructions the code cache holds."""
        self._pipeline, self._decode = pipeline, decoder(tuple(registers.items()))
        self._streams, self._cached = streams, cached

    def price(self, body: Block) -> Price:
        cycles, streamed, written, fetched = self._visit(body)
        return Price(cycles + self._pipeline.indirect_branch, streamed, fetched / written)

    def _visit(self, block: Block) -> tuple[float, float, int, float]:
        """Its cycles, bytes streamed, instructions written and instructions fetched."""
        cycles = streamed = fetched = 0.0
        written, runs = 0, list[_Run]()
        items = [item for item in block.items if isinstance(item, _CODE)]
        for kind, some in groupby(items, type):
            if kind is Block:
                for costs in map(self._visit, cast(Iterator[Block], some)):
                    cycles, streamed = cycles + costs[0], streamed + costs[1]
                    written, fetched = written + costs[2], fetched + costs[3]
            else:
                straight = cast(list[Instruction], list(some))
                runs.append(tuple(map(self._decode, straight)))
                streamed += self._streamed(straight, runs[-1])
                written, fetched = written + len(straight), fetched + len(straight)

        # Where nothing else is in a repeated block, its end leads into its start.
        alone = block.runs > 1 and bool(runs) and len(runs[0]) == len(items)
        cycles += sum(run_cycles(self._pipeline, run, alone) for run in runs)
        cycles *= block.runs
        if block.loops and block.runs > 1 and not (runs and runs[-1][-1][0].kind == "loop_end"):
            # Half of all targets straddle two words.
            each = self._pipeline.taken_branch + self._pipeline.straddled_target / 2
            cycles += (block.runs - 1) * each + self._pipeline.misprediction
        passes = block.runs if written > self._cached else min(block.runs, block.copies)
        return cycles, streamed * block.runs, written * block.copies, fetched * passes

    def _streamed(self, straight: Sequence[Instruction], run: _Run) -> int:
        return sum(
            operation.nbytes
            for each, (operation, _) in zip(straight, run, strict=True)
            if self._streams and operation.nbytes and operation.writes
            if base_name(each) in self._streams
        )


@cache
def base_name(instruction: Instruction) -> str:
    operands = instruction.operands
    address = next((each for each in operands if each.startswith("[")), "".join(operands[:1]))
    return name[0] if (name := _NAME.search(address)) else ""


@lru_cache(maxsize=4096)
def run_cycles(pipeline: Pipeline, run: _Run, repeated: bool) -> float:
    if not repeated:
        return Clock(pipeline).run(run).now
    # Pairs may fall differently in odd and even rounds, so two are timed.
    clock = Clock(pipeline).run(run[-WARM_UP:])
    start, rounds = clock.now, 1 + pipeline.dual_issue
    return (clock.run(run * rounds).now - start) / rounds
