"""Read nodes into a network: those of the main graph, a subgraph or a function."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from nnkiln.formats.limits import MAX_NESTING, MAX_VISITS, check_limit
from nnkiln.formats.network import Network, Value
from nnkiln.formats.onnx.container import Constants
from nnkiln.formats.onnx.dataflow import needed_nodes
from nnkiln.formats.onnx.layer import Item, Layer, as_value
from nnkiln.formats.onnx.operators import IMPORTERS, SPELLED_OUT
from nnkiln.formats.onnx.schemas import CLASSICAL, LATEST_OPSET, attribute_value, find_schema
from nnkiln.formats.reading import UnsupportedError
from nnkiln.support.names import quoted

Stored = onnx.TensorProto | onnx.SparseTensorProto
"""An initializer that nothing has read yet."""


class UnsupportedLayerError(Exception):
    """The message names the operator, which may lie deep within the layer that is being read."""


@dataclass
class Reading:
    """What all the scopes of one file share."""

    constants: Constants
    functions: dict[tuple[str, str, str], onnx.FunctionProto]
    network: Network = field(default_factory=Network)
    visits: int = 0

    def visit(self) -> None:
        self.visits += 1
        check_limit(self.visits, MAX_VISITS, "layers once its loops are unrolled")

    def knows(self, node: onnx.NodeProto) -> bool:
        name = operator_name(node)
        return name in IMPORTERS or name in SPELLED_OUT or _key(node) in self.functions


@dataclass
class Scope:
    reading: Reading
    opset: int
    names: ChainMap[str, Item | Stored | None]
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes with which the function that is being read was called."""
    depth: int = 0

    @property
    def network(self) -> Network:
        return self.reading.network

    def find(self, name: str) -> Item | None:
        """None stands for an optional input that was left out."""
        if not name:
            return None
        holder = next((names for names in self.names.maps if name in names), None)
        if holder is None:
            raise ValueError(f"nothing writes tensor {quoted(name)}")
        found = holder[name]
        if isinstance(found, Stored):
            found = holder[name] = Value.of(self.network, self.reading.constants.decode(found))
        return found

    def read(self, node: onnx.NodeProto) -> None:
        """Raises UnsupportedLayerError, or ValueError if the node is not valid."""
        self.reading.visit()
        try:
            results = self._apply(node, [self.find(name) for name in node.input])
        except UnsupportedError as error:
            raise UnsupportedLayerError(f"{operator_name(node)} {error}") from None
        if any(node.output[len(results) :]):
            raise ValueError(f"it cannot have {len(node.output)} outputs")
        self.names.update(zip(node.output, results, strict=False))

    def call(
        self, operator: str, items: Sequence[Item | None], attributes: Mapping[str, Any]
    ) -> Value:
        return self.call_all(operator, items, attributes, 1)[0]

    def call_all(
        self, operator: str, items: Sequence[Item | None], attributes: Mapping[str, Any], count: int
    ) -> list[Value]:
        node = helper.make_node(operator, [], [f"result{n}" for n in range(count)])
        try:
            node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        except TypeError:
            raise ValueError("one of its attributes has the wrong type") from None
        return list(map(as_value, replace(self, opset=LATEST_OPSET)._apply(node, items)[:count]))

    def enter(self, graph: onnx.GraphProto, arguments: Sequence[Item]) -> list[Item]:
        if len(arguments) != len(graph.input):
            raise ValueError(f"its subgraph does not take {len(arguments)} inputs")
        names = self.names.new_child(dict(initializers(graph)))
        names.update(zip((each.name for each in graph.input), arguments, strict=True))
        return self._descend(replace(self, names=names), graph.node, [o.name for o in graph.output])

    def _apply(self, node: onnx.NodeProto, items: Sequence[Item | None]) -> list[Item]:
        name, attributes = operator_name(node), self._attributes(node)
        if function := self.reading.functions.get(_key(node)):
            return self._expand(function, node, items, attributes)
        if not self.reading.knows(node):
            raise UnsupportedLayerError(name)
        if name == node.op_type or node.domain == CLASSICAL:
            schema = find_schema(name, self.opset)
            schema.check(items, attributes, len(node.output))
            if name in SPELLED_OUT:
                inputs = [f"input{n}" * (item is not None) for n, item in enumerate(items)]
                plain = onnx.NodeProto(op_type=name, input=inputs, output=node.output)
                for key, attribute in attributes.items():
                    plain.attribute.append(attribute)
                    plain.attribute[-1].name = key
                body = schema.body(plain, items, self.opset)
                return self._expand(body, node, items, schema.defaults | attributes)
            attributes = schema.defaults | attributes
        values = {k: attribute_value(a, self.reading.constants) for k, a in attributes.items()}
        layer = Layer(self, self.opset, tuple(items), values, tuple(map(bool, node.output)))
        with np.errstate(all="ignore"):
            results = IMPORTERS[name](layer)
        return list(results) if isinstance(results, Sequence) else [results]

    def _attributes(self, node: onnx.NodeProto) -> dict[str, AttributeProto]:
        """One that refers to an attribute which the function was not given is left out."""
        return {
            each.name: self.arguments[each.ref_attr_name] if each.ref_attr_name else each
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in self.arguments
        }

    def _expand(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        items: Sequence[Item | None],
        attributes: dict[str, AttributeProto],
    ) -> list[Item]:
        if any(item is not None for item in items[len(function.input) :]):
            raise ValueError(f"it cannot have {len(items)} inputs")
        names: ChainMap[str, Item | Stored | None] = ChainMap(dict.fromkeys(function.input))
        names.update(zip(function.input, items, strict=False))
        defaults = {each.name: each for each in function.attribute_proto}
        opset = standard_opset(function.opset_import) or self.opset
        inner = Scope(self.reading, opset, names, defaults | attributes)
        outputs = list(zip(function.output, node.output, strict=False))
        found = iter(self._descend(inner, function.node, [own for own, used in outputs if used]))
        unused = Value.of(self.network, self.network.constant(np.zeros(0, np.float32)))
        return [next(found) if used else unused for _, used in outputs]

    def _descend(
        self, inner: Scope, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
    ) -> list[Item]:
        self.reading.visit()
        inner.depth = self.depth + 1
        check_limit(inner.depth, 4 * MAX_NESTING, "functions and subgraphs inside one another")
        for position in needed_nodes(nodes, (), outputs):
            inner.read(nodes[position])
        results = [item for item in map(inner.find, outputs) if item is not None]
        if len(results) < len(outputs):
            raise ValueError("an output of its function or subgraph is missing")
        return results


def initializers(graph: onnx.GraphProto) -> dict[str, Stored]:
    sparse = {each.values.name: each for each in graph.sparse_initializer}
    return {**{each.name: each for each in graph.initializer}, **sparse}


def standard_opset(imports: Iterable[onnx.OperatorSetIdProto]) -> int | None:
    return max((each.version for each in imports if each.domain in ("", "ai.onnx")), default=None)


def operator_name(node: onnx.NodeProto) -> str:
    name = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    plain = name.replace(".", "_").isidentifier() and "." not in node.op_type and len(name) < 80
    return name if plain else quoted(name)


def _key(node: onnx.NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload
