"""The state that lowering rules share, and the table of those rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.views import Buffer, View, as_rows
from nnkiln.ir import Node, Operator, Shape, Tensor


class Builder:
    """Collects steps. Each tensor is a dense buffer here; elision makes views of them later."""

    def __init__(self) -> None:
        self.steps: list[core.Step] = []
        self.state: list[View] = []
        """What lowering adds to the graph's own."""
        self._views: dict[Tensor, View] = {}

    def view(self, tensor: Tensor) -> View:
        if tensor not in self._views:
            data = None if tensor.data is None else tensor.data.ravel()
            buffer = Buffer(tensor.name, tensor.dtype, tensor.size, data)
            self._views[tensor] = buffer.whole(tensor.shape)
        return self._views[tensor]

    def alias(self, tensor: Tensor, view: View) -> None:
        """Let `tensor` be the elements of a dense view."""
        self._views[tensor] = view.reshape(tensor.shape)

    def temporary(self, node: Node, shape: Shape, dtype: np.dtype[Any]) -> View:
        return Buffer(node.name, dtype, int(np.prod(shape))).whole(shape)

    def step(self, node: Node, op: core.CoreOperator, inputs: Sequence[View], output: View) -> None:
        """Add a step whose operands already have the axes (batch, row, pixel..., channel)."""
        whole = output.size == output.buffer.size and output.dense_from(0)
        filled = (t for t in node.outputs if whole and self.view(t).buffer is output.buffer)
        self.steps.append(core.Step(op, tuple(inputs), (output,), node, next(filled, None)))

    def map(self, node: Node, op: core.CoreOperator, inputs: Sequence[View], output: View) -> None:
        """Add a step that works element by element, broadcasting its inputs."""
        *operands, result = as_rows([*(view.broadcast(output.shape) for view in inputs), output])
        self.step(node, op, operands, result)

    def copy(self, node: Node, source: View, destination: View) -> None:
        self.map(node, core.Copy(), [source], destination)

    def packed(self, node: Node, source: View) -> View:
        """Give a dense view of the same elements, copying them if need be."""
        if source.dense_from(0):
            return source
        dense = self.temporary(node, source.shape, source.dtype)
        self.copy(node, source, dense)
        return dense

    def pad(
        self, node: Node, source: View, output: View, before: Shape, value: int | float
    ) -> None:
        """Copy `source` to position `before` of `output`, and fill all round it."""
        for axis, (start, length) in enumerate(zip(before, source.shape, strict=True)):
            end = start + length
            for first, count in ((0, start), (end, output.shape[axis] - end)):
                if count:
                    self.map(node, core.Fill(value), [], output.slice(axis, first, count))
            output = output.slice(axis, start, length)
        self.copy(node, source, output)


Op = TypeVar("Op", bound=Operator)
Rule = Callable[[Builder, Node, Op], None]

RULES: dict[type[Operator], Rule[Any]] = {}


def lowers(*operators: type[Operator]) -> Callable[[Rule[Op]], Rule[Op]]:
    """Register the rule that turns nodes of these operators into steps."""

    def register(rule: Rule[Op]) -> Rule[Op]:
        RULES.update(dict.fromkeys(operators, rule))
        return rule

    return register
