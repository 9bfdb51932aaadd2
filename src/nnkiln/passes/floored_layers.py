"""Find the integer network in a float graph that floors and clips, as TI's training tools export.

Such a graph holds whole numbers in floats. Its first layer normalizes the input. Each later one is
a weighted sum, a pool or an addition, and then any spelling of `clip(floor((sum + b) * s))`.
"""

from __future__ import annotations

from dataclasses import replace
from math import prod

import numpy as np

from nnkiln.ir import Array, Graph, Node, Tensor, ops
from nnkiln.ir.ops import Activation, Axis, Window
from nnkiln.ir.ops.arithmetic import add_arithmetic
from nnkiln.ir.ops.formula import extremes
from nnkiln.ir.ops.sliding import output_shape
from nnkiln.passes.floored_scaling import Chain, Scaling
from nnkiln.passes.integer_forms import (
    CLAMPS,
    IntegerLayers,
    selects,
    stored_as,
    whole_weights,
    zero_point_for,
)

_INT16 = np.dtype(np.int16)
_LONGEST_CHAIN = 32
_STEPS = ("ADD", "SUB", "MUL", "DIV", "FLOOR", "ROUND", "RESHAPE", *CLAMPS)


def find_floored_layers(graph: Graph) -> Graph:
    """Turn each float layer whose result is scaled, floored and clipped into an integer layer.

    Every result stays exactly as it is. A layer for which that is not proved stays in floats.
    """
    if all(node.op.name != "FLOOR" for node in graph.nodes):
        return graph
    finder = _Finder(graph)
    for node in graph.nodes:
        finder.visit(node)
    return replace(graph, nodes=tuple(finder.built.nodes)) if finder.found_weights else graph


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.built = graph, IntegerLayers()
        self.found_weights = False
        self._floored: set[Tensor] = set()
        self._ranges: dict[Tensor, tuple[int, int]] = {}

    def visit(self, node: Node) -> None:
        built, result = self.built, node.outputs[0]
        built.layers, stored = node.layers, None
        floored = node.op.name == "FLOOR" or self._adds(node)
        if floored or (node.op.name in CLAMPS and self._floored.issuperset(_computed(node))):
            self._floored.add(result)
            readers = self.graph.consumers.get(result, ())
            if result in self.graph.results or any(n.op.name not in CLAMPS for n in readers):
                stored = self._layer_ending_in(result)
        elif selects(node):
            stored = built.select_exactly(node)
        if stored is None:
            built.nodes.append(node)
        else:
            built.exact[result], built.layers = stored, node.layers[-1:]
            built.add(ops.Dequantize(), (stored,), result)

    def _adds(self, node: Node) -> bool:
        return node.op.name in ("ADD", "SUB") and all(t in self.built.exact for t in node.inputs)

    def _layer_ending_in(self, result: Tensor) -> Tensor | None:
        exact, steps, start = self.built.exact, list[Node](), result
        while start not in exact and len(steps) < _LONGEST_CHAIN:
            node = self.graph.producers.get(start)
            if node is None or node.op.name not in _STEPS or len(_computed(node)) != 1:
                break
            if _computed(node)[0].size != result.size:
                break
            steps.insert(0, node)
            (start,) = _computed(node)
        base = None if start in exact else self.graph.producers.get(start)
        layers = [layer for node in (*steps, *filter(None, [base])) for layer in node.layers]
        self.built.layers = tuple(reversed(dict.fromkeys(reversed(layers))))
        stored = None
        if start in exact:
            shape = (1, start.size // (start.shape or (1,))[-1], 1, (start.shape or (1,))[-1])
            stored = self._sums(start, shape, Window(), 1, steps)
        elif base is not None and self._adds(base):
            stored = self._addition(base, steps)
        elif base is not None and base.inputs[0] in exact:
            stored = self._reduction(base, steps)
        if stored is None:
            return self._normalization(steps) if steps else None
        span, stored = self._range(stored), self.built.reshaped(stored, result.shape)
        self._ranges[stored] = span
        return stored

    def _range(self, stored: Tensor) -> tuple[int, int]:
        low, high = (end - stored.zero_point for end in extremes(stored.dtype))
        return self._ranges.get(stored, (low, high))

    def _reduction(self, base: Node, steps: list[Node]) -> Tensor | None:
        op, source = base.op, base.inputs[0]
        if getattr(op, "activation", Activation.NONE) is not Activation.NONE:
            return None
        if isinstance(op, ops.WeightedSum):
            return self._weighted(base, op, steps)
        if isinstance(op, ops.AveragePool2D) and not op.window.padded:
            count = op.window.rows.taps * op.window.columns.taps
            return self._sums(source, source.shape, op.window, count, steps)
        if isinstance(op, ops.Mean | ops.AlongAxes) and op.name in ("MEAN", "SUM"):
            first, end, shape = op.axes[0], op.axes[-1] + 1, source.shape
            image = (
                prod(shape[:first]),
                shape[first],
                prod(shape[first + 1 : end]),
                prod(shape[end:]),
            )
            if image[0] * image[3] == base.output.size:
                count = image[1] * image[2] if op.name == "MEAN" else 1
                return self._sums(source, image, Window(*map(Axis, image[1:3])), count, steps)
        return None

    def _weighted(self, base: Node, op: ops.WeightedSum, steps: list[Node]) -> Tensor | None:
        source, weights, bias = self.built.exact[base.inputs[0]], *base.inputs[1:]
        if (
            weights.data is None
            or (np.rint(weights.data) != weights.data).any()
            or np.any(bias.data)
        ):
            return None
        reach = np.abs(np.moveaxis(weights.data, op.channel_axis, 0)).reshape(bias.size, -1).sum(1)
        scaling = self._scaling(source, reach.astype(np.float64), 1, steps)
        if scaling is None:
            return None
        signs = np.where(scaling.scales < 0, -1, 1)
        signs = signs.reshape(-1, *[1] * (weights.data.ndim - 1 - op.channel_axis))
        whole = whole_weights(weights, weights.data * signs, np.abs(scaling.scales))
        source, output, narrow = self._ends(source, base.output, steps, scaling.low, scaling.high)
        op = replace(op, requantization=scaling.requantization(output), weight_bits=4)  # type: ignore[type-var]
        stored = self.built.weighted(op, source, whole, scaling.bias, output)
        self.found_weights |= stored is not None
        return stored and self._narrowed(stored, narrow, scaling.low, scaling.high)

    def _sums(
        self, real: Tensor, shape: tuple[int, ...], window: Window, count: int, steps: list[Node]
    ) -> Tensor | None:
        """Of a tensor taken as an image of this shape. The float graph divides them by `count`."""
        source, taps = self.built.exact[real], window.rows.taps * window.columns.taps
        scaling = self._scaling(source, np.full(shape[3], taps), count, steps)
        if scaling is None:
            return None
        pooled = replace(real, shape=output_shape(window, shape))
        source, output, narrow = self._ends(source, pooled, steps, scaling.low, scaling.high)
        arithmetic = (scaling.scales, scaling.bias, scaling.requantization(output))
        stored = self.built.window_sums(
            window, self.built.reshaped(source, shape), *arithmetic, output
        )
        return stored and self._narrowed(stored, narrow, scaling.low, scaling.high)

    def _addition(self, base: Node, steps: list[Node]) -> Tensor | None:
        """Only clamps follow it, since anything else starts a layer of its own."""
        left, right = (self.built.exact[tensor] for tensor in base.inputs)
        (a, b), (c, d), subtracts = self._range(left), self._range(right), base.op.name == "SUB"
        chain = Chain.of(steps, 1)
        if chain is None:
            return None
        ends = chain.evaluate(np.array([[a - d], [b - c]] if subtracts else [[a + c], [b + d]]))
        if (ends % 1).any() or np.abs(ends).max() >= 2**15:
            return None
        low, high = int(ends.min()), int(ends.max())
        widest = max(left, right, key=lambda tensor: tensor.dtype.itemsize)
        widest, output, narrow = self._ends(widest, base.output, steps, low, high)
        if output.dtype == _INT16:
            left, right = (self.built.converted(tensor, output) for tensor in (left, right))
        sums = add_arithmetic(left, right, output, Activation.NONE, subtracts)
        bounds = {"minimum": low + output.zero_point, "maximum": high + output.zero_point}
        sums = replace(sums, requantization=replace(sums.requantization, **bounds))  # type: ignore[arg-type]
        op = (ops.Sub if subtracts else ops.Add)(Activation.NONE, sums)
        return self._narrowed(self.built.add(op, (left, right), output), narrow, low, high)

    def _scaling(
        self, source: Tensor, reach: Array, count: int, steps: list[Node]
    ) -> Scaling | None:
        chain = Chain.of(steps, len(reach), count)
        return chain.prove(reach * max(map(abs, self._range(source)))) if chain else None

    def _ends(
        self, source: Tensor, result: Tensor, steps: list[Node], low: int, high: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A layer's input and output, of one type, and the narrowest form of that output."""
        result = replace(result, name=steps[-1].output.name if steps else result.name)
        wide, zero_point = stored_as(result, 1.0, 0, _INT16), zero_point_for(low, high)
        narrow = wide if zero_point is None else stored_as(result, 1.0, zero_point)
        if source.dtype == narrow.dtype != _INT16:
            return source, narrow, narrow
        return self.built.converted(source, wide), wide, narrow

    def _narrowed(self, stored: Tensor, narrow: Tensor, low: int, high: int) -> Tensor:
        stored = self.built.converted(stored, narrow)
        self._ranges[stored] = low, high
        return stored

    def _normalization(self, steps: list[Node]) -> Tensor | None:
        """Take in, of the steps before the floor, as many as round no differently when merged."""
        names, result = [node.op.name for node in steps], steps[-1].output
        if "FLOOR" not in names:
            return None
        floor = len(names) - 1 - names[::-1].index("FLOOR")
        clamps = Chain.of(steps[floor + 1 :], 1)
        ends = clamps.evaluate(np.array([[-(2**20)], [2**20]])) if clamps else np.array([0.5])
        zero_point = zero_point_for(ends.min(), ends.max())
        if (ends % 1).any() or zero_point is None:
            return None
        factor: Array = np.ones((), np.float32)
        bias, first = np.zeros_like(factor), floor
        for node in reversed(steps[:floor]):
            constant = next((t.data for t in node.inputs if t.data is not None), None)
            leads = node.inputs[0].data is not None
            if constant is None or _computed(node)[0].shape != result.shape:
                break
            if node.op.name == "MUL" and (_is_power_of_two(constant) or _is_power_of_two(factor)):
                factor = factor * constant
            elif node.op.name == "DIV" and not leads and _is_power_of_two(constant):
                factor = factor / constant
            elif node.op.name == "ADD" or (node.op.name == "SUB" and not leads):
                bias, first = constant if node.op.name == "ADD" else -constant, first - 1
                break
            else:
                break
            first -= 1
        self.built.layers = tuple(dict.fromkeys(n for node in steps[first:] for n in node.layers))
        constants = (
            Tensor(f"{result.name}/{name}", data.shape, data.dtype, data=data)
            for name, data in (("bias", np.asarray(bias)), ("scale", np.asarray(factor)))
        )
        output = stored_as(result, 1.0, zero_point)
        op = ops.Normalize(int(ends.min()), int(ends.max()))
        return self.built.add(op, (_computed(steps[first])[0], *constants), output)


def _computed(node: Node) -> list[Tensor]:
    return [tensor for tensor in node.inputs if tensor.data is None]


def _is_power_of_two(values: Array) -> bool:
    return bool((np.abs(np.frexp(values)[0]) == 0.5).all())
