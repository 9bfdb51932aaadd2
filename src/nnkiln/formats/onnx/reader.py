"""Turn an ONNX file into a graph, or say all that stands in the way."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import replace
from pathlib import Path

import onnx

from nnkiln.formats.fixed_inputs import fix_inputs
from nnkiln.formats.limits import MAX_LAYERS, MAX_TENSORS, LimitError, check_limit
from nnkiln.formats.network import Value, finish
from nnkiln.formats.network.quantized import Steps
from nnkiln.formats.onnx.container import Constants, parse
from nnkiln.formats.onnx.dataflow import names_read
from nnkiln.formats.onnx.interface import Interface
from nnkiln.formats.onnx.labels import number_labels
from nnkiln.formats.onnx.layer import ValueList
from nnkiln.formats.onnx.schemas import FIRST_OPSET, LATEST_OPSET
from nnkiln.formats.onnx.scope import (
    Reading,
    Scope,
    UnsupportedLayerError,
    initializers,
    operator_name,
    standard_opset,
)
from nnkiln.formats.reading import (
    UnsupportedError,
    explaining,
    invalid_layer,
    layer_label,
    unsupported_layers,
)
from nnkiln.formats.selection import Selection, unsupported_edge
from nnkiln.ir import Graph
from nnkiln.support.errors import InputError

_BLOCKED = "com.microsoft.nchwc."


def read(
    data: bytes, source: str, selection: Selection | None = None, folder: Path | None = None
) -> Graph:
    """Import a file's contents, or raise InputError. `folder` holds any external data."""
    with explaining(source):
        return _GraphReader(parse(data), source, selection or Selection(), folder).read()


class _GraphReader:
    def __init__(
        self, model: onnx.ModelProto, source: str, selection: Selection, folder: Path | None
    ) -> None:
        self.nodes, self.source = model.graph.node, source
        check_limit(len(self.nodes), 2 * MAX_LAYERS, "layers")
        check_limit(len(model.graph.initializer) + len(model.graph.input), MAX_TENSORS, "tensors")
        if selection.custom_operators:
            raise InputError(
                f"{source} is an ONNX model, and --custom-op is for TFLite ones",
                "Compile the parts round the operator with --cut-inputs and --cut-outputs.",
            )
        opset = standard_opset(model.opset_import)
        opset = LATEST_OPSET if opset is None else opset
        if not 0 < opset <= LATEST_OPSET:
            raise InputError(
                f"{source} has opset {opset}, which is not supported",
                f"Export it with an opset from {FIRST_OPSET} to {LATEST_OPSET},"
                " or convert it with onnx.version_converter.",
            )
        self.labels, self.fixed = number_labels(model.graph), selection.fixed_inputs
        self.interface = Interface(model, selection, source, self.labels)
        functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        reading = Reading(Constants(source, folder), functions)
        self.scope = Scope(reading, opset, ChainMap(dict(initializers(model.graph))))

    def read(self) -> Graph:
        network = self.scope.network
        fixed = fix_inputs(self.interface.inputs, self.fixed, self.source)
        inputs = {t.name: Value.of(network, fixed.get(t, t)) for t in self.interface.inputs}
        self.scope.names.update(inputs)
        self._read_layers(inputs)
        outputs = [(name, self._output(name)) for name in self.interface.outputs]
        fed = [x for x in inputs.values() if x.data is None]
        return replace(finish(network, fed, outputs, self.labels), notices=self.interface.notices)

    def _read_layers(self, inputs: dict[str, Value]) -> None:
        unsupported: dict[str, list[int]] = {}
        unknown: set[str] = set()
        network = self.scope.network
        for position in self.interface.layers:
            node = self.nodes[position]
            network.position, network.name = position, next(filter(None, node.output))
            try:
                if not self.scope.reading.knows(node):
                    raise UnsupportedLayerError(operator_name(node))
                if not unknown or unknown.isdisjoint(names_read(node)):
                    self.scope.read(node)
                    # A cut may lie at one of a node's several outputs.
                    self.scope.names.update({n: inputs[n] for n in node.output if n in inputs})
                    continue
            except UnsupportedLayerError as error:
                unsupported.setdefault(str(error), []).append(position)
            except LimitError:
                raise
            except (ValueError, IndexError, ArithmeticError) as error:
                if not unsupported:
                    raise self._invalid(position, error) from None
            unknown.update(node.output)
        if any(name.startswith(_BLOCKED) for name in unsupported):
            raise InputError(
                f"{self.source} was optimized by onnxruntime for one processor",
                "Its nchwc layers keep weights in blocks, whose size the file does not give.",
                "Compile the original, or save it with graph_optimization_level at"
                " ORT_ENABLE_EXTENDED.",
            )
        if unsupported:
            raise unsupported_layers(self.source, unsupported, self._label)

    def _invalid(self, position: int, error: Exception) -> InputError:
        if not isinstance(error, ValueError):
            error = ValueError("its inputs and attributes do not suit one another")
        layer = f"{self._label(position)}, {operator_name(self.nodes[position])}"
        return invalid_layer(self.source, layer, error, self.interface.reshaped)

    def _output(self, name: str) -> Value:
        try:
            item = self.scope.find(name)
        except UnsupportedError as error:
            obstacle = str(error).replace("on", "is", 1)
            raise unsupported_edge(self.source, "output", name, obstacle) from None
        if item is None:
            raise ValueError("one of its outputs has no name")
        if isinstance(item, ValueList):
            raise unsupported_edge(self.source, "output", name, "is a sequence")
        self.scope.network.name = name
        value = item.scaled() if isinstance(item, Steps) else item
        if not value.size:
            raise unsupported_edge(self.source, "output", name, "is empty")
        return value

    def _label(self, position: int) -> str:
        return layer_label(position, next(filter(None, self.nodes[position].output), ""))
