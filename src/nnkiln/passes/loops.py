"""Roll the steps of a recurrence that has been written out back into a loop."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import groupby

import numpy as np

from nnkiln.ir import Graph, Node, Shape, State, Tensor, ops
from nnkiln.ir.ops.scan import Scan, Strided
from nnkiln.passes.lists import join_parts_once
from nnkiln.passes.repeats import Origins, Repeat, find_repeats


def roll_loops(graph: Graph) -> Graph:
    """Replace each run of equal steps by one counted loop.

    What a step leaves for the next is the state of the loop's body. What other layers read of the
    steps is stacked, and a concatenation of its rows becomes a part of that stack.
    """
    repeats = find_repeats(graph)
    if not repeats:
        return graph
    rolled = {tensor for repeat in repeats for node in repeat.nodes for tensor in node.outputs}
    read = [tensor for repeat in repeats for tensor in repeat.reads]
    rest = tuple(node for node in graph.nodes if rolled.isdisjoint(node.outputs))
    others = _computing([*graph.results, *read], join_parts_once(replace(graph, nodes=rest)).nodes)
    wanted = {*graph.results, *read, *(tensor for node in others for tensor in node.inputs)}
    made = [node for repeat in repeats for node in _loop(graph, repeat, wanted)]
    stacks = {t for node in made if isinstance(node.op, Scan) for t in node.outputs}
    nodes = _joined_rows(_computing(graph.results, [*others, *made]), stacks)
    return replace(graph, nodes=_computing(graph.results, list(nodes)))


def _computing(results: Iterable[Tensor], nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Those of the nodes that the results need, in an order in which they can run."""
    writers = {tensor: node for node in nodes for tensor in node.outputs}
    done, waiting = dict[Node, None](), [writers[t] for t in results if t in writers][::-1]
    while waiting:
        before = [writers[t] for t in waiting[-1].inputs if t in writers and writers[t] not in done]
        if before:
            waiting += reversed(before)
        else:
            done[waiting.pop()] = None
    return tuple(done)


def _like(tensor: Tensor, shape: Shape) -> Tensor:
    return Tensor(tensor.name, shape, tensor.dtype, tensor.quantization)


def _loop(graph: Graph, repeat: Repeat, wanted: Set[Tensor]) -> Iterator[Node]:
    """The second step serves as the body, since its state is what the first one wrote."""
    rounds, body = len(repeat.steps), repeat.steps[1]
    columns = list(zip(*(step.tensors for step in repeat.steps), strict=True))
    layers = tuple(sorted({layer for node in repeat.nodes for layer in node.layers}))
    state = [(columns[n][0], columns[n][1], start) for n, start in repeat.carried.items()]
    inputs, sequences = [], []
    for n, (source, op) in repeat.scanned.items():
        tensor = body.inputs[n]
        if all(step.inputs[n] is source for step in repeat.steps):
            state.append((tensor, tensor, tensor))
            continue
        inputs.append(tensor)
        sequences.append(_like(source, op.shape))
        yield Node(op, (source,), (sequences[-1],), layers[:1])
    ends = [n for n in repeat.carried if wanted & {*columns[n]} == {columns[n][-1]}]
    stacked = [c for n, c in enumerate(columns) if n not in ends and not wanted.isdisjoint(c)]
    stacks = [_like(column[-1], (rounds, *column[-1].shape)) for column in stacked]
    given = {*inputs, *(current for current, _, _ in state)}
    outputs = tuple(column[1] for column in stacked)
    nodes = _computing(
        [*(after for _, after, _ in state), *outputs],
        [node for node in graph.nodes if given.isdisjoint(node.outputs)],
    )
    states = tuple(State(old, new, np.zeros(old.shape, old.dtype)) for old, new, _ in state)
    kept = tuple(map(list(repeat.carried).index, ends))
    yield Node(
        Scan(Graph(tuple(inputs), outputs, nodes, states), rounds, kept),
        (*sequences, *(start for _, _, start in state)),
        (*stacks, *(columns[n][-1] for n in ends)),
        layers,
    )
    for stack, column in zip(stacks, stacked, strict=True):
        for row, tensor in enumerate(column):
            op = Strided(row * tensor.size, (tensor.size,), (1,), tensor.shape)
            yield Node(op, (stack,), (tensor,), layers[-1:])


def _joined_rows(nodes: Sequence[Node], stacks: Set[Tensor]) -> Iterator[Node]:
    origins = Origins()
    for node in nodes:
        for each in _rejoined(node, origins, stacks):
            origins.add(each)
            yield each


def _rejoined(node: Node, origins: Origins, stacks: Set[Tensor]) -> Iterator[Node]:
    """Take a concatenation's neighbouring parts of one stack at once."""
    if not isinstance(node.op, ops.Concatenation):
        yield node
        return
    parts, axis = list[Tensor](), node.op.axis
    for source, neighbours in groupby(node.inputs, origins.source):
        group, op = list(neighbours), None
        if source in stacks and len(group) > 1 and source.quantization == node.output.quantization:
            op = origins.taking(np.concatenate([origins.addresses(t) for t in group], axis))
        if op is None:
            parts += group
        elif len(group) == len(node.inputs):
            yield replace(node, op=op, inputs=(source,))
            return
        else:
            parts.append(_like(source, op.shape))
            yield Node(op, (source,), (parts[-1],), node.layers)
    yield replace(node, inputs=tuple(parts))
