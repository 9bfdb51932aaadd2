"""Where floats that agree within the tolerance may still round to different integers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from nnkiln.ir import Array, Graph, Node, Tensor, ops

_ROUNDING = ("CEIL", "FLOOR", "FLOOR_DIV", "ROUND", "SIGN")
_POSITIONS = ("ARG_MAX", "ARG_MIN")
_EXACT = (
    *("ABS", "CAST", "CONCATENATION", "DEQUANTIZE", "GATHER", "MAXIMUM", "MAX_POOL_2D", "MINIMUM"),
    *("NEG", "PAD", "REDUCE_MAX", "REDUCE_MIN", "RELU", "RELU6", "RESHAPE", "SLICE", "SPLIT"),
    "TRANSPOSE",
)
"""From exact floats these give exact ones, under any compiler."""

Observed = Mapping[Tensor, Sequence[tuple[Array, Array]]]
"""Parts of the tensors that the code computed: flat indices, and the values there."""


class Roundings:
    """Lets the reference go on from the code's own choice, where either choice is right.

    That is so only for a layer that rounds or compares the results of float arithmetic, and only
    if moving those by the tolerance gives the code's value. A number may differ by one step.

    It is also so for a spectrum that agrees within the tolerance of its largest value. Its quiet
    bins are then mostly rounding, which a logarithm would magnify.
    """

    def __init__(self, graph: Graph, tolerance: float) -> None:
        self._tolerance = tolerance
        self._inexact = {state.current for state in graph.state if state.current.dtype.kind == "f"}
        self.nodes: set[Node] = set()
        self.taken: dict[Node, int] = {}
        """How many of each layer's values were rounded the other way."""
        for node in graph.nodes:
            doubtful = not self._inexact.isdisjoint(node.inputs)
            floats = [tensor for tensor in node.outputs if tensor.dtype.kind == "f"]
            if node.op.name in _ROUNDING or not floats:
                if doubtful and (isinstance(node.op, ops.Pointwise) or node.op.name in _POSITIONS):
                    self.nodes.add(node)
            elif doubtful or node.op.name not in _EXACT:
                self._inexact.update(floats)
            if node.op.traits.spectral:
                self.nodes.add(node)

    def evaluate(
        self, observed: Observed, node: Node, values: Sequence[Array]
    ) -> tuple[Array, ...]:
        results = node.op.evaluate(node, values)
        if node not in self.nodes:
            return results
        expected = np.ravel(results[0])
        actual = expected.copy()
        for indices, part in observed.get(node.output, ()):
            actual[indices] = part
        if np.array_equal(actual, expected):
            return results
        if node.op.traits.spectral:
            margin = self._tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            with np.errstate(invalid="ignore"):
                agreed = np.where(np.abs(actual - expected) <= margin, actual, expected)
            return (agreed.reshape(node.output.shape),)
        within = self._tied if node.op.name in _POSITIONS else self._one_step
        with np.errstate(invalid="ignore"):
            close = (actual != expected) & within(node, values, expected, actual)
        if count := int(close.sum()):
            self.taken[node] = self.taken.get(node, 0) + count
        return (np.where(close, actual, expected).reshape(node.output.shape),)

    def _one_step(
        self, node: Node, values: Sequence[Array], expected: Array, actual: Array
    ) -> Array:
        choices = [self._moved(*pair) for pair in zip(node.inputs, values, strict=True)]
        ends = [np.ravel(node.op.evaluate(node, each)[0]) for each in product(*choices)]
        reached: Array = (np.min(ends, 0) <= actual) & (actual <= np.max(ends, 0))
        reached &= np.abs(actual.astype(np.float64) - expected) == 1
        return reached

    def _tied(self, node: Node, values: Sequence[Array], expected: Array, actual: Array) -> Array:
        """Whether the element at the code's position is as good as the one at the reference's."""
        assert isinstance(node.op, ops.AlongAxes)
        rows = np.moveaxis(values[0], node.op.axes[0], -1).reshape(len(expected), -1)
        low, high = self._moved(node.inputs[0], rows)
        row, inside = np.arange(len(rows)), actual.clip(0, rows.shape[1] - 1)
        best = rows[row, expected]
        tied: Array = (inside == actual) & (low[row, inside] <= best) & (best <= high[row, inside])
        return tied

    def _moved(self, tensor: Tensor, value: Array) -> list[Array]:
        if tensor not in self._inexact:
            return [value]
        margin = self._tolerance * float(np.abs(value[np.isfinite(value)]).max(initial=1))
        return [np.asarray(value + sign * margin, value.dtype) for sign in (-1, 1)]
