"""Read a board file, and name the key and the cause of any fault in it."""

from __future__ import annotations

import itertools
from dataclasses import fields, replace
from typing import Any, get_args

from nnkiln.support.errors import InputError
from nnkiln.support.names import check_memory_names
from nnkiln.support.toml import Table, parse_toml
from nnkiln.targets import all_targets
from nnkiln.targets.boards.board import (
    Address,
    Bank,
    Board,
    CacheCalls,
    Kind,
    Linker,
    Master,
    Speed,
    Use,
)
from nnkiln.targets.timing import Flash

VERSION = 1

_NPU_WIRING = {"npu_address": 1 << 32, "npu_interrupt": 496}
_BOARD_KEYS = (
    "version",
    "description",
    "target",
    "clock_mhz",
    "npu",
    "npu_address",
    "npu_interrupt",
    "linker",
    "qemu",
    "memory",
    "cache",
    "timing",
)
_BANK_KEYS = (
    "kind",
    "address",
    "size",
    "reserved",
    "speed",
    "reach",
    "holds",
    "region",
    "page",
    "copied",
)
_CACHE_KEYS = ("header", "clean", "invalidate", "address")
_ADDRESSES = 1 << 32
_MOST_BANKS = 64
_MOST_WAIT_STATES, _LONGEST_LINE = 1000, 256
_NAME, _SYMBOL = r"[A-Za-z0-9][A-Za-z0-9_.-]*", r"[A-Za-z_][A-Za-z0-9_]*"


def parse_board(text: str, name: str, where: str) -> Board:
    return parse_toml(text, where, VERSION, lambda entries: _board(entries, name))


def _board(entries: dict[str, Any], name: str) -> Board:
    table = Table(entries, "", _BOARD_KEYS)
    table.require("version", "target", "memory")
    clock = table.value("clock_mhz", (int, float), "a number")
    if clock is not None and not 0 < clock < 100_000:
        table.refuse("clock_mhz", f"cannot be {clock}", "Give megahertz, such as 120.")
    wiring = {key: table.value(key, (int,), "a whole number") for key in _NPU_WIRING}
    for key, limit in _NPU_WIRING.items():
        if not 0 <= (wiring[key] or 0) < limit:
            table.refuse(key, f"cannot be {wiring[key]}")
    memories = table.value("memory", (dict,), "tables, each headed [memory.NAME]")
    if len(memories) > _MOST_BANKS:
        table.refuse("memory", f"has {len(memories)} entries, and the limit is {_MOST_BANKS}")
    check_memory_names(list(memories))
    banks = [_bank(key, keys) for key, keys in memories.items()]
    for low, high in itertools.pairwise(sorted(banks, key=lambda bank: bank.address)):
        if high.address < low.end:
            raise InputError(
                f"memory.{high.name}.address overlaps memory.{low.name}",
                f"{high.name} starts at {high.address:#x}, and {low.name} runs from"
                f" {low.address:#x} to {low.end - 1:#x}.",
            )
    banks = _with_home(_with_home(banks, "code", "flash"), "data", "ram")
    code = next(bank for bank in banks if "code" in bank.holds)
    for bank in banks:
        if bank.copied and (
            bank is code or not code.region or entries.get("linker", "gnu") != "gnu"
        ):
            raise InputError(
                f"memory.{bank.name}.copied needs GNU's linker, and another memory for the code",
                "That memory needs a region, since the weights are stored there.",
            )
    target = (table.name("target", _NAME) or "").lower()
    word = next((each.word_bytes for each in all_targets() if each.name == target), 1)
    banks = [
        replace(bank, size=bank.size * word, reserved=bank.reserved * word, word_bytes=word)
        for bank in banks
    ]
    return Board(
        **wiring,
        name=name,
        description=table.value("description", (str,), "text in quotes") or "",
        target=target,
        clock_mhz=clock,
        npu=table.name("npu", _NAME),
        linker=table.choice("linker", get_args(Linker), "gnu"),
        qemu=table.name("qemu", _NAME),
        banks=tuple(sorted(banks, key=lambda bank: get_args(Speed).index(bank.speed))),
        cache=_cache(entries["cache"]) if "cache" in entries else None,
        timing=_timing(entries["timing"]) if "timing" in entries else None,
    )


