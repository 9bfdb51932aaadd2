"""Write a float classifier as ONNX, so that onnxruntime's quantizer can be given any model."""

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from nnkiln.ir import Graph, Node, ops
from nnkiln.quantizer.preparation import prepare
from nnkiln.quantizer.settings import Settings

_PLAIN = {
    **{name: name.title() for name in ("ADD", "MUL", "RELU", "SOFTMAX", "TANH")},
    **{"LOGISTIC": "Sigmoid", "MAXIMUM": "Max", "MINIMUM": "Min"},
}


def as_onnx(graph: Graph) -> ModelProto:
    """Batch normalization is folded, and any state starts afresh in each run."""
    graph, writer = prepare(graph, Settings()), _Writer()
    names = {graph.inputs[0]: "x"} | {s.current: writer.constant(s.initial) for s in graph.state}
    for node in graph.nodes:
        inputs = [names[t] if t.data is None else t.data for t in node.inputs]
        names[node.output] = writer.layer(node, *inputs)
    edges = (
        [helper.make_tensor_value_info(names[tensor], TensorProto.FLOAT, tensor.shape)]
        for tensor in (graph.inputs[0], graph.outputs[0])
    )
    written = helper.make_graph(writer.nodes, "model", *edges, writer.constants)
    return helper.make_model(written, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])


class _Writer:
    def __init__(self) -> None:
        self.nodes, self.constants = [], []

    def constant(self, data) -> str:
        self.constants.append(numpy_helper.from_array(np.array(data), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, kind: str, *inputs, **attributes) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def layer(self, node: Node, *inputs) -> str:
        windowed = hasattr(node.op, "window")
        if windowed:
            inputs = (self.add("Transpose", inputs[0], perm=[0, 3, 1, 2]), *inputs[1:])
        result = self._computed(node, *inputs)
        activation = getattr(node.op, "activation", ops.Activation.NONE)
        if activation is ops.Activation.RELU:
            result = self.add("Relu", result)
        elif activation is not ops.Activation.NONE:
            result = self.add("Clip", result, *np.float32(activation.bounds))
        if windowed:
            result = self.add("Transpose", result, perm=[0, 2, 3, 1])
        reshaped = isinstance(node.op, ops.FullyConnected | ops.Reshape | ops.Slice)
        return self.add("Reshape", result, np.int64(node.output.shape)) if reshaped else result

    def _computed(self, node: Node, x, *others) -> str:
        match op := node.op:
            case ops.Conv2D() | ops.DepthwiseConv2D():
                weights = others[0].transpose(op.channel_axis, 3 - op.channel_axis, 1, 2)
                groups = node.inputs[0].shape[3] // weights.shape[1]
                return self.add("Conv", x, weights, others[1], group=groups, **_window(op.window))
            case ops.Pool2D():
                kind = "MaxPool" if isinstance(op, ops.MaxPool2D) else "AveragePool"
                return self.add(kind, x, **_window(op.window))
            case ops.FullyConnected():
                rows = self.add("Reshape", x, np.int64([-1, others[0].shape[1]]))
                return self.add("Gemm", rows, *others, transB=1)
            case ops.Mean():
                return self.add("ReduceMean", x, axes=op.axes, keepdims=op.keep_dims)
            case ops.Concatenation():
                return self.add("Concat", x, *others, axis=op.axis)
            case ops.Slice():
                return self.add("Slice", x, np.int64(op.begin), np.add(op.begin, op.size))
            case ops.Reshape():
                return x
        return self.add(_PLAIN[op.name], x, *others)


def _window(window: ops.Window) -> dict[str, list[int]]:
    axes = (window.rows, window.columns)
    return {
        "kernel_shape": [axis.taps for axis in axes],
        "strides": [axis.stride for axis in axes],
        "pads": [axis.before for axis in axes] + [axis.after for axis in axes],
    }
