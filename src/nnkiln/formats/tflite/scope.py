"""One pass through a subgraph, which gives each of its tensors a value: a constant or a result."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from nnkiln.formats.limits import check_shape
from nnkiln.formats.reading import Folding, UnsupportedError
from nnkiln.formats.tflite.container import OMITTED, Container, StoredGraph, StoredLayer
from nnkiln.formats.tflite.dataflow import check_dataflow
from nnkiln.formats.tflite.layer import Importer, Layer
from nnkiln.formats.tflite.tensors import import_tensor
from nnkiln.formats.tflite.variables import Variables
from nnkiln.ir import Node, Shape, Tensor
from nnkiln.ir.ops import Dequantize, Embedding, Reshape, Slice, WeightedSum
from nnkiln.ir.ops.control import Custom
from nnkiln.support.names import quoted


@dataclass
class Reading:
    """What all passes through one file's subgraphs share."""

    container: Container
    importers: Mapping[str, Importer]
    controls: Mapping[str, Callable[[Scope, Layer], None]]
    """Operators that act on the reading itself: calls, loops and variables."""
    visits: int = 0
    """Layers read so far, counting each round of a loop."""
    folding: Folding = field(default_factory=Folding)
    _subgraphs: dict[int, StoredGraph] = field(default_factory=dict)
    _tensors: dict[tuple[int, int], Tensor] = field(default_factory=dict)

    def subgraph(self, number: int) -> StoredGraph:
        if number not in self._subgraphs:
            stored = self.container.subgraph(number)
            check_dataflow(stored)
            self._subgraphs[number] = stored
        return self._subgraphs[number]

    def declared(self, number: int, index: int) -> Tensor:
        """Import a tensor when it is first used, since files keep odd ones that nothing reads."""
        if (number, index) not in self._tensors:
            self._tensors[number, index] = import_tensor(self.subgraph(number).tensors[index])
        return self._tensors[number, index]


