"""The largest models that are read. Each limit is far above what a microcontroller can hold."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from nnkiln.ir import Graph, Shape
from nnkiln.ir.ops import Pool2D, Window

MAX_FILE_BYTES = 512 * 2**20
MAX_LAYERS = 20_000
MAX_TENSORS = 100_000
MAX_RANK = 8
MAX_TENSOR_ELEMENTS = 2**27
MAX_COMPUTED_ELEMENTS = 2**24
"""In a tensor that is no constant, and so must fit in RAM."""
MAX_ALL_COMPUTED_ELEMENTS = 2**29
MAX_SLIDE = 2**18
"""The height or width of an image, or the length of a signal, that a window slides along."""
MAX_SCALES = 2**21
"""Over the whole model, counting a tensor's scales once for each layer that reads it."""
MAX_FOLDED_ELEMENTS = 2**29
"""In all the constants that are computed while reading."""
MAX_NESTING = 8
"""For branches and loops inside one another."""
MAX_UNROLLED_LAYERS = 8_000
"""For one loop, counting those that fold away."""
MAX_VISITS = 60_000
"""Layers read, counting each round of a loop."""
MAX_WINDOW = 2**15 - 1
"""For a window's span and stride."""
MAX_ANCHORS = 2**20
MAX_DETECTIONS = 10_000
MAX_PROTOTXT_BYTES = 2**21

_LEAST_ROW_BYTES = 4096
"""Planning takes about as long for a shorter row."""

_file_bytes: ContextVar[int] = ContextVar("file_bytes", default=MAX_FILE_BYTES)


class Allowance(NamedTuple):
    """A limit that grows with the file, so that a small one cannot demand much work."""

    base: int
    per_byte: int

    def check(self, count: int, what: str) -> None:
        limit = self.base + self.per_byte * _file_bytes.get()
        if count > limit:
            raise LimitError(f"{count:,} {what}, and the limit for a file of its size is {limit:,}")


TENSOR_BYTES = Allowance(2**24, 2**8)
ALL_TENSOR_BYTES = Allowance(2**27, 2**10)
FOLDED_ELEMENTS = Allowance(2**26, 2**8)
OPERATIONS = Allowance(2**32, 2**20)
"""Multiplications, and the elements that pools read."""
WINDOW_BYTES = Allowance(2**29, 2**18)
"""The input rows under a window, counted again for each output row."""


@contextmanager
def reading_file(size: int) -> Iterator[None]:
    token = _file_bytes.set(size)
    try:
        yield
    finally:
        _file_bytes.reset(token)


def count_external_data(size: int) -> None:
    """Weights that lie in another file count as part of the one being read."""
    _file_bytes.set(_file_bytes.get() + size)


class LimitError(ValueError):
    """A model is past a limit."""


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise LimitError(f"{count:,} {what}, and the limit is {limit:,}")


def check_shape(shape: Shape, what: str) -> None:
    check_limit(len(shape), MAX_RANK, f"dimensions in {what}")
    check_limit(math.prod(shape), MAX_TENSOR_ELEMENTS, f"elements in {what}")


def check_work(graph: Graph) -> None:
    """Refuse a graph that would take long or much memory to plan, however small its file is."""
    computed = [*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)]
    for tensor in computed:
        check_limit(tensor.size, MAX_COMPUTED_ELEMENTS, f"elements in tensor {tensor.name[:80]!r}")
    total = sum(tensor.size for tensor in computed)
    check_limit(total, MAX_ALL_COMPUTED_ELEMENTS, "elements in all its computed tensors")
    operations = window_bytes = 0
    for node in graph.nodes:
        operations += node.op.macs(node)
        if isinstance(window := getattr(node.op, "window", None), Window):
            lengths = (*node.inputs[0].shape[1:3], *node.outputs[0].shape[1:3])
            check_limit(max(lengths), MAX_SLIDE, f"rows or columns in layer {node.layers[-1]}")
            (batch, rows, _, _), image = node.outputs[0].shape, node.inputs[0]
            taps = min(window.rows.taps, image.shape[1])
            row_bytes = max(image.nbytes // (batch * image.shape[1]), _LEAST_ROW_BYTES)
            window_bytes += batch * rows * taps * row_bytes
            if isinstance(node.op, Pool2D):
                operations += node.output.size * taps * min(window.columns.taps, image.shape[2])
    for tensor in computed:
        TENSOR_BYTES.check(tensor.nbytes, f"bytes in tensor {tensor.name[:80]!r}")
    ALL_TENSOR_BYTES.check(sum(t.nbytes for t in computed), "bytes in all its computed tensors")
    OPERATIONS.check(operations, "operations in a run")
    WINDOW_BYTES.check(window_bytes, "bytes in the rows that its windows read")
