"""The largest models that are read. Each limit is far above what a microcontroller can hold."""

import math

from nnkiln.ir import Graph, Shape
from nnkiln.ir.ops import Window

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
    for node in graph.nodes:
        if isinstance(getattr(node.op, "window", None), Window):
            lengths = (*node.inputs[0].shape[1:3], *node.outputs[0].shape[1:3])
            check_limit(max(lengths), MAX_SLIDE, f"rows or columns in layer {node.layers[-1]}")
