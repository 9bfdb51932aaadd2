"""Share a board's memories with an NPU's compiler that places its own data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from nnkiln.backend.codegen.program import Program
from nnkiln.export.layout import SECTOR, Layout, Part, artifacts_of, npu_banks
from nnkiln.support.errors import CheckError
from nnkiln.support.options import Options, Pool
from nnkiln.targets.boards import Board

Fitted = tuple[Options, Program, Layout]

_ATTEMPTS = 4


def fit_with_pools(fit: Callable[[Options], Fitted], options: Options, board: Board) -> Fitted:
    """The pools are what the arena leaves, and the arena depends on what is offloaded.

    So the compiler first gets everything, and is then asked again with what is really free.
    """
    pools = tuple(_free(Layout(board), None))
    for _ in range(_ATTEMPTS):
        chosen, program, layout = fit(replace(options, npu_pools=pools))
        if not artifacts_of(program):
            return chosen, program, layout
        pools, offered = tuple(_free(layout, program)), pools
        if pools == offered:
            banks = {bank.name: bank for bank in board.banks}
            shared = (pool for pool in pools if pool.writable)
            layout.parts += [
                Part("the NPU's pools", banks[p.memory], p.size, p.address) for p in shared
            ]
            return chosen, program, layout
    raise CheckError(
        f"the model does not settle in the memories of {board.name}",
        "Each new division of them changes what the NPU's compiler needs. Fix the arena's share"
        " with --memory.",
    )


def _free(layout: Layout, program: Program | None) -> Iterator[Pool]:
    """Each job's weights follow the last one's. A job that is not yet known gets what remains."""
    for bank in npu_banks(layout.board, "ram"):
        ends = (part.address + part.size for part in layout.parts if part.bank == bank)
        start = max(ends, default=bank.address + bank.reserved)
        start += -start % SECTOR
        if start < bank.end:
            yield Pool(bank.name, start, bank.end - start, writable=True)
    for bank in npu_banks(layout.board, "flash")[:1]:
        start = bank.address + bank.reserved
        start += -start % SECTOR
        for job in artifacts_of(program) if program else ():
            yield Pool(bank.name, start, bank.end - start, writable=False, owner=job.name)
            start += len(job.weights) + -len(job.weights) % SECTOR
        yield Pool(bank.name, start, bank.end - start, writable=False)
