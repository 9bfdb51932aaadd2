"""Lower a whole graph, by the rule for each of its nodes."""

from __future__ import annotations

from dataclasses import replace

from nnkiln.backend.lowering.builder import RULES, Builder
from nnkiln.backend.lowering.core import CoreGraph
from nnkiln.backend.lowering.elision import elide_copies
from nnkiln.backend.lowering.merging import merge_steps
from nnkiln.backend.lowering.state import store_state
from nnkiln.backend.lowering.views import Buffer, View
from nnkiln.ir import Graph, Node, Operator, Tensor
from nnkiln.ir.ops import Reshape
from nnkiln.ir.ops.offloaded import Offloaded
from nnkiln.support.errors import InputError


def lower(graph: Graph) -> CoreGraph:
    missing = [node for node in graph.nodes if _kind(node) not in RULES]
    if missing:
        raise InputError(
            "some layers cannot be compiled",
            *(f"layer {node.layers[-1]} ({node.name}): {node.op.name}" for node in missing),
        )
    builder = Builder()
    inputs = tuple(builder.view(tensor) for tensor in graph.inputs)
    for state in graph.state:
        tensor = state.current
        buffer = Buffer(tensor.name, tensor.dtype, tensor.size, initial=state.initial)
        builder.alias(tensor, buffer.whole(tensor.shape))
    for node in graph.nodes:
        RULES[_kind(node)](builder, node, node.op)
    homes = tuple(builder.view(state.current) for state in graph.state)
    results = [_detached(builder, tensor) for tensor in graph.outputs] + [
        home if builder.view(state.next) == home else _detached(builder, state.next)
        for state, home in zip(graph.state, homes, strict=True)
    ]
    lowered = CoreGraph(inputs, tuple(results), tuple(builder.steps), homes)
    stored = store_state(elide_copies(merge_steps(lowered)), graph.state)
    return replace(stored, state=(*homes, *builder.state))


def _kind(node: Node) -> type[Operator]:
    """One rule serves the jobs of every family of NPUs."""
    return Offloaded if isinstance(node.op, Offloaded) else type(node.op)


def _detached(builder: Builder, tensor: Tensor) -> View:
    """A result is copied out of flash, out of state that will change, or out of a larger buffer."""
    view = builder.view(tensor)
    buffer = view.buffer
    if buffer.data is None and buffer.initial is None and view.size == buffer.size:
        return view
    node = Node(Reshape(tensor.shape), (tensor,), (tensor,), layers=())
    copy = builder.temporary(node, view.shape, view.dtype)
    builder.copy(node, view, copy)
    return copy
