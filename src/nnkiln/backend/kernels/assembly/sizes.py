"""The bytes that a routine takes. An instruction counts as short only where it surely is."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache

from nnkiln.backend.kernels.assembly.records import Block, Instruction

_SHORT_LOOP = 240
"""Bytes that a short branch back surely reaches over."""
_TOKEN = re.compile(r"-?\w+|!")

_THUMB_LOW = frozenset(f"r{number}" for number in range(8))
_THUMB_ACCESSES = {"ldr": 4, "str": 4, "ldrh": 2, "strh": 2, "ldrb": 1, "strb": 1}
_THUMB_UNARY = frozenset({"sxtb", "sxth", "uxtb", "uxth", "rev", "rev16", "revsh", "mvns", "negs"})
_THUMB_IN_PLACE = frozenset(
    {"ands", "orrs", "eors", "bics", "adcs", "sbcs", "muls", "rors", "lsls", "lsrs", "asrs", "tst"}
)
_RISCV_LOW = frozenset({"s0", "s1", *(f"a{number}" for number in range(6))})

Tokens = Sequence[str | int]


def code_bytes(block: Block, registers: Mapping[str, str]) -> int:
    """`registers` gives the physical register for each name."""
    return _block_bytes(block, _sizer(tuple(registers.items())))


def _block_bytes(block: Block, size_of: Callable[[Instruction, bool], int]) -> int:
    nbytes, last = 0, len(block.items) - 1 if block.loops else None
    for index, item in enumerate(block.items):
        if isinstance(item, Instruction):
            nbytes += size_of(item, index == last and nbytes < _SHORT_LOOP)
        elif isinstance(item, Block):
            nbytes += _block_bytes(item, size_of)
    return nbytes * block.copies


@lru_cache(maxsize=256)
def _sizer(names: tuple[tuple[str, str], ...]) -> Callable[[Instruction, bool], int]:
    registers = dict(names)
    measure = _riscv if _THUMB_LOW.isdisjoint(registers.values()) else _thumb

    @cache
    def size_of(instruction: Instruction, closes_loop: bool) -> int:
        tokens = tuple(registers.get(each, each) for each in _tokens(instruction.operands))
        return measure(instruction.mnemonic, _numbers(tokens), closes_loop)

    return size_of


@cache
def _tokens(operands: tuple[str, ...]) -> list[str]:
    """A number after the brackets, which moves the base, is marked as `!` is."""
    return _TOKEN.findall(" ".join(operands).replace("] ", " ! "))


@cache
def _numbers(tokens: tuple[str, ...]) -> tuple[str | int, ...]:
    numeric = re.compile(r"-?(0x\w+|\d+)")
    return tuple(int(each, 0) if numeric.fullmatch(each) else each for each in tokens)


@cache
def _thumb(mnemonic: str, tokens: Tokens, near: bool) -> int:
    low = all(each in _THUMB_LOW for each in tokens if isinstance(each, str) and each != "!")
    match mnemonic, tokens:
        case (("mov" | "add"), (str(), str())) | (("bx" | "nop" | "cbz" | "cbnz"), _):
            short = True
        case "cmp", (str(), str()):
            short = True
        case "add", (str(result), str(left), str()):
            short = result == left
        case (("push" | "pop"), _):
            short = set(tokens) <= {*_THUMB_LOW, "lr", "pc"}
        case (("add" | "sub"), ("sp", "sp", int(value)) | ("sp", int(value))):
            short = value in range(0, 512, 4)
        case (("add" | "ldr" | "str"), (result, "sp", int(value))):
            short = result in _THUMB_LOW and value in range(0, 1024, 4)
        case (("ldr" | "str"), (result, "sp")):
            short = result in _THUMB_LOW
        case (("movs" | "cmp" | "adds" | "subs"), (_, int(value))):
            short = low and value in range(256)
        case (("adds" | "subs"), (result, left, int(value))):
            short = low and value in range(256 if result == left else 8)
        case (("movs" | "adds" | "subs"), (str(), str()) | (str(), str(), str())):
            short = low
        case (("lsls" | "lsrs" | "asrs"), (*_, int())) | ("rsbs", (*_, 0)):
            short = low
        case (("ldm" | "stm"), (base, *rest)):
            short = low and ("!" in rest or (mnemonic == "ldm" and base in rest))
        case _, (_, _, int(value)) if size := _THUMB_ACCESSES.get(mnemonic):
            short = low and value in range(0, 32 * size, size)
        case _, (_, _, str(index)) if mnemonic in (*_THUMB_ACCESSES, "ldrsb", "ldrsh"):
            short = low and index != "!"
        case _, (str(), str()):
            short = low and mnemonic in (*_THUMB_ACCESSES, *_THUMB_UNARY, *_THUMB_IN_PLACE)
        case _, (str(result), str(left), str(right)) if mnemonic in _THUMB_IN_PLACE:
            short = low and result == (right if mnemonic == "muls" else left)
        case _:
            branch = mnemonic[0] == "b" and mnemonic != "bl" and len(tokens) == 1
            short = mnemonic.startswith("it") or (branch and near)
    return 2 if short else 4


@cache
def _riscv(mnemonic: str, tokens: Tokens, near: bool) -> int:
    """With the compressed instructions."""
    low = all(each in _RISCV_LOW for each in tokens if isinstance(each, str))
    match mnemonic, tokens:
        case (("ret" | "mv"), _):
            short = "zero" not in tokens
        case "li", (_, int(value)) if value not in range(-2048, 2048):
            return 8
        case "li", (_, int(value)):
            short = value in range(-32, 32)
        case "lui", (_, int(value)):
            short = value in range(1, 32) or value in range(0xFFFE0, 0x100000)
        case "addi", ("sp", "sp", int(value)):
            short = value in range(-512, 512, 16)
        case (("addi" | "andi"), (result, source, int(value))):
            short = result == source and value in range(-32, 32) and (low or mnemonic == "addi")
        case "add", (result, left, right):
            short = result in (left, right) and "zero" not in tokens
        case (("slli" | "srli" | "srai"), (result, source, int(value))):
            short = result == source and value > 0 and (low or mnemonic == "slli")
        case (("sub" | "and" | "or" | "xor"), (result, left, _)):
            short = low and result == left
        case (("lw" | "sw"), (_, int(value), base)):
            short = value in range(0, 256 if base == "sp" else 128 * low, 4)
        case (("beqz" | "bnez"), (register, _)):
            short = near and register in _RISCV_LOW
        case _:
            short = False
    return 2 if short else 4
