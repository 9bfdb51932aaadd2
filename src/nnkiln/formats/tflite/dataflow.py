"""Check that a subgraph's layers form a graph, and find those that some outputs need."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nnkiln.formats.limits import MAX_SCALES, check_limit
from nnkiln.formats.tflite.container import OMITTED, StoredGraph
from nnkiln.formats.tflite.operators import IMPORTERS
from nnkiln.support.names import quoted


def check_dataflow(stored: StoredGraph) -> None:
    """Check that each tensor is written once, before it is read."""
    tensors = stored.tensors
    ready = {
        index
        for index, tensor in enumerate(tensors)
        if tensor.data.size or tensor.storage or tensor.variable or 0 in tensor.shape
    }
    empty = {index for index in ready if not tensors[index].data.size}

    def write(indices: tuple[int, ...], writer: str) -> None:
        for index in indices:
            if index in ready and index not in empty:
                name = quoted(tensors[index].name)
                raise ValueError(f"{writer} writes tensor {name}, which already has a value")
            ready.add(index)
            empty.discard(index)

    def read(indices: tuple[int, ...], reader: str) -> None:
        for index in indices:
            if index != OMITTED and index not in ready:
                name = quoted(tensors[index].name)
                raise ValueError(f"{reader} reads tensor {name} before it has a value")

    scales = 0
    write(stored.inputs, "the model's caller")
    for position, layer in enumerate(stored.layers):
        # An operator that we do not know may take scratch memory as an input, as NPUs' do.
        if layer.operator in IMPORTERS:
            read(layer.inputs, f"layer {position} ({layer.operator})")
        write(layer.outputs, f"layer {position} ({layer.operator})")
        scales += sum(tensors[index].scales.size for index in layer.inputs if index != OMITTED)
    read(stored.outputs, "the model's caller")
    check_limit(scales, MAX_SCALES, "scales in its layers")


def needed_layers(stored: StoredGraph, given: Collection[int], wanted: Sequence[int]) -> list[int]:
    """The positions of the layers that compute `wanted` from `given`, in this or a later run."""
    writers: dict[int, list[int]] = {}
    for position, layer in enumerate(stored.layers):
        written = layer.inputs[:1] if layer.operator == "ASSIGN_VARIABLE" else layer.outputs
        for index in written:
            writers.setdefault(index, []).append(position)
    needed = {n for n, layer in enumerate(stored.layers) if layer.operator == "CALL_ONCE"}
    handles = [n for n, layer in enumerate(stored.layers) if layer.operator == "VAR_HANDLE"]
    aliases: dict[object, list[int]] = {}
    for position in handles:
        aliases.setdefault(stored.layers[position].variable, []).extend(
            stored.layers[position].outputs
        )
    seen, waiting = set(given), list(wanted)
    while waiting:
        index = waiting.pop()
        if index in seen:
            continue
        seen.add(index)
        for position in set(writers.get(index, ())) - needed:
            needed.add(position)
            layer = stored.layers[position]
            waiting += layer.inputs
            if layer.operator == "VAR_HANDLE":
                waiting += aliases.pop(layer.variable, ())
    return sorted(needed)
