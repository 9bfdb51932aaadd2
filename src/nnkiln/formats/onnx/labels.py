"""Give a classical model edges that C can have: an index for text, and a tensor for a map."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nnkiln.formats.onnx.dataflow import names_read
from nnkiln.formats.onnx.schemas import CLASSICAL

Labels = dict[str, tuple[str, ...]]
"""For each tensor whose text has been numbered, the names that its numbers stand for."""

_NUMBERED = {
    "LinearClassifier": ("classlabels_strings", "classlabels_ints"),
    "SVMClassifier": ("classlabels_strings", "classlabels_ints"),
    "TreeEnsembleClassifier": ("classlabels_strings", "classlabels_int64s"),
}
_KEYS = {
    "LabelEncoder": (("keys_strings", "keys_tensor"), "keys_int64s"),
    "OneHotEncoder": (("cats_strings",), "cats_int64s"),
}
"""The attributes in which an encoder may list text, and the one for numbers."""
_MOVERS = {
    *("ArrayFeatureExtractor", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"),
    *("Squeeze", "Transpose", "Unsqueeze"),
}


def number_labels(graph: onnx.GraphProto) -> Labels:
    """Change the graph, and give the names.

    Text is numbered only where it is just moved, on its way to an output or from an input to an
    encoder. Any other is left, and is refused when it is read.
    """
    labels: Labels = {}
    for tensor in graph.initializer:
        listed = tensor.data_type == TensorProto.STRING and tensor.dims == [len(tensor.string_data)]
        if listed and _pass_on(graph, tensor.name, list(tensor.string_data), labels):
            indices = np.arange(tensor.dims[0], dtype=np.int64)
            tensor.CopyFrom(numpy_helper.from_array(indices, tensor.name))
    for each in graph.input:
        if _is_text(each):
            _number_categories(graph, each.name, labels)
    maps = set()
    for node in (each for each in graph.node if each.domain == CLASSICAL and each.output):
        text, numbers = _NUMBERED.get(node.op_type, ("", ""))
        for attribute in node.attribute:
            names = list(attribute.strings) if attribute.name == text else []
            if names and _pass_on(graph, node.output[0], names, labels):
                attribute.CopyFrom(helper.make_attribute(numbers, range(len(names))))
        if node.op_type == "ZipMap":
            maps.update(_moved(graph, node.output[0]))
    if any(node.domain == CLASSICAL for node in graph.node):
        _keep_whole(graph)
    for output in graph.output:
        if output.name in labels or output.name in maps:
            output.ClearField("type")
    return labels


def _is_text(edge: onnx.ValueInfoProto) -> bool:
    return bool(edge.type.tensor_type.elem_type == TensorProto.STRING)


def _casts_to(node: onnx.NodeProto, code: int) -> bool:
    return node.op_type == "Cast" and any(a.name == "to" and a.i == code for a in node.attribute)


def _keeps(node: onnx.NodeProto) -> bool:
    return node.op_type in _MOVERS or _casts_to(node, TensorProto.STRING)


def _moved(graph: onnx.GraphProto, *names: str) -> set[str]:
    """The tensors that hold nothing but these ones' values."""
    found = set(names)
    for node in graph.node:
        joins = node.op_type == "Concat" and found.issuperset(node.input)
        if joins or (found.intersection(node.input[:1]) and _keeps(node)):
            found.update(node.output)
    return found


def _users(graph: onnx.GraphProto, holders: set[str]) -> list[onnx.NodeProto]:
    """The nodes that do more with these tensors than move them."""
    return [
        node
        for node in graph.node
        if holders.intersection(names_read(node))
        and not (
            holders.issuperset(node.output)
            and (node.op_type == "Concat" or holders.isdisjoint(node.input[1:]))
        )
    ]


def _label(graph: onnx.GraphProto, holders: set[str], texts: list[bytes], labels: Labels) -> None:
    for node in graph.node:
        if node.op_type == "Cast" and holders.intersection(node.input):
            node.op_type = "Identity"
            node.ClearField("attribute")
    labels.update(dict.fromkeys(holders, tuple(text.decode(errors="replace") for text in texts)))


def _pass_on(graph: onnx.GraphProto, name: str, texts: list[bytes], labels: Labels) -> bool:
    """Label all that holds this tensor's text, unless something computes with it."""
    holders = _moved(graph, name)
    if _users(graph, holders):
        return False
    _label(graph, holders, texts, labels)
    return True


def _keys(node: onnx.NodeProto) -> onnx.AttributeProto | None:
    """Where an encoder lists the text that it knows."""
    names = _KEYS[node.op_type][0] if node.domain == CLASSICAL and node.op_type in _KEYS else ()
    return next((a for a in node.attribute if a.name in names and _texts(a)), None)


def _texts(attribute: onnx.AttributeProto) -> list[bytes]:
    return [*attribute.strings, *attribute.t.string_data]


def _number_categories(graph: onnx.GraphProto, name: str, labels: Labels) -> None:
    """An input's names are all that its encoders know. Inputs that are joined share theirs."""
    holders = _moved(graph, name)
    if any(node.op_type == "Concat" for node in _users(graph, holders)):
        holders = _moved(graph, *(each.name for each in graph.input if _is_text(each)))
    users = _users(graph, holders)
    lists = [keys for node in users if (keys := _keys(node)) is not None]
    if len(lists) < len(users) or holders.intersection(each.name for each in graph.output):
        return
    texts = list(dict.fromkeys(text for keys in lists for text in _texts(keys)))
    numbers = {text: number for number, text in enumerate(texts)}
    for node, keys in zip(users, lists, strict=True):
        numbered = [numbers[text] for text in _texts(keys)]
        keys.CopyFrom(helper.make_attribute(_KEYS[node.op_type][1], numbered))
    _label(graph, holders, texts, labels)
    for each in graph.input:
        if each.name in holders:
            each.type.tensor_type.elem_type = TensorProto.INT64


def _keep_whole(graph: onnx.GraphProto) -> None:
    """skl2onnx passes numeric labels through float64, where float32 would round large ones."""
    results = {each.name for each in graph.output}
    for node in (each for each in graph.node if _casts_to(each, TensorProto.DOUBLE)):
        holders = _moved(graph, *node.output)
        whole = {_casts_to(user, TensorProto.INT64) for user in _users(graph, holders)} == {True}
        if whole and holders.isdisjoint(results):
            node.ClearField("attribute")
            node.attribute.append(helper.make_attribute("to", TensorProto.INT64))
