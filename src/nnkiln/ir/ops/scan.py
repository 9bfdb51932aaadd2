"""A counted loop, and the regular parts of tensors that it reads and writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkiln.ir import Array, Graph, Node, Operator, Shape, Tensor
from nnkiln.ir.ops.interpreter import Interpreter


@dataclass(frozen=True, eq=False)
class Scan(Operator):
    """Runs a graph `rounds` times. Its inputs and outputs are stacked along a new first axis.

    The body's state starts from the remaining inputs. The remaining outputs are the last values of
    the states that `kept` lists.
    """

    name = "SCAN"

    body: Graph
    rounds: int
    kept: tuple[int, ...]

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        stacks = ((self.rounds, *tensor.shape) for tensor in self.body.outputs)
        return (*stacks, *(self.body.state[n].next.shape for n in self.kept))

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        body = self.body
        given, stacked = len(body.inputs), len(body.outputs)
        plain = Interpreter(replace(body, inputs=body.sources, outputs=body.results, state=()))
        state, rows = values[given:], []
        for n in range(self.rounds):
            results = plain.run([*(value[n] for value in values[:given]), *state])
            state = results[stacked:]
            rows.append(results[:stacked])
        return (*map(np.stack, zip(*rows, strict=True)), *(state[n] for n in self.kept))

    def macs(self, node: Node) -> int:
        return self.rounds * sum(each.op.macs(each) for each in self.body.nodes)


@dataclass(frozen=True)
class Strided(Operator):
    """From element `offset` of the flattened input, take `size` elements, `strides` apart."""

    name = "STRIDED"

    offset: int
    size: Shape
    strides: Shape
    shape: Shape

    @classmethod
    def taking(cls, addresses: Array) -> Strided | None:
        """The one that takes the elements at these positions, if they are regular."""
        starts, size, strides = addresses.ravel(), list[int](), list[int]()
        while starts.size > 1:
            gaps = np.diff(starts)
            length = int(np.argmax(np.append(gaps != gaps[0], True))) + 1
            size, strides, starts = [length, *size], [int(gaps[0]), *strides], starts[::length]
        op = cls(int(starts[0]), tuple(size), tuple(strides), addresses.shape)
        return op if np.array_equal(op.addresses().ravel(), addresses.ravel()) else None

    def addresses(self) -> Array:
        positions = np.array(self.offset, np.int64)
        for length, stride in zip(self.size, self.strides, strict=True):
            positions = positions[..., None] + np.arange(length) * stride
        return positions

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return (self.shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.reshape(values[0].ravel()[self.addresses()], self.shape),)
