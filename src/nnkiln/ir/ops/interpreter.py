"""Run a graph by its operators' NumPy meanings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from nnkiln.ir import Array, Graph, Node, Tensor

Evaluate = Callable[[Node, Sequence[Array]], tuple[Array, ...]]


def _evaluate(node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
    return node.op.evaluate(node, values)


class Interpreter:
    """Takes one array for each of the graph's inputs, in its shape and type. Runs carry state."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.reset()

    def reset(self) -> None:
        self._state = [state.initial for state in self.graph.state]

    def run(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        """Compute the graph's outputs, keeping no other value longer than it is needed."""
        wanted = set(self.graph.results)
        values = {tensor: value for tensor, value in self._values(inputs) if tensor in wanted}
        self._carry(values)
        return tuple(_value(tensor, values) for tensor in self.graph.outputs)

    def trace(self, inputs: Sequence[Array], evaluate: Evaluate = _evaluate) -> dict[Tensor, Array]:
        """Give the value of every input and computed tensor, in the order of computing."""
        values = dict(self._values(inputs, evaluate))
        self._carry(values)
        return values

    def _carry(self, values: dict[Tensor, Array]) -> None:
        # Copies, since a value may be a view of an input that the caller goes on to change.
        self._state = [_value(state.next, values).copy() for state in self.graph.state]

    def _values(
        self, inputs: Sequence[Array], evaluate: Evaluate = _evaluate
    ) -> Iterator[tuple[Tensor, Array]]:
        live = dict(zip(self.graph.sources, (*inputs, *self._state), strict=True))
        for tensor, value in live.items():
            if (value.shape, value.dtype) != (tensor.shape, tensor.dtype):
                raise ValueError(
                    f"input {tensor.name!r} must be {tensor.dtype} {tensor.shape}, "
                    f"not {value.dtype} {value.shape}"
                )
        yield from live.items()
        for node in self.graph.nodes:
            results = evaluate(node, [_value(tensor, live) for tensor in node.inputs])
            for tensor in node.inputs:
                if self.graph.consumers[tensor][-1] is node:
                    live.pop(tensor, None)
            for tensor, value in zip(node.outputs, results, strict=True):
                live[tensor] = value
                yield tensor, value


def _value(tensor: Tensor, values: dict[Tensor, Array]) -> Array:
    return values[tensor] if tensor.data is None else tensor.data
