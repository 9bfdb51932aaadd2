"""Templates, and users' text and shapes as they appear in C."""

from __future__ import annotations

import json
import re
import string
import textwrap

import jinja2

from nnkiln.ir import Shape

_LONGEST_NAME = 64
_LONGEST_STRING = 1000
_PLAIN = frozenset(string.ascii_letters + string.digits + " _-+='.,:;/()[]")


def templates(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def quoted(name: str) -> str:
    """A name in printable ASCII that forms no end of a comment, trigraph or placeholder."""
    short = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."
    return re.sub(
        r"(?<=\*)/|(?<=/)\*|(?<=\?)\?|(?<=@NAME)@|(?<=@self)@", r"\\\g<0>", json.dumps(short)
    )


def string_literal(text: str) -> str:
    """A C string in printable ASCII, cut to a length that every compiler takes."""
    stored = text[:_LONGEST_STRING].encode(errors="replace")
    plain = (chr(byte) if chr(byte) in _PLAIN else f"\\{byte:03o}" for byte in stored)
    return f'"{"".join(plain)}"'


def dimensions(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def comment(*paragraphs: str) -> str:
    lines = [
        line
        for paragraph in paragraphs
        for line in textwrap.wrap(paragraph, 94, break_long_words=False, break_on_hyphens=False)
    ]
    return "/* " + "\n * ".join(lines) + " */"
