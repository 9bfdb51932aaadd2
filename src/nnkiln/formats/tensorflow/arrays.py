"""The TensorArrays through which a loop reads and writes its time steps.

An array's items travel with its `flow`, which orders the accesses. Its handle is only its size.
"""

from __future__ import annotations

from nnkiln.formats.network import Value, stack
from nnkiln.formats.tensorflow.layer import Layer

Items = dict[int, Value]

OPERATORS = tuple(
    f"TensorArray{verb}V3" for verb in ("", "Gather", "Read", "Scatter", "Size", "Write")
)


def read_access(layer: Layer, items: Items) -> list[Value | Items]:
    def item(index: int) -> Value:
        if index not in items:
            raise ValueError(f"it reads item {index}, which nothing has written")
        return items[index]

    match layer.node.op.removeprefix("TensorArray").removesuffix("V3"):
        case "Size":
            return [layer[0].constant(max(layer.integer(0, "size"), max(items, default=-1) + 1))]
        case "Read":
            return [item(layer.integer(1, "index"))]
        case "Gather":
            return [stack([item(index) for index in layer.integers(1, "indices") or [0]], 0)]
        case "Write":
            return [items | {layer.integer(1, "index"): layer[2]}]
        case "Scatter":
            indices = layer.integers(1, "indices")
            if layer[2].shape[:1] != (len(indices),):
                raise ValueError(f"it has {len(indices)} indices for shape {layer[2].shape}")
            return [items | {index: layer[2][n] for n, index in enumerate(indices)}]
    return [layer[0], {}]
