"""Give a classifier outputs that C can have: an index for a text label, and a tensor for a map."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nnkiln.formats.onnx.schemas import CLASSICAL

_NUMBERED = {
    "LinearClassifier": ("classlabels_strings", "classlabels_ints"),
    "SVMClassifier": ("classlabels_strings", "classlabels_ints"),
    "TreeEnsembleClassifier": ("classlabels_strings", "classlabels_int64s"),
}
_MOVERS = {"ArrayFeatureExtractor", "Flatten", "Gather", "Identity", "Reshape", "Squeeze"}


def number_labels(graph: onnx.GraphProto) -> dict[str, tuple[str, ...]]:
    """Change the graph, and give the names that each changed output's numbers stand for.

    Text is numbered only where it is just moved on its way to an output. Any other is left, and
    is refused when it is read.
    """
    labels: dict[str, tuple[str, ...]] = {}
    for tensor in graph.initializer:
        listed = tensor.data_type == TensorProto.STRING and tensor.dims == [len(tensor.string_data)]
        if listed and _pass_on(graph, tensor.name, list(tensor.string_data), labels):
            indices = np.arange(tensor.dims[0], dtype=np.int64)
            tensor.CopyFrom(numpy_helper.from_array(indices, tensor.name))
    maps = set()
    for node in (each for each in graph.node if each.domain == CLASSICAL and each.output):
        text, numbers = _NUMBERED.get(node.op_type, ("", ""))
        for attribute in node.attribute:
            names = list(attribute.strings) if attribute.name == text else []
            if names and _pass_on(graph, node.output[0], names, labels):
                attribute.CopyFrom(helper.make_attribute(numbers, range(len(names))))
        if node.op_type == "ZipMap":
            maps.update(_moved(graph, node.output[0]))
    for output in graph.output:
        if output.name in labels or output.name in maps:
            output.ClearField("type")
    return labels


def _keeps(node: onnx.NodeProto) -> bool:
    to_text = any(each.name == "to" and each.i == TensorProto.STRING for each in node.attribute)
    return node.op_type in _MOVERS or (node.op_type == "Cast" and to_text)


def _moved(graph: onnx.GraphProto, name: str) -> set[str]:
    """The tensors that hold nothing but this one's values."""
    found = {name}
    for node in graph.node:
        if found.intersection(node.input[:1]) and _keeps(node):
            found.update(node.output)
    return found


def _pass_on(
    graph: onnx.GraphProto, name: str, texts: list[bytes], labels: dict[str, tuple[str, ...]]
) -> bool:
    """Label all that holds this tensor's text, unless something computes with it."""
    holders = _moved(graph, name)
    readers = [node for node in graph.node if holders.intersection(node.input)]
    if not all(_keeps(node) and holders.isdisjoint(node.input[1:]) for node in readers):
        return False
    for node in readers:
        if node.op_type == "Cast":
            node.op_type = "Identity"
            node.ClearField("attribute")
    labels.update(dict.fromkeys(holders, tuple(text.decode(errors="replace") for text in texts)))
    return True
