"""Reorder straight-line code, so that a core's pipes overlap and its late results are not awaited.

Registers are already assigned, so only the order changes. An instruction that this file does not
know is a fence, and memory is read and written in the order given unless the addresses differ.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from nnkiln.backend.kernels.assembly.pricing import WARM_UP, base_name, decoder, run_cycles
from nnkiln.backend.kernels.assembly.records import Block, Comment, Instruction, Record
from nnkiln.backend.timing.clock import Clock
from nnkiln.backend.timing.operations import CONDITION, Operation
from nnkiln.targets.timing import Pipeline, Role

_SETS_FLAGS = re.compile(
    r"(add|sub|rsb|adc|sbc|mov|mvn|and|orr|orn|eor|bic|lsl|lsr|asr|ror|mul|neg)s|cm[pn]|tst|teq"
)
_SETS_LANE_FLAGS = re.compile(r"[su](add|sub)(8|16)|[su](asx|sax)")
_MOVABLE = re.compile(
    r"((add|sub|rsb|adc|sbc|mov|mvn|and|orr|orn|eor|bic|lsl|lsr|asr|ror|mul|neg)s?|(add|sub|mov)w"
    r"|movt|cm[pn]|tst|teq|clz|rev(16)?|rbit|sel|ml[as]|[su]m(ul|la|ls|ua|us|m)\w*|pkh..|[su]sat(16)?"
    r"|[su]xt\w+|[su]bfx|bf[ic]|(s|u|q|sh|uh|uq)(add|sub)(8|16)?|(ld|st)(r(s?[bh]|d)?|m(ia)?))"
    rf"{CONDITION}?"
    r"|v(ldr[bhw]?|str[bhw]?|dup|mov(l[bt]|n[bt])?|and|orr|eor|bic|mvn|neg|abs|m(ax|in)(nm)?|fm[as]"
    r"|q?r?sh[lr]|shll[bt]|q?r?shru?n[bt]|qmovu?n[bt]|[qh]?(add|sub)|addva?|q?r?d?mulh?|mull[bt]"
    r"|mlas?|qr?dmlah|mlal?d?ava?x?|cvt[anpm]?)[te]?"
)
_GOVERNS = re.compile(r"(?:i|vps)(t[te]*)")
_FLAGS, _LANE_FLAGS = "flags", "lane flags"
_WINDOW = 16
"""An instruction moves ahead of at most so many others, which keeps the search quick."""
_LONGEST = 256


@dataclass(frozen=True, eq=False)
class _Bundle:
    """An instruction, or an IT or VPST with those that it governs."""

    operations: tuple[Operation, ...]
    touches: frozenset[str]
    writes: frozenset[str]
    accesses: tuple[Operation, ...]
    """Its loads and stores, but for loads of constants."""


_Bundler = Callable[[tuple[Record, ...]], _Bundle | None]


def scheduled(
    block: Block, pipeline: Pipeline, registers: Mapping[str, str], streams: frozenset[str]
) -> Block:
    return _scheduled(block, pipeline, _bundler(tuple(registers.items()), streams))


def _scheduled(block: Block, pipeline: Pipeline, bundle_of: _Bundler) -> Block:
    items: list[Record] = []
    pending: list[tuple[tuple[Record, ...], _Bundle]] = []

    def flush(wraps: bool = False) -> None:
        order = _order(pipeline, tuple(bundle for _, bundle in pending), wraps)
        items.extend(record for index in order for record in pending[index][0])
        pending.clear()

    repeats = block.runs > 1 and not any(isinstance(item, Block) for item in block.items)
    for records in _grouped(block.items):
        whole = isinstance(records[-1], Instruction)
        if whole and len(pending) < _LONGEST and (bundle := bundle_of(records)):
            pending.append((records, bundle))
            continue
        flush(repeats and not items)
        items += (
            _scheduled(each, pipeline, bundle_of) if isinstance(each, Block) else each
            for each in records
        )
    flush(repeats and not items)
    return replace(block, items=items)


def _grouped(items: Sequence[Record]) -> Iterator[tuple[Record, ...]]:
    """A comment stays with what follows it."""
    group: tuple[Record, ...] = ()
    owed = 0
    for item in items:
        group += (item,)
        if isinstance(item, Instruction):
            owed = _governed(item.mnemonic) or owed - (owed > 0)
        if not owed and not isinstance(item, Comment):
            yield group
            group = ()
    if group:
        yield group


@cache
def _governed(mnemonic: str) -> int:
    governs = _GOVERNS.fullmatch(mnemonic) or re.fullmatch(r"vp(t[te]*)\..*", mnemonic)
    return len(governs[1]) if governs else 0


@lru_cache(maxsize=256)
def _bundler(registers: tuple[tuple[str, str], ...], streams: frozenset[str]) -> _Bundler:
    decoded = decoder(registers)

    @cache
    def bundle_of(records: tuple[Record, ...]) -> _Bundle | None:
        instructions = [each for each in records if isinstance(each, Instruction)]
        operations = tuple(decoded(each)[0] for each in instructions)
        names = tuple(each.mnemonic.partition(".")[0] for each in instructions)
        return _bundle(names, operations, tuple(base_name(i) in streams for i in instructions))

    return bundle_of


@cache
def _bundle(
    names: tuple[str, ...], operations: tuple[Operation, ...], constant: tuple[bool, ...]
) -> _Bundle | None:
    """None for a fence. Whatever sets Helium's mask is one, so the mask needs no tracking."""
    touches, writes = set[str](), set[str]()
    for name, operation in zip(names, operations, strict=True):
        # A VMOV of two lanes may have two results. One of a doubleword is decoded in full.
        two_words = name in ("vmov", "vmovt") and len(operation.reads + operation.writes) > 2
        two_words &= operation.kind != "float_move"
        moves_lanes = operation.moves_base and (operation.base or "").startswith("q")
        known = _MOVABLE.fullmatch(name) or _GOVERNS.fullmatch(name)
        if not known or two_words or moves_lanes or operation.indirect:
            return None
        writes.update(operation.writes, [operation.base or ""] * operation.moves_base)
        writes.update([_FLAGS] * bool(_SETS_FLAGS.match(name)))
        writes.update([_LANE_FLAGS] * bool(_SETS_LANE_FLAGS.match(name)))
        touches.update(register for register, _ in operation.reads)
        touches.update([_FLAGS] * name.startswith(("it", "adc", "sbc")))
        touches.update([_LANE_FLAGS] * name.startswith("sel"))
    if "sp" in writes:
        return None
    accesses = (op for op, flash in zip(operations, constant, strict=True) if op.base and not flash)
    touched, written = (frozenset(map(_whole, each)) for each in (touches | writes, writes))
    return _Bundle(operations, touched, written, tuple(accesses))


