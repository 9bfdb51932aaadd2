"""From the numbers in a file to the values that an input stores."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast, get_args

import numpy as np

from nnkiln.apps.samples.values import convert, wanted
from nnkiln.ir import Array, Tensor
from nnkiln.ir.ops import quantize_values
from nnkiln.support.errors import InputError
from nnkiln.support.options import Resize

Numbers = float | Sequence[float] | str
"""One number, or one for each channel, or text such as "123.7,116.3,103.5"."""


@dataclass(frozen=True)
class Preprocessing:
    """A value becomes `(x - mean) / std`. Each has one number, one for each channel, or none."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    resize: Resize = "stretch"
    sample_rate: int | None = None
    """That sound is resampled to."""
    overlapping: bool = False
    """Windows of sound overlap by half, so that a word on one's edge is whole in the next."""

    @classmethod
    def parse(
        cls, mean: Numbers | None = None, std: Numbers | None = None, resize: str = "stretch"
    ) -> Preprocessing:
        if resize not in get_args(Resize):
            raise InputError(f"cannot resize by {resize!r}", "Choose stretch, crop or letterbox.")
        parsed = cls(_numbers(mean, "mean"), _numbers(std, "std"), cast(Resize, resize))
        if 0 in parsed.std:
            raise InputError("the std cannot be 0", "Values are divided by it.")
        return parsed

    @property
    def normalizes(self) -> bool:
        return bool(self.mean or self.std)

    @property
    def formula(self) -> str:
        mean, std = (",".join(f"{n:g}" for n in each) for each in (self.mean, self.std))
        return f"(x - {mean or 0}) / {std or 1}"

    def store(self, reals: Array, tensor: Tensor, source: str, axis: int | None = None) -> Array:
        """Normalize real values, and quantize them as `tensor` asks. `axis` is the channels'."""
        values = reals.reshape(tensor.shape)
        with np.errstate(all="ignore"):
            if self.normalizes:
                mean = _along(self.mean or (0.0,), tensor, axis)
                values = (values - mean) / _along(self.std or (1.0,), tensor, axis)
            if tensor.dtype.kind == "f":
                return np.asarray(values).astype(tensor.dtype)
            if np.isnan(values).any():
                raise InputError(f"{source} has a NaN, which {tensor.dtype} cannot hold")
            if tensor.quantization:
                return quantize_values(values, tensor)
            whole = np.asarray(values).astype(tensor.dtype)
        if not np.array_equal(whole, values):
            raise InputError(
                f"{source} has values that do not fit in {tensor.dtype}", *wanted([tensor])
            )
        return whole

    def adapt(self, array: Array, tensor: Tensor, source: str) -> Array:
        """For a quantized input, numbers are its stored values unless they are to be normalized."""
        if array.dtype.kind not in "biuf":
            raise InputError(f"{source} holds {array.dtype} values", *wanted([tensor]))
        if self.normalizes or not tensor.quantization:
            return self.store(array, tensor, source)
        try:
            return convert(array, tensor, source).reshape(tensor.shape)
        except InputError as error:
            advice = "To have them taken as real values and quantized, give --mean or --std (1)."
            raise InputError(error.summary, *error.details, advice) from None


def _numbers(given: Numbers | None, what: str) -> tuple[float, ...]:
    if given is None:
        return ()
    try:
        items = re.split(r"\s*[,\s]\s*", given.strip(" ()[]")) if isinstance(given, str) else given
        numbers = tuple(map(float, np.ravel(items)))
    except (TypeError, ValueError):
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise InputError(
            f"the {what} cannot be {given!r}",
            "Give one number, or one for each channel, as in 123.7,116.3,103.5.",
        )
    return numbers


def _along(numbers: tuple[float, ...], tensor: Tensor, axis: int | None) -> Array:
    """Shape the numbers to broadcast along `axis`, or else the last axis that is as long."""
    if len(numbers) == 1:
        return np.array(numbers[0])
    axes = [n for n, length in enumerate(tensor.shape) if length == len(numbers)]
    if not axes or (axis is not None and axis not in axes):
        raise InputError(
            f"the mean or std has {len(numbers)} numbers, but the input has not as many channels",
            *wanted([tensor]),
            "Give one number, or one for each channel. The decimal mark is a point.",
        )
    later = len(tensor.shape) - 1 - (axes[-1] if axis is None else axis)
    return np.reshape(numbers, (-1, *[1] * later))