@dataclass
class Scope:
    reading: Reading
    number: int
    nodes: list[Node]
    variables: Variables
    callers: tuple[int, ...] = ()
    position: int = 0
    """The layer of the main subgraph that is being read."""
    resized: bool = False
    """Some shape differs from the file's, so that those which follow are only hints."""
    values: dict[int, Tensor] = field(default_factory=dict)
    handles: dict[int, Hashable] = field(default_factory=dict)
    """The variable that each resource tensor stands for."""
    given: Collection[int] = ()
    """Tensors that the caller supplies, even if a layer computes them too."""

    @property
    def stored(self) -> StoredGraph:
        return self.reading.subgraph(self.number)

    def declared(self, index: int) -> Tensor:
        return self.reading.declared(self.number, index)

    def tensor(self, index: int) -> Tensor:
        if index in self.values:
            return self.values[index]
        stored, declared = self.stored.tensors[index], self.declared(index)
        if stored.variable:
            raise UnsupportedError("with a state variable that is not its own")
        if declared.data is None:
            raise ValueError(f"it reads tensor {quoted(stored.name)} before it has a value")
        return declared

    def bind(self, index: int, value: Tensor) -> None:
        """Let a tensor be another's stored values, under its own scale."""
        declared = self.declared(index)
        if value.dtype != declared.dtype:
            name = quoted(declared.name)
            raise ValueError(f"it gives {value.dtype} to tensor {name}, which is {declared.dtype}")
        if index not in self.given:
            self.resized |= value.shape != declared.shape
            same = value.quantization == declared.quantization
            self.values[index] = value if same else self.renamed(value, declared)

    def renamed(self, value: Tensor, like: Tensor) -> Tensor:
        output = replace(like, shape=value.shape, data=value.data)
        if value.data is None:
            self.nodes.append(Node(Reshape(value.shape), (value,), (output,), (self.position,)))
        return output

    def read_layer(self, position: int) -> None:
        self.reading.visits += 1
        stored = self.stored.layers[position]
        if control := self.reading.controls.get(stored.operator):
            control(self, Layer(stored, self.tensor))
        elif importer := self.reading.importers.get(stored.operator):
            self._import(importer, self._without_empty_parts(stored), position)
        else:
            raise UnsupportedError

    def skip_layer(self, position: int) -> None:
        """Take a refused layer's outputs as declared, so that later refusals are found too."""
        for index in self.stored.layers[position].outputs:
            with suppress(UnsupportedError, ValueError):
                self.values.setdefault(index, replace(self.declared(index), data=None))

    def _import(self, importer: Importer, stored: StoredLayer, position: int) -> None:
        self._check_types(importer, stored)
        # Every round of an unrolled loop needs tensors of its own.
        made = {index: replace(self.declared(index), data=None) for index in stored.outputs}
        keys: list[Hashable] = []
        memory = self._memory(position, keys)
        layer = Layer(stored, lambda index: made.get(index) or self.tensor(index), memory)
        op, inputs = importer.read(layer)
        if isinstance(op, Reshape) and self.stored.tensors[stored.outputs[0]].type == "complex64":
            op = Reshape(layer.output.shape)  # Its own lengths lack the axis of the two parts.
        if isinstance(op, Slice) and 0 in op.size and min(op.size) >= 0:
            self.values[stored.outputs[0]] = replace(made[stored.outputs[0]], shape=op.shape)
            return
        if isinstance(op, Custom) and self.resized:
            raise UnsupportedError("after a change of shape, which leaves its own unknown")
        scaled = inputs[:1] + inputs[2:] if isinstance(op, WeightedSum) else inputs
        negative = any(t.quantization and min(t.quantization.scales) < 0 for t in scaled)
        if negative and not isinstance(op, Dequantize | Embedding):
            raise UnsupportedError("with a negative scale")
        shapes = op.shapes(inputs)
        if len(shapes) != len(made) + len(keys):
            raise ValueError(f"it has {len(made)} outputs instead of {len(shapes) - len(keys)}")
        for index, shape in zip(stored.outputs, shapes, strict=False):
            if shape != made[index].shape:
                self._resize(index, shape)
                made[index] = replace(made[index], shape=shape)
        following = tuple(replace(self.variables.held()[key], data=None) for key in keys)
        node = Node(op, inputs, layer.outputs + following, (self.position,))
        results = self.reading.folding.add(node, self.nodes)
        self.values.update(
            (index, result)
            for index, result in zip(stored.outputs, results, strict=False)
            if index not in self.given
        )
        for key, result in zip(keys, results[len(made) :], strict=True):
            self.variables.assign(key, result)

    def _memory(self, position: int, keys: list[Hashable]) -> Callable[[int | Tensor], Tensor]:
        """See `Layer.memory`. The key of each variable that it gives is added to `keys`."""

        def memory(variable: int | Tensor) -> Tensor:
            if isinstance(variable, Tensor):
                keys.append((self.number, position, len(keys)))
                return self.variables.read(keys[-1], variable)
            if not self.stored.tensors[variable].variable or variable in self.values:
                raise ValueError("its state is not a variable tensor")
            if (self.number, variable) in keys:
                raise ValueError("it keeps two states in one tensor")
            keys.append((self.number, variable))
            return self.variables.read(keys[-1], self.declared(variable))

        return memory

    def _check_types(self, importer: Importer, stored: StoredLayer) -> None:
        if not stored.outputs:
            raise ValueError("it has no outputs")
        if not importer.types:
            return
        tensors = self.stored.tensors
        given = tensors[Layer(stored, self.tensor).input_index(importer.source)].type
        for made in (tensors[index].type for index in stored.outputs):
            if (given, made) not in importer.types:
                raise UnsupportedError(
                    f"on {given}" if given == made else f"from {given} to {made}"
                )

    def _resize(self, index: int, shape: Shape) -> None:
        stored = self.stored.tensors[index]
        if not (self.resized or stored.admits(shape)):
            raise ValueError(f"its output is declared as {stored.shape}, but comes to {shape}")
        check_shape(shape, f"tensor {quoted(stored.name)}")
        self.resized = True

    def _without_empty_parts(self, stored: StoredLayer) -> StoredLayer:
        """A loop that fills a list joins each item to the slices round it, which may be empty."""
        if stored.operator != "CONCATENATION" or OMITTED in stored.inputs:
            return stored
        parts = tuple(index for index in stored.inputs if self.tensor(index).size)
        return replace(stored, inputs=parts or stored.inputs)
