"""Give a float graph's tensors their integer types, and convert wherever two forms meet.

The nodes keep their float operators. A file stores only scales, and its reader derives the rest.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnkiln.ir import Graph, Node, Quantization, State, Tensor, ops
from nnkiln.quantizer.calibration import Statistics
from nnkiln.quantizer.ranges import covering, extent
from nnkiln.quantizer.rules import JOINING, KEEPING, integer_nodes, is_real
from nnkiln.quantizer.scales import choose_scales
from nnkiln.quantizer.settings import Settings
from nnkiln.quantizer.weights import quantize_bias, quantize_weights

Form = tuple[np.dtype[Any], Quantization | None]

_INT8 = np.dtype(np.int8)


@dataclass(frozen=True)
class Conversion:
    graph: Graph
    origins: dict[str, Tensor]
    """By each computed tensor's name, which is its own, the float tensor that it stands for."""


def convert(graph: Graph, statistics: Statistics, settings: Settings) -> Conversion:
    return _Converter(graph, statistics, settings).convert()


class _Converter:
    def __init__(self, graph: Graph, statistics: Statistics, settings: Settings) -> None:
        self._graph, self._statistics, self._settings = graph, statistics, settings
        self._integer = integer_nodes(graph, settings)
        self._scales = choose_scales(graph, self._integer, statistics.histograms, settings)
        self._nodes: list[Node] = []
        self._forms: dict[Tensor, dict[Form, Tensor]] = {}
        """The first of a tensor's forms is the one in which it is written."""
        self._origins: dict[str, Tensor] = {}
        self._edges = {(t, self._edge_form(t)) for t in (*graph.inputs, *graph.outputs)}
        self._reserved = {tensor.name for tensor, _ in self._edges}
        self._weights: dict[Hashable, Tensor] = {}

    def convert(self) -> Conversion:
        graph = self._graph
        inputs = tuple(self._new(tensor, self._edge_form(tensor)) for tensor in graph.inputs)
        kept = [self._new(each.current, self._form(each.current)) for each in graph.state]
        for node in graph.nodes:
            self._nodes.append(
                self._in_integers(node) if node in self._integer else self._as_is(node)
            )
        outputs = tuple(self._as(tensor, self._edge_form(tensor)) for tensor in graph.outputs)
        state = tuple(
            State(
                current,
                self._as(each.next, self._form(each.current)),
                ops.quantize_values(each.initial, current)
                if current.quantization
                else each.initial,
            )
            for current, each in zip(kept, graph.state, strict=True)
        )
        return Conversion(Graph(inputs, outputs, tuple(self._nodes), state), self._origins)

    def _as_is(self, node: Node) -> Node:
        inputs = tuple(self._as(tensor, (tensor.dtype, None)) for tensor in node.inputs)
        outputs = tuple(self._new(tensor, (tensor.dtype, None)) for tensor in node.outputs)
        return Node(node.op, inputs, outputs, node.layers)

    def _in_integers(self, node: Node) -> Node:
        op, forms = node.op, [self._form(tensor) for tensor in node.outputs]
        if isinstance(op, ops.WeightedSum):
            inputs = self._weighted(node)
        else:
            shared = op.name in KEEPING or op.name in JOINING
            inputs = tuple(
                self._as(t, forms[0] if shared and is_real(t) else self._form(t))
                for t in node.inputs
            )
        outputs = tuple(map(self._new, node.outputs, forms))
        if isinstance(op, ops.Pad):
            op = replace(op, value=int(ops.quantize_values(np.array(op.value), outputs[0])))
        return Node(op, inputs, outputs, node.layers)

    def _weighted(self, node: Node) -> tuple[Tensor, ...]:
        found, real = self._statistics, node.inputs[0]
        source = self._as(real, self._form(real))
        weights = quantize_weights(node, source, found.moments.get(node.inputs[1]), self._settings)
        # The steps of an unrolled loop keep one copy of their weights.
        key = (node.inputs[1], weights.quantization)
        weights = self._weights.setdefault(key, weights)
        mean = found.means[real] if self._settings.bias_correction else None
        return source, weights, quantize_bias(node, source, weights, mean)

    def _form(self, tensor: Tensor) -> Form:
        """The form that an integer layer reads."""
        dtype = self._settings.dtype
        if not is_real(tensor):
            return tensor.dtype, None
        if tensor.data is not None:
            return dtype, covering(extent(tensor.data), dtype)
        return dtype, self._scales[tensor]

    def _edge_form(self, tensor: Tensor) -> Form:
        edges = self._settings.edges
        if edges == "float" or not is_real(tensor):
            return tensor.dtype, None
        dtype, quantization = self._form(tensor)
        assert quantization
        if dtype == np.int16 and edges != "int16":
            seen = self._statistics.extents.get(tensor) or extent(np.asarray(tensor.data))
            quantization = covering(seen, _INT8)
        return np.dtype(edges), _shifted(quantization, 128 * (edges == "uint8"))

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
        self._origins[name] = tensor
        made = self._forms.setdefault(tensor, {})[form] = Tensor(name, tensor.shape, *form)
        return made


def _shifted(quantization: Quantization, steps: int) -> Quantization:
    return replace(quantization, zero_points=(quantization.zero_points[0] + steps,))
