"""The order of the colours in the pictures that a model takes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from nnkiln.ir import Graph, Tensor
from nnkiln.support.errors import InputError


def with_channel_order(graph: Graph, order: str | None) -> Graph:
    """Mark the inputs. That changes how pictures are fed, and nothing that the model computes."""
    if order is None:
        return graph
    if order.lower() not in ("rgb", "bgr"):
        raise InputError(f"--channel-order cannot be {order!r}", "Choose rgb or bgr.")
    marked = {tensor: replace(tensor, bgr=order.lower() == "bgr") for tensor in graph.inputs}

    def swapped(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return tuple(marked.get(tensor, tensor) for tensor in tensors)

    return replace(
        graph,
        inputs=swapped(graph.inputs),
        outputs=swapped(graph.outputs),
        nodes=tuple(replace(node, inputs=swapped(node.inputs)) for node in graph.nodes),
        state=tuple(replace(s, next=marked.get(s.next, s.next)) for s in graph.state),
    )
