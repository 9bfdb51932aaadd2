"""Build ONNX models, and hold what is read from them against onnxruntime."""

from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import nnkiln
from nnkiln.formats.onnx import read
from nnkiln.formats.selection import Selection
from nnkiln.ir.ops import Interpreter
from tests.support.compiled import assert_close_enough


class Sketch:
    """`s.Conv(x, weights, pads=[...])` adds a node. Names are text, and the rest are constants."""

    def __init__(self, opset=17, seed=0, prefix="t"):
        self.opset, self.rng, self.prefix = opset, np.random.default_rng(seed), prefix
        self.nodes, self.constants, self.inputs, self.functions = [], [], [], []
        self.sample = []

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return partial(self.node, operator)

    def node(self, operator, *inputs, outputs=None, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        made = [f"{self.prefix}{len(self.nodes)}_{n}" for n in range(outputs or 1)]
        self.nodes.append(helper.make_node(operator, names, made, **attributes))
        return made if outputs else made[0]

    def random(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def constant(self, value):
        if not isinstance(value, np.ndarray | np.generic):
            value = np.array(value)
            value = value.astype(np.float32) if value.dtype.kind == "f" else value
        name = f"{self.prefix}_constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def input(self, *shape, value=None, declared=None):
        value = np.asarray(self.random(*shape) if value is None else value)
        code = helper.np_dtype_to_tensor_dtype(value.dtype)
        name = f"{self.prefix}_input{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, code, declared or value.shape))
        self.sample.append(value)
        return name

    def graph(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs or self.nodes[-1].output]
        return helper.make_graph(self.nodes, self.prefix, self.inputs, results, self.constants)

    def model(self, *outputs):
        domains = {node.domain for node in self.nodes} | {each.domain for each in self.functions}
        opsets = [helper.make_opsetid(d, 1 if d else self.opset) for d in sorted({"", *domains})]
        return helper.make_model(
            self.graph(*outputs), opset_imports=opsets, ir_version=10, functions=self.functions
        )


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Without this, some processors saturate the sums of uint8 inputs times int8 weights.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run_session(opened, sample):
    return opened.run(None, {e.name: x for e, x in zip(opened.get_inputs(), sample, strict=True)})


def onnxruntime_outputs(model, sample):
    return run_session(session(model), sample)


def load(model, **selection):
    graph = read(model.SerializeToString(), "model.onnx", Selection(**selection))
    return nnkiln.Model(Path("model.onnx"), graph)


def assert_same_outputs(actual, expected):
    assert [(a.shape, a.dtype) for a in actual] == [(e.shape, e.dtype) for e in expected]
    assert_close_enough(actual, expected)


def assert_meaning_agrees(sketch, *outputs):
    """Give the graph, and onnxruntime's outputs."""
    model = sketch.model(*outputs)
    graph, expected = load(model).graph, onnxruntime_outputs(model, sketch.sample)
    assert_same_outputs(Interpreter(graph).run(sketch.sample), expected)
    return graph, expected


def assert_code_agrees(sketch, *outputs, target="portable"):
    model = sketch.model(*outputs)
    build = nnkiln.compile(load(model), target, cflags="-Wall -Wextra -Werror")
    with build.open() as device:
        assert_same_outputs(device.run(*sketch.sample), onnxruntime_outputs(model, sketch.sample))
    return build.model.graph


def operators(graph):
    return [node.op.name for node in graph.nodes if node.op.name != "RESHAPE"]
