"""Import a TFLite file as a graph, and explain whatever stands in the way."""

from __future__ import annotations

from dataclasses import replace

from nnkiln.formats.fixed_inputs import fix_inputs
from nnkiln.formats.limits import LimitError, check_work
from nnkiln.formats.reading import (
    AGAIN,
    UnsupportedError,
    explaining,
    invalid_layer,
    layer_label,
    unsupported_layers,
)
from nnkiln.formats.selection import Selection
from nnkiln.formats.tflite.container import Container, bgr_mark, recognises
from nnkiln.formats.tflite.control import CONTROLS
from nnkiln.formats.tflite.interface import Interface
from nnkiln.formats.tflite.layer import Layer
from nnkiln.formats.tflite.offloaded import OFFLOADED
from nnkiln.formats.tflite.operators import IMPORTERS
from nnkiln.formats.tflite.operators.custom import custom_importers
from nnkiln.formats.tflite.scope import Reading, Scope
from nnkiln.formats.tflite.variables import Variables
from nnkiln.formats.tflite.volumes import VOLUMES
from nnkiln.ir import Graph, Tensor
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted


def read(data: bytes, source: str, selection: Selection | None = None) -> Graph:
    """Import a file's contents, or raise InputError. `source` names the file in messages."""
    if not data:
        raise InputError(f"{source} is empty", AGAIN)
    if not recognises(data):
        raise InputError(
            f"{source} is not a TFLite model",
            "It lacks the mark TFL3 that every .tflite file has in bytes 4 to 7.",
        )
    with explaining(source):
        container = Container(data)
        if "COMPRESSION_METADATA" in container.metadata_buffers():
            raise InputError(
                f"{source} has weights in TFLite Micro's look-up table compression",
                "That form is not supported. Give the model as it was before it was compressed.",
            )
        graph = _GraphReader(container, source, selection or Selection()).read()
        return replace(graph, notices=(*graph.notices, *_unused_signatures(container)))


def _unused_signatures(container: Container) -> list[str]:
    """The main subgraph is the one that is compiled, as it is the one that TFLite Micro runs."""
    signatures = container.signatures()
    used = [f"signature {quoted(name)}" for name, number in signatures.items() if not number]
    unused = [quoted(name) for name, number in signatures.items() if number]
    if not unused:
        return []
    return [
        f"only {next(iter(used), 'the main subgraph')} is compiled, and not"
        f" {', '.join(unused[:8])}; export each signature that you need as a file of its own"
    ]


class _GraphReader:
    def __init__(self, container: Container, source: str, selection: Selection) -> None:
        self.source, self.selection = source, selection
        importers = IMPORTERS | custom_importers(selection.custom_operators)
        controls = CONTROLS | OFFLOADED | VOLUMES
        self.scope = Scope(Reading(container, importers, controls), 0, [], Variables())
        self.stored = self.scope.stored
        self.interface = Interface(self.stored, selection, source)

    def read(self) -> Graph:
        scope, interface = self.scope, self.interface
        if len(interface.layers) < len(self.stored.layers):
            self._check_cut()
        inputs = {index: interface.input(index) for index in interface.inputs}
        marks = scope.reading.container.metadata_buffers()
        for position, index in enumerate(self.stored.inputs):
            if index in inputs and bgr_mark(position) in marks:
                inputs[index] = replace(inputs[index], bgr=True)
        fixed = fix_inputs(list(inputs.values()), self.selection.fixed_inputs, self.source)
        for index, tensor in inputs.items():
            scope.bind(index, fixed.get(tensor, tensor))
        scope.given = set(inputs)
        inputs = {index: tensor for index, tensor in inputs.items() if tensor not in fixed}
        self._read_layers()
        outputs = tuple(map(self._output, interface.outputs))
        graph = Graph((), outputs, tuple(scope.nodes), scope.variables.state())
        check_work(replace(graph, inputs=tuple(inputs.values())))
        dropped = self._shape_inputs(graph, inputs)
        notices = [
            f"input {quoted(tensor.name)} only gives a shape, so the stored one is used"
            " and the input is left out"
            for tensor in dropped
        ]
        return replace(
            graph,
            inputs=tuple(tensor for tensor in inputs.values() if tensor not in dropped),
            notices=(*interface.notices(), *notices),
        )

    def _check_cut(self) -> None:
        """A cut follows only the main subgraph's variables, and must not lose an assignment."""
        layers, reading = self.stored.layers, self.scope.reading
        if not {layers[n].operator for n in self.interface.layers} & {"VAR_HANDLE", "IF", "WHILE"}:
            return
        once = {
            Layer(layer, self.scope.tensor).options("CallOnceOptions").initSubgraphIndex
            for layer in layers
            if layer.operator == "CALL_ONCE"
        }
        for number in set(reading.container.subgraph_numbers()) - {0, *once}:
            if any("VARIABLE" in layer.operator for layer in reading.subgraph(number).layers):
                raise InputError(
                    f"{self.source} cannot be cut there",
                    "Its branches or loops use variables, which the part that remains may share.",
                    "Cut before the first layer that uses a variable, a branch or a loop.",
                )

    def _read_layers(self) -> None:
        unsupported: dict[str, list[int]] = {}
        for position in self.interface.layers:
            layer, self.scope.position = self.stored.layers[position], position
            try:
                self.scope.read_layer(position)
            except UnsupportedError as error:
                unsupported.setdefault(f"{layer.operator} {error}".strip(), []).append(position)
            except LimitError:
                raise
            except ValueError as error:
                # Past an unsupported layer the shapes may be stale, so this need be no damage.
                if not unsupported:
                    raise self._invalid(position, error) from None
            else:
                continue
            self.scope.skip_layer(position)
        if unsupported:
            custom = any(what.startswith("custom") for what in unsupported)
            advice = ["Or write a custom operator yourself, with --custom-op NAME."] * custom
            raise unsupported_layers(self.source, unsupported, self._label, *advice)

    def _invalid(self, position: int, error: ValueError) -> InputError:
        layer = f"{self._label(position)}, {self.stored.layers[position].operator}"
        reshaped = bool(self.selection.input_shapes or self.interface.notices())
        return invalid_layer(self.source, layer, error, reshaped)

    def _output(self, index: int) -> Tensor:
        self.interface.check(index, "output")
        value, declared = self.scope.tensor(index), self.scope.declared(index)
        if not value.size:
            raise ValueError(f"its output {quoted(declared.name)} comes to be empty")
        return value if value.name == declared.name else self.scope.renamed(value, declared)

    def _shape_inputs(self, graph: Graph, inputs: dict[int, Tensor]) -> list[Tensor]:
        """The lists of lengths in whose place an importer took its layer's declared output."""
        layers = (self.stored.layers[position] for position in self.interface.layers)
        read = {i for layer in layers if layer.operator in IMPORTERS for i in layer.inputs}
        return [
            tensor
            for index, tensor in inputs.items()
            if index in read
            and tensor.dtype.name in ("int32", "int64")
            and len(tensor.shape) == 1
            and tensor not in graph.consumers
            and tensor not in graph.results
        ]

    def _label(self, position: int) -> str:
        outputs = self.stored.layers[position].outputs
        return layer_label(position, self.stored.tensors[outputs[0]].name if outputs else "")
