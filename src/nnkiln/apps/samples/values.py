"""Whether an array suits a model's input, in shape and in type."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from nnkiln.ir import Array, Shape, Tensor
from nnkiln.support.errors import InputError

Sample = tuple[Array, ...]
"""One array for each of a model's inputs."""


def conform_sample(arrays: Sequence[ArrayLike], inputs: Sequence[Tensor]) -> Sample:
    """Give the arrays in the inputs' types and shapes, or say why they do not suit."""
    if len(arrays) != len(inputs):
        raise InputError(
            f"the model takes {len(inputs)} input(s), and was given {len(arrays)}", *wanted(inputs)
        )
    sample = []
    for index, (given, tensor) in enumerate(zip(arrays, inputs, strict=True)):
        array = np.asarray(given)
        if is_stack(array.shape, tensor) is not False:
            raise InputError(f"input {index} has the shape {array.shape}", *wanted([tensor]))
        sample.append(convert(array, tensor, f"input {index}").reshape(tensor.shape))
    return tuple(sample)


def is_stack(shape: Shape, tensor: Tensor) -> bool | None:
    """Whether `shape` is of several samples or of one; None if it does not suit at all.

    Axes of length 1 may be left out, as datasets usually do with the batch and a lone channel.
    """
    if shape == tensor.shape or shape[1:] == tensor.shape:
        return shape != tensor.shape
    if squeezed(shape) == squeezed(tensor.shape):
        return False
    return True if shape and squeezed(shape[1:]) == squeezed(tensor.shape) else None


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def convert(array: Array, tensor: Tensor, source: str) -> Array:
    """Change only the width or byte order of a type; never guess at a quantization."""
    if array.dtype.kind == tensor.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return array.astype(tensor.dtype, copy=False)
    if array.dtype.kind == tensor.dtype.kind:
        converted = array.astype(tensor.dtype, copy=False)
        if converted is array or np.array_equal(converted, array):
            return converted
        raise InputError(
            f"{source} has values that do not fit in {tensor.dtype}", *wanted([tensor])
        )
    advice = []
    if tensor.quantization:
        advice = [f"Quantize real values as round(x / {tensor.scale:.9g}) {tensor.zero_point:+}."]
    raise InputError(f"{source} holds {array.dtype} values", *wanted([tensor]), *advice)


def wanted(inputs: Sequence[Tensor]) -> list[str]:
    return [f"The input {each.name!r} is {each.dtype} of shape {each.shape}." for each in inputs]
