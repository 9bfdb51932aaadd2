"""What every HVX kernel shares."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.backend.kernels.contract import Declined, Kernel, Op
from nnkiln.backend.lowering.core import Step
from nnkiln.ir import Array
from nnkiln.targets import Target

VECTOR = 128
LANES = 32
"""Words in a vector."""

CALL_PACKETS = 20


class HvxKernel(Kernel[Op]):
    """It may read all of any aligned vector that holds part of an operand."""

    alignment = VECTOR
    reads_lines = True
    scratch_type = "uint8_t"
    stack_bytes = 512 + 48 * VECTOR

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        self.name = f"hvx {step.op.name.replace('_', ' ')}"
        super().__init__(step, target, small_code)


def require_bytes(*dtypes: np.dtype[Any]) -> None:
    for dtype in dtypes:
        if dtype.name not in ("int8", "uint8"):
            raise Declined(f"it is {dtype.name}")


def suffix(dtype: np.dtype[Any]) -> str:
    """How an intrinsic's name spells a vector of these bytes."""
    return "ub" if dtype.kind == "u" else "b"


def widened(dtype: np.dtype[Any], value: str) -> str:
    """The even bytes as halfwords, and the odd ones, as a pair."""
    return f"Q6_Wuh_vzxt_Vub({value})" if dtype.kind == "u" else f"Q6_Wh_vsxt_Vb({value})"


def split_words(name: str, halfwords: str) -> tuple[list[str], list[str]]:
    """From a pair as `widened` gives: declarations, and the words of bytes 4j to 4j + 3."""
    lines = [
        f"const HVX_VectorPair {name}_{part} = Q6_Ww_vsxt_Vh(Q6_V_{half}_W({halfwords}));"
        for part, half in (("even", "lo"), ("odd", "hi"))
    ]
    return lines, [f"Q6_V_{h}_W({name}_{part})" for h in ("lo", "hi") for part in ("even", "odd")]


def vectors_in(nbytes: int) -> int:
    return -(-nbytes // VECTOR)


def padded(values: Array, axis: int, multiple: int, value: int = 0) -> Array:
    widths = [(0, 0)] * values.ndim
    widths[axis] = (0, -values.shape[axis] % multiple)
    return np.pad(values, widths, constant_values=value)


def as_bytes(values: Array) -> Array:
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8)
