"""Read a subgraph on given arguments: into its caller's nodes, or as a graph of its own."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from nnkiln.formats.limits import MAX_NESTING, MAX_VISITS, LimitError, check_limit
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.scope import Scope
from nnkiln.formats.tflite.variables import Variables
from nnkiln.ir import Node, Tensor

Argument = Tensor | Hashable
"""A value, or the key of a resource variable."""


def call(caller: Scope, number: int, arguments: Sequence[Argument]) -> list[Argument]:
    """Add a subgraph's layers to the caller's nodes, and give its results."""
    reading, callers = caller.reading, (*caller.callers, caller.number)
    if number in callers:
        raise ValueError(f"subgraph {number} calls itself")
    check_limit(len(callers), MAX_NESTING, "subgraphs inside one another")
    stored = reading.subgraph(number)
    reading.visits += 1 + len(arguments) // 8
    check_limit(reading.visits, MAX_VISITS, "layers once its loops are unrolled")
    scope = Scope(reading, number, caller.nodes, caller.variables, callers, caller.position)
    give(scope, stored.inputs, arguments)
    for position, layer in enumerate(stored.layers):
        try:
            scope.read_layer(position)
        except UnsupportedError as error:
            raise UnsupportedError(f"holding {layer.operator} {error}".strip()) from None
        except LimitError:
            raise
        except ValueError as error:
            where = f"in layer {position} of subgraph {number}, {layer.operator}"
            raise ValueError(f"{where}: {error}") from None
    return take(scope, stored.outputs)


def call_apart(
    caller: Scope, number: int, arguments: Sequence[Argument], held: Mapping[Hashable, Tensor]
) -> tuple[list[Node], list[Argument], Variables]:
    """Read a subgraph with nodes and variables of its own. The variables start as `held`."""
    apart = replace(caller, nodes=[], variables=Variables(dict(caller.variables.initial)))
    for key, value in held.items():
        apart.variables.assign(key, value)
    return apart.nodes, call(apart, number, arguments), apart.variables


def take(scope: Scope, indices: Sequence[int]) -> list[Argument]:
    return [scope.handles.get(index) or scope.tensor(index) for index in indices]


def give(scope: Scope, indices: Sequence[int], values: Sequence[Argument]) -> None:
    if len(indices) != len(values):
        raise ValueError(f"it passes {len(values)} tensors where {len(indices)} are expected")
    for index, value in zip(indices, values, strict=True):
        if isinstance(value, Tensor):
            scope.bind(index, value)
        else:
            scope.handles[index] = value


def as_condition(values: Sequence[Argument]) -> Tensor:
    match values:
        case [Tensor() as condition] if condition.dtype.kind == "b" and condition.size == 1:
            return condition
    raise ValueError("its condition is not one bool")
