"""Read `--keep`: which layers the user means, and the precision of each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from nnkiln.ir import Graph
from nnkiln.ir.layers import source_layers
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted

Keep = str | Iterable[str] | Mapping[int | str, str]
"""Text such as "0,1=float,5-9=int16", several of those, or a mapping from layers to precisions."""

WIDTHS = {f"int{bits}": bits for bits in (8, 6, 5, 4, 3, 2)}
"""The choices that fix the bits of a layer's weights."""
_PRECISIONS = ("float", "int16", *WIDTHS)
_FORM = "Give LAYERS=float or LAYERS=int16, such as 0,1=float, 5-9=int16 or 'decoder*=float'."


def parse_keep(keep: Keep | None) -> tuple[tuple[str, str], ...]:
    if isinstance(keep, Mapping):
        keep = [f"{layers}={precision}" for layers, precision in keep.items()]
    pairs: list[tuple[str, str]] = []
    for text in [keep] if isinstance(keep, str) else map(str, keep or ()):
        if not re.fullmatch(r"([^=]+=[^=,]+,?)+", text):
            raise InputError(f"cannot read --keep {text!r}", _FORM)
        for layers, given in re.findall(r"([^=]+)=([^=,]+),?", text):
            precision = given.strip().lower().replace("float32", "float")
            precision = re.sub(r"^(\d)[ -]?(bits?)?$", r"int\1", precision)
            if precision not in _PRECISIONS:
                raise InputError(
                    f"layers cannot be kept in {given!r}",
                    f"Choose one of {', '.join(_PRECISIONS)}.",
                )
            pairs += [(each.strip(), precision) for each in layers.split(",")]
    return tuple(pairs)


def kept_layers(graph: Graph, keep: Sequence[tuple[str, str]]) -> dict[int, str]:
    """By layer number. Where two choices name one layer, the later wins."""
    return {index: kept for pattern, kept in keep for index in _matching(graph, pattern)}


def _matching(graph: Graph, pattern: str) -> list[int]:
    """A number, a range, an operator, or a name in which `*` and `?` are wildcards."""
    numbers = sorted({index for node in graph.nodes for index in node.layers})
    if span := re.fullmatch(r"(\d+)\s*(?:(-)\s*(\d*))?", pattern):
        first = int(span[1])
        last = int(span[3] or max(numbers, default=0)) if span[2] else first
        found = [index for index in numbers if first <= index <= last]
    else:
        wild = pattern.replace("[", "[[]")
        found = [
            layer.index
            for layer in source_layers(graph)
            if layer.operator == pattern.upper() or fnmatchcase(layer.output.name, wild)
        ]
    if not found:
        raise InputError(
            f"--keep names {quoted(pattern)}, and the model has no such layer",
            "`nnkiln inspect` lists each layer's number, operator and name.",
        )
    return found
