"""Check a node against ONNX's own definition of its operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, defs, helper

from nnkiln.formats.network.quantized import Steps
from nnkiln.formats.onnx.container import Constants
from nnkiln.formats.onnx.layer import Item, ValueList
from nnkiln.formats.reading import UnsupportedError
from nnkiln.support.names import quoted

FIRST_OPSET = 7
LATEST_OPSET = min(29, defs.onnx_opset_version())
"""The importers follow the definitions up to here."""

CLASSICAL = "ai.onnx.ml"
"""The domain of classical models. Later versions of its operators only add attributes."""

_ADOPTED = {
    "LayerNormalization": ("LayerNormalization", 17),
    "SimplifiedLayerNormalization": ("RMSNormalization", 23),
}
"""onnxruntime's optimizer writes these at any opset. Each has its standard name and first opset."""

_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional


class Schema:
    def __init__(self, definition: defs.OpSchema) -> None:
        self._definition = definition
        self._attributes: Mapping[str, Any] = definition.attributes
        self._inputs = definition.inputs
        self._kinds = [{_kind(name) for name in each.types} for each in self._inputs]
        self.defaults = {
            name: attribute.default_value
            for name, attribute in self._attributes.items()
            if attribute.default_value.type
        }

    def check(
        self, items: Sequence[Item | None], attributes: Mapping[str, AttributeProto], outputs: int
    ) -> None:
        definition = self._definition
        if not definition.min_input <= len(items) <= definition.max_input:
            raise ValueError(f"it cannot have {len(items)} inputs")
        if not 0 < outputs <= definition.max_output:
            raise ValueError(f"it cannot have {outputs} outputs")
        for position, item in enumerate(items):
            place = min(position, len(self._inputs) - 1)
            if item is None and self._inputs[place].option != _OPTIONAL:
                # Resize-11 demands inputs that exporters leave out, and runtimes do without.
                if definition.name != "Resize" or not position:
                    raise ValueError(f"its input {position} is missing")
            elif item is not None and _kind_of(item) not in self._kinds[place]:
                what = "a sequence" if isinstance(item, ValueList) else item.dtype
                raise ValueError(f"its input {position} cannot be {what}")
        for name, attribute in attributes.items():
            if name not in self._attributes:
                raise ValueError(f"it has the unknown attribute {quoted(name)}")
            if attribute.type != self._attributes[name].type.value:
                raise ValueError(f"its attribute {quoted(name)} has the wrong type")
        for name, expected in self._attributes.items():
            if expected.required and name not in attributes:
                raise ValueError(f"it lacks the attribute {name!r}")

    def body(
        self, node: onnx.NodeProto, items: Sequence[Item | None], opset: int
    ) -> onnx.FunctionProto:
        """The operator as ONNX spells it in simpler ones. `node` has no references left."""
        definition: Any = self._definition
        dependent = definition.has_context_dependent_function
        versions = (
            definition.context_dependent_function_opset_versions
            if dependent
            else definition.function_opset_versions
        )
        version = max((each for each in versions if each <= opset), default=min(versions))
        if dependent:
            types = [_type_of(item).SerializeToString() for item in items]
            spelled = definition.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        else:
            spelled = definition.get_function_with_opset_version(version)
        function: onnx.FunctionProto = onnx.FunctionProto.FromString(spelled)
        if not function.node:
            raise UnsupportedError("with these attributes")
        return function


@cache
def find_schema(operator: str, opset: int) -> Schema:
    if operator.startswith(f"{CLASSICAL}."):
        return Schema(defs.get_schema(operator.rpartition(".")[2], 5, CLASSICAL))
    operator, first = _ADOPTED.get(operator, (operator, 0))
    opset = max(opset, first)
    try:
        definition = defs.get_schema(operator, min(opset, 2**31 - 1))
    except defs.SchemaError:
        raise ValueError(f"opset {opset} has no such operator") from None
    if opset < FIRST_OPSET and defs.get_schema(operator, FIRST_OPSET).since_version > opset:
        raise UnsupportedError(f"as it was before opset {FIRST_OPSET}")
    return Schema(definition)


def attribute_value(attribute: AttributeProto, constants: Constants) -> Any:
    match attribute.type:
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        case AttributeProto.TENSOR:
            return constants.decode(attribute.t)
        case AttributeProto.SPARSE_TENSOR:
            return constants.decode(attribute.sparse_tensor)
    return helper.get_attribute_value(attribute)


def _kind(type_name: str) -> str:
    """Widths are not told apart, since some are widened or narrowed as they are read."""
    return next((kind for kind in ("seq", "bool", "int") if kind in type_name), "float")


def _kind_of(item: Item) -> str:
    return "seq" if isinstance(item, ValueList) else _kind(item.dtype.name)


def _type_of(item: Item | None) -> onnx.TypeProto:
    if item is None or isinstance(item, ValueList):
        return onnx.TypeProto()
    shape = item.real.shape if isinstance(item, Steps) else item.shape
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(item.dtype), shape)
