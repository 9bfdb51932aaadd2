"""Operators that run other code: nested graphs, or the user's own C."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nnkiln.ir import Array, Graph, Node, Operator, Shape, Tensor
from nnkiln.ir.ops.interpreter import Interpreter
from nnkiln.support.errors import InputError

MOST_ROUNDS = 20_000
"""The interpreter takes a longer loop for endless. Generated code has no such limit."""


def _macs(graph: Graph) -> int:
    return sum(node.op.macs(node) for node in graph.nodes)


@dataclass(frozen=True, eq=False)
class If(Operator):
    """The first input chooses a branch, which is given the others. Neither has state."""

    name = "IF"

    then: Graph
    otherwise: Graph

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return tuple(tensor.shape for tensor in self.then.outputs)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return Interpreter(self.then if values[0].item() else self.otherwise).run(values[1:])

    def macs(self, node: Node) -> int:
        return max(_macs(self.then), _macs(self.otherwise))

    def effort(self, node: Node) -> float:
        return math.inf


@dataclass(frozen=True, eq=False)
class While(Operator):
    """Both graphs take all the inputs, and the body gives new values for them."""

    name = "WHILE"

    condition: Graph
    body: Graph

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return tuple(tensor.shape for tensor in inputs)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        condition, body = Interpreter(self.condition), Interpreter(self.body)
        for _ in range(MOST_ROUNDS):
            if not condition.run(values)[0].item():
                return tuple(values)
            values = body.run(values)
        raise InputError(
            f"the loop in layer {node.layers[-1]} has not ended after {MOST_ROUNDS:,} rounds",
            "Check the model on inputs for which it ends sooner: --count 0 --data FILE.",
        )

    def macs(self, node: Node) -> int:
        """For one round, since only run time knows how many there are."""
        return _macs(self.condition) + _macs(self.body)

    def effort(self, node: Node) -> float:
        return math.inf


@dataclass(frozen=True)
class Custom(Operator):
    """An operator whose meaning only the user's C knows."""

    name = "CUSTOM"

    code: str
    options: bytes
    declared: tuple[Shape, ...]
    function: str
    """What the C is called, after the model's prefix."""

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return self.declared

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        raise InputError(f"custom operator {self.code!r} can only be computed by your own C")

    def effort(self, node: Node) -> float:
        return math.inf


def custom_nodes(graph: Graph) -> Iterator[tuple[Custom, Node]]:
    """Each node that the user's C computes, those in branches and loops included."""
    for node in graph.nodes:
        match node.op:
            case Custom():
                yield node.op, node
            case If(first, second) | While(first, second):
                yield from custom_nodes(first)
                yield from custom_nodes(second)
