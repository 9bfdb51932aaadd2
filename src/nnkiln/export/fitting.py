"""Compile a model to fit a board, or say by how much it does not and what would help."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from nnkiln.backend.codegen.program import Program
from nnkiln.export.layout import Layout, lay_out, npu_of, usable
from nnkiln.export.pools import fit_with_pools
from nnkiln.support.errors import CheckError, FitError, InputError
from nnkiln.support.options import Memory, Options
from nnkiln.support.sizes import format_size
from nnkiln.targets import Target, all_targets, find_target
from nnkiln.targets.boards import Bank, Board, all_boards, carries
from nnkiln.targets.npus import Npu, find_npu

_ATTEMPTS = 4
_CORTEX_M = ("armv6m", "armv7m", "arm-dsp", "helium")
"""Kernel sets. Each core runs the code of those before its own."""


def choose_target(given: str | None, board: Board | None) -> Target:
    if board is None:
        return find_target("host" if given is None else given)
    own = next((target for target in all_targets() if target.name == board.target), None)
    if given is None and own is None:
        raise InputError(
            f"the board {board.name} has the target {board.target!r}, which nnkiln lacks",
            "See `nnkiln targets`. For plain C that fits the board, add --target portable.",
        )
    target = find_target(board.target if given is None else given)
    if target.bare_metal and own and own.bare_metal and not runs_on(target, own):
        raise InputError(
            f"code for {target.name} does not run on {board.name}, whose core is {own.name}",
            "Leave --target out.",
        )
    if not (own and own.timing and target.bare_metal):
        return target
    # Without timing keys, the code is still tuned for the flash of the core's typical part.
    timing = replace(own.timing, part=None)
    if board.timing:
        timing = replace(timing, flash=board.timing, part=board.name)
    return replace(target, timing=timing)


def runs_on(target: Target, core: Target) -> bool:
    if target.kernels in _CORTEX_M and core.kernels in _CORTEX_M:
        return _CORTEX_M.index(target.kernels) <= _CORTEX_M.index(core.kernels)
    return target.architecture == core.architecture


def fit(
    generate: Callable[[Options], Program], options: Options, board: Board | None
) -> tuple[Options, Program, Layout | None]:
    """A slower plan is preferred to a slow memory. The options come back with their memories."""
    if board is None:
        return options, generate(options), None
    npu = find_npu(options.npu) if options.npu else None
    if npu and npu.pools:
        return fit_with_pools(partial(_fit_fastest, generate, board, npu), options, board)
    return _fit_fastest(generate, board, npu, options)


def _fit_fastest(
    generate: Callable[[Options], Program], board: Board, npu: Npu | None, options: Options
) -> tuple[Options, Program, Layout]:
    room = board.home("code").room
    # The fastest plan that stays with the code; else weights go elsewhere, or the arena needs room.
    attempts = [replace(options, flash_budget=min(room, options.flash_budget or room)), options]
    if options.optimize == "speed" and options.flash_budget is None:
        attempts.append(replace(options, optimize="flash"))
    *first, last = attempts
    for attempt in first:
        with suppress(CheckError):
            return _fit(generate, attempt, board, npu)
    return _fit(generate, last, board, npu)


def _fit(
    generate: Callable[[Options], Program], options: Options, board: Board, npu: Npu | None
) -> tuple[Options, Program, Layout]:
    """The jobs of a model that comes converted show only in its program, and it is fitted again."""
    if npu and not carries(board, npu):
        others = [each.name for each in all_boards() if carries(each, npu)]
        raise InputError(
            f"it needs {npu.name}, and {board.name} has {board.npu or 'no NPU'}",
            "Give the model as it was before conversion, with the board's own --npu or with none."
            if options.npu is None
            else "Leave --npu out, or name the board's own.",
            *[f"These boards have that NPU: {', '.join(others)}."] * bool(others),
        )
    banks = usable(board, "arena", npu is not None)
    most = _limits(options.memories, banks, board) or {bank: bank.room for bank in banks}
    quick = [bank for bank in most if bank.speed != "slow"]
    for tier in dict.fromkeys([tuple(quick), tuple(most)]):
        for _ in range(_ATTEMPTS):
            memories = tuple(Memory(bank.name, most[bank]) for bank in tier if most[bank] > 0)
            if not memories:
                break
            chosen = replace(options, memories=memories)
            try:
                program = generate(chosen)
            except CheckError:
                break
            if npu is None and npu_of(program):
                return _fit(generate, options, board, npu_of(program))
            layout = lay_out(board, program)
            if not layout.overflowing:
                return chosen, program, layout
            # Only a plan tells how much stack and code share a memory with the arena.
            for bank in layout.overflowing:
                if layout.used(bank, arena=False) > bank.room:
                    raise overflow(layout, program, options)
                arena = layout.used(bank) - layout.used(bank, arena=False)
                most[bank] = min(most[bank], arena + layout.free(bank))
    smallest = generate(replace(options, memories=(), optimize="ram"))
    if npu is None and npu_of(smallest):
        return _fit(generate, options, board, npu_of(smallest))
    raise _short_of_ram(smallest, options, board, most)


def _limits(memories: Sequence[Memory], banks: Sequence[Bank], board: Board) -> dict[Bank, int]:
    """With a board, `--memory` chooses among its memories and limits them."""
    named = {bank.name.lower(): bank for bank in banks}
    for memory in memories:
        if memory.name.lower() not in named:
            raise InputError(
                f"{board.name} has no memory {memory.name!r} for the arena",
                f"Choose from {', '.join(bank.name for bank in banks)}, or leave --memory out.",
            )
    pairs = ((named[memory.name.lower()], memory.capacity) for memory in memories)
    return {bank: min(capacity, bank.room) for bank, capacity in pairs}


def _short_of_ram(
    smallest: Program, options: Options, board: Board, most: dict[Bank, int]
) -> FitError:
    layout = lay_out(board, smallest)
    free = {
        bank: max(0, min(limit, bank.room - layout.used(bank, arena=False)))
        for bank, limit in most.items()
    }
    arena, roomiest = smallest.arena_bytes, max(free, key=lambda bank: free[bank])
    listed = ", ".join(f"{format_size(size)} in {bank.name}" for bank, size in free.items())
    short = max(arena - free[roomiest], 1)
    return FitError(
        f"the model does not fit {board.name}: {roomiest.name} is {format_size(short)} too small",
        f"The smallest plan needs an arena of {format_size(arena)}, and there is {listed}."
        + " A buffer cannot span two memories." * (len(free) > 1),
        *_advice(options, roomiest, short),
        short=short,
    )


def overflow(layout: Layout, program: Program, options: Options, linked_by: str = "") -> FitError:
    basis = f"was linked by {linked_by}" if linked_by else "is at most that, at -O2 or -Os"
    board, bank = layout.board, layout.overflowing[0]
    parts, short = [part for part in layout.parts if part.bank == bank], -layout.free(bank)
    sizes = {part.label: part.size for part in parts}
    return FitError(
        f"the model does not fit {board.name}: {bank.name} is {format_size(short)} too small",
        f"It has {format_size(bank.room)} for "
        + " and ".join(f"{format_size(part.size)} of {part.label}" for part in parts)
        + "."
        + f" The code {basis}." * ("code" in sizes),
        *_advice(options, bank, short),
        memory="ram" if "arena" in sizes else "flash",
        short=short,
    )


def _advice(options: Options, bank: Bank, short: int) -> Iterator[str]:
    """What would change nothing of the model. `remedies.py` has the rest."""
    if options.memories and bank.kind == "ram":
        yield "Give --memory more, or leave it out."
    if short <= bank.reserved:
        yield f"It would fit if the board file's memory.{bank.name}.reserved were that much less."
