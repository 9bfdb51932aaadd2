"""Give a float graph's tensors their integer types, and convert wherever two forms meet.

The nodes keep their float operators. A file stores only scales, and its reader derives the rest.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnkiln.ir import Graph, Node, Quantization, State, Tensor, ops
from nnkiln.ir.traits import Scaling
from nnkiln.quantizer.calibration import Statistics
from nnkiln.quantizer.needs import Needs
from nnkiln.quantizer.precision import Plan, Precision, is_real
from nnkiln.quantizer.scales import Scales
from nnkiln.quantizer.settings import Settings
from nnkiln.quantizer.ties import Ties
from nnkiln.quantizer.weights import WeightQuantizer, quantize_bias

Form = tuple[np.dtype[Any], Quantization | None]

_INT8 = np.dtype(np.int8)
_INTEGER = (Precision.INT8, Precision.INT16)


@dataclass(frozen=True)
class Conversion:
    graph: Graph
    origins: dict[str, Tensor]
    """By each computed tensor's name, which is its own, the float tensor that it stands for."""
    nodes: dict[Node, Node]
    """What became of each node of the float graph."""


class Converter:
    """Converts one graph by any number of plans."""

    def __init__(self, graph: Graph, statistics: Statistics, settings: Settings) -> None:
        self.graph, self.statistics, self.settings = graph, statistics, settings
        self.ties = Ties(graph)
        self.ties.pool(statistics)
        self.needs = {each: Needs(graph, statistics.histograms, each) for each in _INTEGER}
        self.weights = WeightQuantizer(statistics.moments, settings)

    def convert(self, plan: Plan) -> Conversion:
        return _Conversion(self, plan).convert()


class _Conversion:
    def __init__(self, shared: Converter, plan: Plan) -> None:
        graph, histograms = shared.graph, shared.statistics.histograms
        self._graph, self._shared, self._plan = graph, shared, plan
        self._scales = {
            each: Scales(graph, plan, each, histograms, needs, shared.settings.ranges, shared.ties)
            for each, needs in shared.needs.items()
        }
        self._nodes: list[Node] = []
        self._forms: dict[Tensor, dict[Form, Tensor]] = {}
        """The first of a tensor's forms is the one in which it is written."""
        self._origins: dict[str, Tensor] = {}
        self._edges = {(t, self._edge_form(t)) for t in (*graph.inputs, *graph.outputs)}
        self._reserved = {tensor.name for tensor, _ in self._edges}

    def convert(self) -> Conversion:
        graph = self._graph
        inputs = tuple(self._new(tensor, self._edge_form(tensor)) for tensor in graph.inputs)
        kept = [self._new(each.current, self._state_form(each)) for each in graph.state]
        made = {}
        for node in graph.nodes:
            precision = self._plan.nodes[node]
            integer = precision is not Precision.FLOAT
            made[node] = self._in_integers(node, precision) if integer else self._as_is(node)
            self._nodes.append(made[node])
        outputs = tuple(self._as(tensor, self._edge_form(tensor)) for tensor in graph.outputs)
        state = tuple(
            State(
                current,
                self._as(each.next, self._state_form(each)),
                ops.quantize_values(each.initial, current)
                if current.quantization
                else each.initial,
            )
            for current, each in zip(kept, graph.state, strict=True)
        )
        return Conversion(Graph(inputs, outputs, tuple(self._nodes), state), self._origins, made)

    def _as_is(self, node: Node) -> Node:
        inputs = tuple(self._as(tensor, (tensor.dtype, None)) for tensor in node.inputs)
        outputs = tuple(self._new(tensor, (tensor.dtype, None)) for tensor in node.outputs)
        return Node(node.op, inputs, outputs, node.layers)

    def _in_integers(self, node: Node, precision: Precision) -> Node:
        op, forms = node.op, [self._form(tensor, precision) for tensor in node.outputs]
        if isinstance(op, ops.WeightedSum):
            inputs = self._weighted(node, precision)
        else:
            shared = op.traits.scaling is not Scaling.OWN
            inputs = tuple(
                self._as(t, forms[0] if shared and is_real(t) else self._form(t, precision))
                for t in node.inputs
            )
        outputs = tuple(map(self._new, node.outputs, forms))
        if isinstance(op, ops.Pad):
            op = replace(op, value=int(ops.quantize_values(np.array(op.value), outputs[0])))
        return Node(op, inputs, outputs, node.layers)

    def _weighted(self, node: Node, precision: Precision) -> tuple[Tensor, ...]:
        shared, real = self._shared, node.inputs[0]
        source = self._as(real, self._form(real, precision))
        weights = shared.weights.weights(node, source)
        mean = shared.statistics.means.get(real) if shared.settings.bias_correction else None
        return source, weights, quantize_bias(node, source, weights, mean)

    def _form(self, tensor: Tensor, precision: Precision) -> Form:
        if precision is Precision.FLOAT or not is_real(tensor):
            return tensor.dtype, None
        return precision.dtype, self._scales[precision].of(tensor)

    def _state_form(self, state: State) -> Form:
        return self._form(state.current, self._plan.edges.get(state.current, Precision.FLOAT))

    def _edge_form(self, tensor: Tensor) -> Form:
        dtype, quantization = self._form(tensor, self._plan.edges.get(tensor, Precision.FLOAT))
        if quantization and self._shared.settings.edges == "uint8":
            return np.dtype(np.uint8), _shifted(quantization, 128)
        return dtype, quantization

    def _as(self, tensor: Tensor, form: Form) -> Tensor:
        """The tensor in this form, converted now unless it has been before."""
        if tensor.data is not None:
            constant = Tensor(tensor.name, tensor.shape, *form)
            data = ops.quantize_values(tensor.data, constant) if form[1] else tensor.data
            return self._forms.setdefault(tensor, {}).setdefault(form, replace(constant, data=data))
        forms = self._forms[tensor]
        if form not in forms:
            source = next(iter(forms.values()))
            # TFLite Micro converts uint8 to int8 and back, and to nothing else.
            if form[0] == np.uint8 and source.dtype != _INT8 and form[1]:
                source = self._as(tensor, (_INT8, _shifted(form[1], -128)))
            elif source.dtype == np.uint8 and form[0] != _INT8 and source.quantization:
                source = self._as(tensor, (_INT8, _shifted(source.quantization, -128)))
            op = ops.Quantize(None) if form[1] else ops.Dequantize()
            self._nodes.append(Node(op, (source,), (self._new(tensor, form),), ()))
        return forms[form]

    def _new(self, tensor: Tensor, form: Form) -> Tensor:
        name, edge = tensor.name, (tensor, form) in self._edges
        if not name or name in self._origins or (name in self._reserved and not edge):
            name = f"{name}#{len(self._origins)}"
        self._origins[name], stored = tensor, Tensor(name, tensor.shape, *form, bgr=tensor.bgr)
        self._forms.setdefault(tensor, {})[form] = stored
        return stored


def _shifted(quantization: Quantization, steps: int) -> Quantization:
    return replace(quantization, zero_points=(quantization.zero_points[0] + steps,))
