"""A kernel's inner loops as a C function of their own, which layers share if it is the same."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from nnkiln.backend.kernels.syntax import OUT_OF_LINE, function, wrapped
from nnkiln.backend.kernels.unit import SELF, Unit


def write_call(
    unit: Unit,
    stem: str,
    comment: str,
    arguments: Mapping[str, object],
    body: Iterable[str],
    attributes: str = "",
) -> list[str]:
    """Add a function and call it. `arguments` is keyed by declaration."""
    head = wrapped(f"{OUT_OF_LINE} {attributes}void {SELF}({', '.join(arguments)})")
    symbol = unit.function(stem, function(comment, "\n".join(head), body))
    return wrapped(f"{symbol}({', '.join(map(str, arguments.values()))});")