def _timing(entries: object) -> Flash:
    table = Table(entries, "timing.", [each.name for each in fields(Flash)])
    table.require("wait_states")
    wait = table.value("wait_states", (int,), "a whole number of cycles")
    if not 0 <= wait <= _MOST_WAIT_STATES:
        table.refuse("wait_states", f"cannot be {wait}", f"Give 0 to {_MOST_WAIT_STATES} cycles.")
    read = table.size("read_bytes", 4)
    line = table.size("line_bytes", read)
    for key, size, least in (("read_bytes", read, 2), ("line_bytes", line, read)):
        if size.bit_count() != 1 or not least <= size <= _LONGEST_LINE:
            table.refuse(key, f"must be a power of two from {least} to {_LONGEST_LINE}, not {size}")
    code, data = table.size("code_cache", 0), table.size("data_cache", 0)
    for key, size in (("code_cache", code), ("data_cache", data)):
        if size % line:
            table.refuse(key, f"is {size:,} bytes, which is not a whole number of lines of {line}")
    shared = table.value("shared_cache", (bool,), "true or false")
    if shared and (data or not code):
        table.refuse("shared_cache", "needs a code_cache and no data_cache")
    prefetch = table.value("prefetch", (bool,), "true or false")
    return Flash(wait, read, line, code, data, bool(shared), prefetch is not False)


def _cache(entries: object) -> CacheCalls:
    table = Table(entries, "cache.", _CACHE_KEYS)
    table.require("header", "clean", "invalidate")
    return CacheCalls(
        header=table.name("header", rf"{_NAME}(/{_NAME})*") or "",
        clean=table.name("clean", _SYMBOL) or "",
        invalidate=table.name("invalidate", _SYMBOL) or "",
        address=table.choice("address", get_args(Address), "pointer"),
    )


def _bank(name: str, entries: object) -> Bank:
    table = Table(entries, f"memory.{name}.", _BANK_KEYS)
    table.require("kind", "address", "size")
    kind: Kind = table.choice("kind", get_args(Kind), "ram")
    address = table.value("address", (int,), "a number without quotes, such as 0x20000000")
    size, reserved = table.size("size"), table.size("reserved", 0)
    if not 0 <= address < _ADDRESSES:
        table.refuse("address", f"{address:#x} is not a 32-bit address")
    if address + size > _ADDRESSES:
        table.refuse("size", "takes it past the end of the 32-bit address space")
    if reserved > size:
        table.refuse("reserved", f"is {reserved:,}, which is more than its size of {size:,}")
    usual: Use = "weights" if kind == "flash" else "arena"
    holds = table.choices("holds", get_args(Use), [usual])
    if kind == "flash" and holds & {"data", "arena"}:
        table.refuse("holds", "cannot have data or arena, since flash is not writable")
    reach = table.choices("reach", get_args(Master), get_args(Master))
    if holds & {"code", "data"} and "cpu" not in reach:
        table.refuse("reach", "must have cpu, since it holds code or data")
    page = table.value("page", (int,), "a number")
    if page is not None and page < 0:
        table.refuse("page", f"cannot be {page}")
    speed: Speed = table.choice("speed", get_args(Speed), "medium")
    region = table.name("region", _SYMBOL)
    copied = bool(table.value("copied", (bool,), "true or false"))
    if copied and kind == "flash":
        table.refuse("copied", "cannot be true, since flash is not writable")
    return Bank(name, kind, address, size, reserved, speed, reach, holds, region, page, copied)


def _with_home(banks: list[Bank], use: Use, kind: Kind) -> list[Bank]:
    """Unless one memory says that it holds this, the first of the right kind does."""
    holders = [bank for bank in banks if use in bank.holds]
    if len(holders) > 1:
        raise InputError(f"memory.{holders[1].name}.holds has {use}, as {holders[0].name} does")
    suitable = holders or [bank for bank in banks if bank.kind == kind and "cpu" in bank.reach]
    if not suitable:
        raise InputError(
            f"memory has nowhere for {use}",
            f'Add a memory with kind = "{kind}", or add "{use}" to the holds of one.',
        )
    return [replace(b, holds=b.holds | {use}) if b is suitable[0] else b for b in banks]
