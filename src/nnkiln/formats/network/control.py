"""Branches and loops. One that stays in the graph is a node that holds graphs of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnkiln.formats.limits import MAX_UNROLLED_LAYERS
from nnkiln.formats.network.graphs import tidy
from nnkiln.formats.network.movement import broadcast_to, stack, take
from nnkiln.formats.network.nodes import Network
from nnkiln.formats.network.values import Value
from nnkiln.formats.reading import UnsupportedError
from nnkiln.ir import Graph, Node, Tensor
from nnkiln.ir.ops import UpdateSlice
from nnkiln.ir.ops.control import If, While

Values = list[Value]
Step = Callable[[Values, Values], tuple[Values, Values]]
"""From the state and a frame of each input, to the next state and a frame of each output."""


def branch(condition: Value, then: Callable[[], Values], otherwise: Callable[[], Values]) -> Values:
    network = condition.network
    parts = [_record(network, (), side) for side in (then, otherwise)]
    _check_alike(parts[0].outputs, parts[1].outputs, "whose branches give different shapes")
    taken = _taken(parts)
    op = If(*(_closed(part, taken) for part in parts))
    results = network.add(op, [condition.laid(), *taken], *(t.dtype for t in parts[0].outputs))
    return [Value.of(network, tensor) for tensor in results]


def repeat_while(
    condition: Callable[[Values], Value], body: Callable[[Values], Values], start: Values
) -> Values:
    network = start[0].network
    if not all(value.size for value in start):
        raise UnsupportedError("that carries an empty tensor")
    own = tuple(Tensor(network.name, value.shape, value.dtype) for value in start)
    values = [Value.of(network, tensor) for tensor in own]
    test = _record(network, own, lambda: [condition(values)])
    turn = _record(network, own, lambda: body(values))
    _check_alike(own, turn.outputs, "whose tensors change shape from round to round")
    taken = _taken([test, turn])
    op = While(_closed(test, taken), _closed(replace(turn, outputs=turn.outputs + taken), taken))
    operands = [*(value.laid() for value in start), *taken]
    results = network.add(op, operands, *(tensor.dtype for tensor in operands))
    return [Value.of(network, tensor) for tensor in results[: len(start)]]


def scan(
    step: Step,
    state: Values,
    inputs: Values,
    reads_backward: Sequence[bool],
    writes_backward: Sequence[bool],
) -> tuple[Values, Values]:
    """Step along the inputs' first axis. Give the last state, and the outputs' frames stacked.

    The steps are unrolled, unless that would make too many layers.
    """
    network, count = inputs[0].network, inputs[0].shape[0]
    if not count or any(value.shape[0] != count for value in inputs):
        raise ValueError("its sequences are empty, or differ in length")
    made: list[Values] = []
    for turn in range(count):
        before = len(network.nodes)
        pairs = zip(inputs, reads_backward, strict=True)
        following, frames = step(
            state, [x[count - 1 - turn if back else turn] for x, back in pairs]
        )
        if turn == 1 and (len(network.nodes) - before) * count > MAX_UNROLLED_LAYERS:
            return _looped(step, state, inputs, reads_backward, writes_backward, made[0])
        state = following
        made.append(frames)
    columns = zip(zip(*made, strict=True), writes_backward, strict=True)
    return state, [stack(frames[:: -1 if back else 1], 0) for frames, back in columns]


def _looped(
    step: Step,
    state: Values,
    inputs: Values,
    reads_backward: Sequence[bool],
    writes_backward: Sequence[bool],
    first: Values,
) -> tuple[Values, Values]:
    """Go on from the second step, given the frames that the first made."""
    count, kept = inputs[0].shape[0], len(state)

    def body(values: Values) -> Values:
        turn, *rest = values
        places = (turn, count - 1 - turn)
        frames = [take(x, places[back], 0) for x, back in zip(inputs, reads_backward, strict=True)]
        following, results = step(rest[:kept], frames)
        for whole, frame, back in zip(rest[kept:], results, writes_backward, strict=True):
            corner = places[back] * np.eye(whole.rank)[0]
            operands = [whole.laid(), frame.unsqueeze(0).laid(), corner.laid()]
            following.append(Value.of(turn.network, turn.network.add(UpdateSlice(), operands)[0]))
        return [turn + 1, *following]

    wholes = [broadcast_to(frame, (count, *frame.shape)) for frame in first]
    start = [inputs[0].constant(1, np.int32), *state, *wholes]
    _, *ends = repeat_while(lambda values: values[0] < count, body, start)
    return ends[:kept], ends[kept:]


def _record(network: Network, inputs: tuple[Tensor, ...], build: Callable[[], Values]) -> Graph:
    """Its nodes may read tensors of the graph round it."""
    with network.apart() as nodes:
        outputs = tuple(value.laid() for value in build())
    if not all(tensor.size for tensor in outputs) or not outputs:
        raise UnsupportedError("that passes an empty tensor at run time")
    return Graph(inputs, outputs, tuple(nodes))


def _taken(parts: Sequence[Graph]) -> tuple[Tensor, ...]:
    """What the parts read of the graph round them."""
    return tuple(
        dict.fromkeys(
            tensor
            for part in parts
            for tensor in (*part.consumers, *part.outputs)
            if tensor.data is None and tensor not in part.producers and tensor not in part.inputs
        )
    )


def _closed(part: Graph, taken: tuple[Tensor, ...]) -> Graph:
    own = {tensor: replace(tensor) for tensor in (*part.inputs, *taken)}

    def renamed(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(own.get(tensor, tensor) for tensor in tensors)

    nodes = tuple(Node(n.op, renamed(n.inputs), n.outputs, n.layers) for n in part.nodes)
    return tidy(Graph(tuple(own.values()), renamed(part.outputs), nodes))


def _check_alike(first: Sequence[Tensor], second: Sequence[Tensor], complaint: str) -> None:
    if [tensor.dtype for tensor in first] != [tensor.dtype for tensor in second]:
        raise ValueError("its subgraphs disagree about the number or types of their tensors")
    if [tensor.shape for tensor in first] != [tensor.shape for tensor in second]:
        raise UnsupportedError(complaint)
