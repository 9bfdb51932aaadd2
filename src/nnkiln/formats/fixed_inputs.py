"""Inputs that the user makes constants, with --fix-input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from nnkiln.formats.selection import find_names, spelled
from nnkiln.ir import Array, Tensor
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted


def parse_value(name: str, given: ArrayLike) -> Array:
    """Text has numbers, `true` or `false`, with commas and perhaps brackets."""
    try:
        if isinstance(given, str):
            words = given.lower().replace("[", "").replace("]", "").strip("() ").split(",")
            given = [_number(word.strip()) for word in words]
        values = np.asarray(given)
    except ValueError:
        values = np.asarray(None)
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"--fix-input gives {quoted(name)} a value of the wrong type",
            "Give a number, true or false, or a list such as 1,2,3. For text, give its index.",
        )
    return values


def _number(word: str) -> float:
    if word in ("true", "false"):
        return word == "true"
    return int(word) if word.lstrip("+-").isdecimal() else float(word)


def fix_inputs(
    inputs: Sequence[Tensor], values: Mapping[str, Array], source: str
) -> dict[Tensor, Tensor]:
    """The constant that replaces each input that is named."""
    fixed = {}
    for name, given in values.items():
        for position in find_names([name], [tensor.name for tensor in inputs], "input", source):
            fixed[inputs[position]] = _constant(inputs[position], given, source)
    return fixed


def _constant(tensor: Tensor, given: Array, source: str) -> Tensor:
    what = f"--fix-input gives {quoted(tensor.name)} of {source} a value of the wrong"
    if given.size != tensor.size or (given.ndim > 1 and given.shape != tensor.shape):
        raise InputError(
            f"{what} shape",
            f"The input's is {spelled(tensor.shape)}, and the value's {spelled(given.shape)}.",
        )
    with np.errstate(all="ignore"):
        data = given.astype(tensor.dtype)
    lost = np.isfinite(data) != np.isfinite(given) if tensor.dtype.kind == "f" else data != given
    if lost.any():
        raise InputError(
            f"{what} type", f"The input is {tensor.dtype}, which cannot hold {given[lost][0]}."
        )
    return replace(tensor, data=data.reshape(tensor.shape))
