"""Branches and loops that only run time can decide, as nodes that hold graphs.

Variables that the subgraphs use are passed in and out like their other values.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.calls import Argument, as_condition, call_apart
from nnkiln.formats.tflite.scope import Scope
from nnkiln.ir import Graph, Node, Tensor
from nnkiln.ir.ops.control import If, While


def nest_branches(
    scope: Scope, condition: Tensor, numbers: tuple[int, int], arguments: Sequence[Argument]
) -> list[Argument]:
    passed = [n for n, a in enumerate(arguments) if isinstance(a, Tensor) and a.data is None]
    held = _variables_used(scope, numbers, arguments, passed)
    graphs = []
    for number in numbers:
        inputs, nodes, results, left = _read(scope, number, arguments, passed, held)
        graphs.append(Graph(inputs, _tensors([*results, *left]), nodes))
    _check_alike(graphs[0].outputs, graphs[1].outputs, "whose branches give different shapes")
    operands = _tensors([condition, *(arguments[n] for n in passed), *held.values()])
    return _add(scope, If(*graphs), operands, graphs[0].outputs, held)


def nest_loop(scope: Scope, numbers: tuple[int, int], start: Sequence[Argument]) -> list[Argument]:
    body = scope.reading.subgraph(numbers[1])
    if not len(start) == len(body.inputs) == len(body.outputs):
        raise ValueError("its body does not take and give as many tensors as it does")
    # A constant that the body only hands on stays one, so that it can be a layer's weights.
    passed = [
        n
        for n, value in enumerate(start)
        if body.inputs[n] != body.outputs[n] or (isinstance(value, Tensor) and value.data is None)
    ]
    held = _variables_used(scope, numbers, start, passed)
    inputs, nodes, results, left = _read(scope, numbers[0], start, passed, held)
    if tuple(left) != inputs[len(passed) :]:
        raise UnsupportedError("whose condition changes a variable")
    condition = Graph(inputs, (as_condition(results),), nodes)
    inputs, nodes, results, left = _read(scope, numbers[1], start, passed, held)
    outputs = _tensors([*(results[n] for n in passed), *left])
    _check_alike(inputs, outputs, "whose tensors change shape from round to round")
    operands = _tensors([*(start[n] for n in passed), *held.values()])
    ends = _add(scope, While(condition, Graph(inputs, outputs, nodes)), operands, operands, held)
    changed = dict(zip(passed, ends, strict=True))
    return [changed.get(n, value) for n, value in enumerate(start)]


def _variables_used(
    scope: Scope, numbers: tuple[int, int], arguments: Sequence[Argument], passed: Sequence[int]
) -> dict[Hashable, Tensor]:
    """What the variables that the subgraphs touch hold now. A trial reading finds them."""
    held: dict[Hashable, Tensor] = {}
    for number in numbers:
        *_, variables = call_apart(scope, number, _with_parameters(arguments, passed), {})
        held |= {key: scope.variables.read(key, like) for key, like in variables.held().items()}
    return held


def _read(
    scope: Scope,
    number: int,
    arguments: Sequence[Argument],
    passed: Sequence[int],
    held: Mapping[Hashable, Tensor],
) -> tuple[tuple[Tensor, ...], tuple[Node, ...], list[Argument], list[Tensor]]:
    """Give a subgraph's inputs, nodes and results, and what it leaves in the variables."""
    arguments = _with_parameters(arguments, passed)
    own = {key: replace(value, data=None) for key, value in held.items()}
    nodes, results, variables = call_apart(scope, number, arguments, own)
    inputs = _tensors([*(arguments[n] for n in passed), *own.values()])
    return inputs, tuple(nodes), results, [variables.held()[key] for key in held]


def _add(
    scope: Scope,
    op: If | While,
    operands: tuple[Tensor, ...],
    likenesses: Sequence[Tensor],
    held: Mapping[Hashable, Tensor],
) -> list[Argument]:
    """Add the node, assign its last outputs to the variables, and give the others."""
    outputs = tuple(replace(tensor, data=None) for tensor in likenesses)
    if not outputs:
        raise ValueError("it has no outputs")
    scope.nodes.append(Node(op, operands, outputs, (scope.position,)))
    count = len(outputs) - len(held)
    for key, value in zip(held, outputs[count:], strict=True):
        scope.variables.assign(key, value)
    return list(outputs[:count])


def _with_parameters(arguments: Sequence[Argument], passed: Sequence[int]) -> list[Argument]:
    tensors = _tensors([arguments[n] for n in passed])
    parameters = {n: replace(t, data=None) for n, t in zip(passed, tensors, strict=True)}
    return [parameters.get(n, argument) for n, argument in enumerate(arguments)]


def _tensors(values: Sequence[Argument]) -> tuple[Tensor, ...]:
    tensors = tuple(v for v in values if isinstance(v, Tensor) and v.size and v.dtype != "float16")
    if len(tensors) < len(values):
        raise UnsupportedError("that passes a resource, float16 or an empty tensor at run time")
    return tensors


def _check_alike(first: Sequence[Tensor], second: Sequence[Tensor], complaint: str) -> None:
    if [tensor.dtype for tensor in first] != [tensor.dtype for tensor in second]:
        raise ValueError("its subgraphs disagree about the number or types of their tensors")
    if [tensor.shape for tensor in first] != [tensor.shape for tensor in second]:
        raise UnsupportedError(complaint)