def _whole(register: str) -> str:
    """A register of the FPU is a quarter of one of Helium's."""
    return f"q{int(register[1:]) // 4}" if re.fullmatch(r"s\d+", register) else register


def _depends(first: _Bundle, second: _Bundle) -> bool:
    if first.writes & second.touches or first.touches & second.writes:
        return True
    return any(_may_overlap(a, b) for a in first.accesses for b in second.accesses)


def _may_overlap(first: Operation, second: Operation) -> bool:
    """Whatever changes their base between them comes after the one and before the other."""
    if first.writes and second.writes:
        return False
    low, high = first.displacement, second.displacement
    if first.base != second.base or low is None or high is None or (first.base or "q")[0] == "q":
        return True
    return low < high + second.nbytes and high < low + first.nbytes


@lru_cache(maxsize=4096)
def _order(pipeline: Pipeline, bundles: tuple[_Bundle, ...], wraps: bool) -> Sequence[int]:
    """The given order, unless a list schedule is faster. With `wraps`, it follows itself."""
    count = len(bundles)
    given = range(count)
    if count < 3:
        return given

    def run(order: Sequence[int]) -> tuple[tuple[Operation, bool], ...]:
        return tuple((each, False) for index in order for each in bundles[index].operations)

    best: Sequence[int] = given
    least = run_cycles(pipeline, run(given), wraps)
    if pipeline.dual_issue:
        if 2 * least <= count:
            return given
    elif not Clock(pipeline).run(run(given)[-WARM_UP:] * wraps + run(given)).waited:
        return given
    # An instruction never passes one that is outside its window, so those need no comparing.
    before = [
        {first for first in range(max(n - _WINDOW, 0), n) if _depends(bundles[first], bundles[n])}
        for n in given
    ]
    for urgency in (_chain_lengths(pipeline, bundles, before), [0] * count):
        clock = Clock(pipeline).run(run(best)[-WARM_UP:] if wraps else ())
        order = _list_schedule(clock, bundles, before, urgency)
        if (cycles := run_cycles(pipeline, run(order), wraps)) < least:
            best, least = order, cycles
    return best


def _chain_lengths(
    pipeline: Pipeline, bundles: Sequence[_Bundle], before: Sequence[set[int]]
) -> list[int]:
    """For each, the cycles of the longest chain of instructions that wait on it."""
    lengths = [0] * len(bundles)
    for index in reversed(range(len(bundles))):
        for first in before[index]:
            rule = pipeline.rules.get(bundles[first].operations[-1].kind)
            feeds = bool(bundles[first].writes & bundles[index].touches)
            delay = feeds * (1 + (rule.late[Role.FACTOR] if rule else 0))
            lengths[first] = max(lengths[first], lengths[index] + delay)
    return lengths


def _list_schedule(
    clock: Clock, bundles: Sequence[_Bundle], before: Sequence[set[int]], urgency: Sequence[int]
) -> list[int]:
    """Take whatever can start soonest; of those the most urgent, and then the first."""
    waiting, done, order = list(range(len(bundles))), set[int](), []
    while waiting:
        near = (index for index in waiting[:_WINDOW] if index <= waiting[0] + _WINDOW)
        chosen = min(
            (index for index in near if before[index] <= done),
            key=lambda index: (clock.start_of(bundles[index].operations[0]), -urgency[index]),
        )
        clock.run((each, False) for each in bundles[chosen].operations)
        waiting.remove(chosen)
        done.add(chosen)
        order.append(chosen)
    return order
