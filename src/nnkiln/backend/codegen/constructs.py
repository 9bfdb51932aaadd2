"""Count the constructs in some C, from which the size of its machine code follows.

Most are named for a token. `wide` is 64-bit arithmetic, `conversion` a cast to float, `address` a
constant's symbol or a named offset, `negative` a statement that may subtract floats, and `copy` one
that may become memcpy. `copied` and `copied floats` are those that unrolling adds, and `runtime` is
a loop of unknown length unrolled.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

Constructs = Counter[str]

_IGNORED = re.compile(r"/\*.*?\*/|^#.*?$|\w+_TRACE\(.*?$", re.S | re.M)
_PIECE = re.compile(r"[^;{}]*?\bfor \([^{]*\{|[^;{}]*= \{[^;]*;|[^;{}]*[;{}]")
_TOKEN = re.compile(r"\d[\w.]*(?:(?<=e)-\w+)?|\w+\(?|->|<<|>>|\+\+|--|&&|\|\||[<>=!]=|\S")
_COUNTED = re.compile(r"= (\d+); \w+ < (\d+); (?:\w+ \+= (\d+)|\+\+\w+|\w+\+\+)\)")
_COPY = re.compile(r"[]+] = (?:\(\w+\))?(?:value|\w+\[[^][]*\]);|mem(?:cpy|move)|= \*net")

_KINDS = {
    **dict.fromkeys(("+", "-", "*", "&", "|", "^", "<<", ">>", "++", "--", "~"), "operation"),
    **dict.fromkeys(("<", ">", "<=", ">=", "==", "!=", "if"), "test"),
    **dict.fromkeys(("[", "->"), "access"),
    **dict.fromkeys(("/", "%"), "division"),
    **dict.fromkeys(("int64_t", "uint64_t"), "wide"),
    **dict.fromkeys(("for", "while"), "loop"),
}
_FLOAT_KINDS = {"+": "float sum", "-": "float sum", "*": "float product", "/": "float quotient"}
_FLOAT_KINDS |= dict.fromkeys(("<", ">", "<=", ">=", "==", "!="), "float test")

_FREE = ("copy", "negative", "wide division", "address", "constant", "wide conversion")
"""These do not count towards the size that a compiler weighs before it unrolls a loop."""
_RUNTIME_COPIES = 4


@dataclass(frozen=True)
class Unrolling:
    """What Clang does at -O2 with a loop."""

    limit: int
    """In constructs: it replaces a loop by its rounds, if they come to no more."""
    partial: int
    """It otherwise repeats a body that has no call or loop, up to this size."""
    everywhere: bool = False
    """Whether it may do so to a loop marked `NAME_ROLLED`, as in ISO C."""


@dataclass
class _Block:
    head: str
    own: Constructs = field(default_factory=Counter)
    size: int = 0
    """Before any body is repeated."""
    calls_or_loops: bool = False


def count_constructs(
    text: str, inline: Mapping[str, Constructs], unrolling: Unrolling
) -> Constructs:
    """`inline` has the functions that are copied to each of their calls."""
    code = _IGNORED.sub("", text)
    floats, wide = _declared("float", code), _declared("u?int64_t", code)
    blocks = [_Block("")]
    for piece in _PIECE.findall(code):
        if piece.endswith("}"):
            _close(blocks.pop(), blocks[-1], unrolling)
            continue
        found = _constructs(piece, floats, wide, inline)
        blocks[-1].own += found
        blocks[-1].size += weight(found)
        blocks[-1].calls_or_loops |= found["call"] > 0
        if piece.endswith("{"):
            blocks.append(_Block(piece))
    return blocks[0].own


def _close(block: _Block, outer: _Block, unrolling: Unrolling) -> None:
    """Whole loops are unrolled first, from the inside out. Then the innermost left are repeated."""
    body, loops = block.own, "for (" in block.head
    size = max(block.size, 1)
    if loops and (unrolling.everywhere or "_ROLLED" not in block.head):
        counted = _COUNTED.search(block.head)
        rounds = len(range(*(int(each or 1) for each in counted.groups()))) if counted else 0
        fitting, copies = max(unrolling.partial // size, 1), 1
        if 0 < rounds <= unrolling.limit // size or rounds == 1:
            copies, size, loops = rounds, rounds * size, False
        elif not block.calls_or_loops:
            copies = min(fitting, rounds) if rounds else 2 * min(fitting, _RUNTIME_COPIES) - 1
        floats = sum(n for kind, n in body.items() if "float" in kind)
        others = weight(body) - floats
        body["runtime"] += copies > 1 and not rounds
        body["copied"] += (copies - 1) * others
        body["copied floats"] += (copies - 1) * floats
    outer.own += body
    outer.size += size
    outer.calls_or_loops |= loops or block.calls_or_loops


def weight(constructs: Constructs) -> int:
    return sum(count for kind, count in constructs.items() if kind not in _FREE)


def _declared(kind: str, code: str) -> set[str]:
    """The variables and pointers of a type."""
    lists = re.findall(rf"\b{kind} \**(?:const )?(\w+)((?: =[^;]*)?)", code)
    return {name for first, rest in lists for name in (first, *re.findall(r", (\w+) =", rest))}


def _constructs(
    piece: str, floats: set[str], wide: set[str], inline: Mapping[str, Constructs]
) -> Constructs:
    found: Constructs = Counter()
    tokens = _TOKEN.findall(piece)
    if piece.endswith("{") and ("static" in tokens or "_STEP " in piece):
        return Counter(function="inline" not in tokens)
    floating = (
        "*const " not in piece
        and " = {" not in piece
        and any(
            each in floats or each.endswith("_f32(") or (each[0].isdigit() and "." in each)
            for each in tokens
        )
    )
    subscripts = 0
    for before, token in zip(["", *tokens], tokens, strict=False):
        subscripts += (token == "[") - (token == "]")
        binary = before[-1:].isalnum() or before in (")", "]")
        found["negative"] += floating and token == "-" and not subscripts
        if token[-1] == "(" and token != "(":
            if token[:-1] in inline:
                found += inline[token[:-1]]
            elif not token.endswith(("_C(", "sizeof(")):
                found["call"] += 1
                found["argument"] += piece.count(",") + 1
        elif token == "*" and (before.endswith("_t") or before in ("float", "void", "volatile")):
            continue
        elif token == ")" and before == "float":
            found["conversion"] += 1
        elif floating and binary and not subscripts and token in _FLOAT_KINDS:
            found[_FLOAT_KINDS[token]] += 1
        elif token in _KINDS:
            found["access" if token == "*" and not binary else _KINDS[token]] += 1
        elif token[0].isdigit() and (len(token) > 4 or "." in token):
            found["constant"] += 1
        elif "_layer" in token or token.endswith("_OFFSET"):
            found["address"] += 1
    if found["wide"] or not wide.isdisjoint(tokens):
        found["wide"] += found["operation"] + found["test"]
        found["wide division"] += found["division"]
        found["wide conversion"] += floating or found["conversion"] > 0
    found["copy"] += bool(_COPY.search(piece))
    return found
