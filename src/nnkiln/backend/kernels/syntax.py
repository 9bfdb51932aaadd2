"""Small pieces of C."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

INDENT = "    "
PREFIX = "@NAME@"
"""Stands for the model's name in capitals, with which every macro starts."""
OUT_OF_LINE = f"{PREFIX}_STEP"
"""In place of `static`: the function is never inlined, and its callers assume nothing of it."""


def c_type(dtype: np.dtype[Any]) -> str:
    return {"float32": "float", "bool": "uint8_t"}.get(dtype.name, f"{dtype.name}_t")


def literal(value: int | float) -> str:
    """A C constant that has exactly this int or float32 value."""
    if isinstance(value, int):
        # C has no negative constants, and the negated lowest value is out of range.
        return f"({value + 1} - 1)" if value in (-(2**31), -(2**63)) else str(value)
    if np.isfinite(value):
        return f"{np.float32(value)!s}f"
    return "(0.0f / 0.0f)" if np.isnan(value) else f"({np.sign(value)}f / 0.0f)"


def linear(*terms: tuple[str, int] | str | int) -> str:
    """Write a sum of constants, names and (name, factor) products, with no idle parts."""
    constant = sum(term for term in terms if isinstance(term, int))
    parts = []
    for term in terms:
        if isinstance(term, int):
            continue
        name, factor = (term, 1) if isinstance(term, str) else term
        if factor and name != "0":
            parts.append((factor < 0, name if abs(factor) == 1 else f"{name} * {abs(factor)}"))
    if constant or not parts:
        parts.append((constant < 0, str(abs(constant))))
    text = "".join(f" {'-' if negative else '+'} {part}" for negative, part in parts)
    return text[3:] if text[1] == "+" else f"-{text[3:]}"


def names_in(lines: Iterable[str]) -> set[str]:
    """The identifiers that some C uses."""
    return set(re.findall(r"\w+", "\n".join(lines)))


def indented(lines: Iterable[str]) -> list[str]:
    """Blank lines and the preprocessor's stay at the margin."""
    return [line if line[:1] in ("", "#") else INDENT + line for line in lines]


def wrapped(statement: str) -> list[str]:
    """Break a long statement at its spaces."""
    return textwrap.wrap(
        statement, 84, subsequent_indent=INDENT, break_long_words=False, break_on_hyphens=False
    )


def block(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{", *indented(body), "}"]


def when(condition: str, body: Iterable[str], otherwise: Iterable[str] = ()) -> list[str]:
    """An `if`, which always has braces."""
    lines, others = block(f"if ({condition})", body), list(otherwise)
    return [*lines[:-1], *block("} else", others)] if others else lines


def loop(index: str, count: int, body: Iterable[str], start: int = 0, step: int = 1) -> list[str]:
    advance = f"++{index}" if step == 1 else f"{index} += {step}"
    return block(
        f"for (int32_t {index} = {start}; {index} < {start + count * step}; {advance})", body
    )


def rolled(lines: list[str]) -> list[str]:
    """Keep the compiler from unrolling a loop, where that would only cost flash and stack."""
    return [f"{PREFIX}_ROLLED {lines[0]}", *lines[1:]]


def loop_if_many(index: str, count: int, body: Iterable[str]) -> list[str]:
    """A loop, or its body alone where it would run once. Use `counter` for the index."""
    return loop(index, count, body) if count > 1 else list(body)


def counter(index: str, count: int) -> str:
    return index if count > 1 else "0"


def function(comment: str, signature: str, body: Iterable[str]) -> str:
    return "\n".join([f"/* {comment} */", signature, "{", *indented(body), "}"])
