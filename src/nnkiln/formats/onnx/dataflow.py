"""Which nodes a graph's outputs need, and in what order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from nnkiln.support.names import quoted


def names_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from the graphs round them."""
    names = [name for name in node.input if name]
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {name for inner in graph.node for name in inner.output}
        own.update(each.name for each in (*graph.input, *graph.initializer))
        read = [name for inner in graph.node for name in names_read(inner)]
        names += [name for name in (*read, *(o.name for o in graph.output)) if name not in own]
    return names


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], given: Collection[str], outputs: Iterable[str]
) -> list[int]:
    """Positions, in the file's order if the nodes can run in that, as the format demands."""
    writers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if writers.setdefault(name, position) != position:
                raise ValueError(f"two layers write tensor {quoted(name)}")

    def writers_of(names: Iterable[str]) -> list[int]:
        return [writers[name] for name in names if name in writers and name not in given]

    earlier: dict[int, list[int]] = {}
    waiting = writers_of(outputs)
    while waiting:
        if (position := waiting.pop()) not in earlier:
            earlier[position] = writers_of(names_read(nodes[position]))
            waiting += earlier[position]
    if all(max(before, default=-1) < position for position, before in earlier.items()):
        return sorted(earlier)
    try:
        return list(TopologicalSorter(dict(sorted(earlier.items()))).static_order())
    except CycleError:
        raise ValueError("its layers form a cycle") from None
