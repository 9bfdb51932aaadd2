"""Build a canonical graph from any format, with operations that work as NumPy's do.

An importer makes a `Network`, turns each layer into operations on `Value`s, and calls `finish`.
Constants fold at once, transposes are put off until data must move, and `finish` folds batch
normalization and biases into weights and fuses activations. Operations raise ValueError for
operands that do not suit, UnsupportedError for types that they lack, and LimitError.
"""

from nnkiln.formats.network.graphs import finish
from nnkiln.formats.network.matrices import matmul
from nnkiln.formats.network.movement import (
    arange,
    broadcast_to,
    concatenate,
    pad,
    pad_axis,
    split,
    stack,
    take,
    tile,
)
from nnkiln.formats.network.nodes import Network
from nnkiln.formats.network.reductions import cumulative_sum, first_position, reduce, softmax
from nnkiln.formats.network.values import Value, apply, clip, constant, placeholder, where
from nnkiln.formats.network.windows import average_pool, convolve, convolve_transposed, max_pool

__all__ = [
    "Network",
    "Value",
    "apply",
    "arange",
    "average_pool",
    "broadcast_to",
    "clip",
    "concatenate",
    "constant",
    "convolve",
    "convolve_transposed",
    "cumulative_sum",
    "finish",
    "first_position",
    "matmul",
    "max_pool",
    "pad",
    "pad_axis",
    "placeholder",
    "reduce",
    "softmax",
    "split",
    "stack",
    "take",
    "tile",
    "where",
]
