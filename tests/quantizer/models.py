"""Small float models, and other people's interpreters seen through real values."""

from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema

import nnkiln
from nnkiln.formats import network as net
from nnkiln.formats import tflite
from nnkiln.formats.tflite.container import enum_names
from nnkiln.ir.ops import Axis
from tests.support.oracles import litert_reference

IMAGE = (1, 6, 6, 4)


def draw(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def conv(x, channels=4, taps=3, groups=1, seed=0):
    depth = x.shape[-1] // groups
    weights = draw(channels, taps, taps, depth, seed=seed) / np.sqrt(taps * taps * depth)
    axes = [Axis(taps, 1, 1, taps // 2, taps // 2)] * 2
    return net.convolve(x, x.constant(weights), axes, groups) + draw(channels, seed=seed) / 4


def dense(x, units=5, seed=0):
    return net.matmul(x, x.constant(draw(x.shape[-1], units, seed=seed) / np.sqrt(x.shape[-1])))


def float_graph(function, shape=IMAGE):
    network = net.Network()
    x = net.placeholder(network, "x", shape, np.float32)
    results = function(x)
    results = results if isinstance(results, tuple) else (results,)
    return net.finish(network, [x], [(f"y{n}", value) for n, value in enumerate(results)])


def as_model(graph):
    return nnkiln.Model(Path("model.tflite"), graph)


def unpacked(content):
    """The main subgraph, with each layer's `name`."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for layer in model.subgraphs[0].operators:
        code = model.operatorCodes[layer.opcodeIndex].builtinCode
        layer.name = enum_names(schema.BuiltinOperator)[code]
    return model.subgraphs[0]


def layer_names(content):
    return [layer.name for layer in unpacked(content).operators]


def _edges(content, role):
    graph = unpacked(content)
    for tensor in (graph.tensors[index] for index in getattr(graph, role)):
        found = tensor.quantization
        scaled = found is not None and found.scale is not None
        dtype = np.dtype(enum_names(schema.TensorType)[tensor.type].lower())
        yield (dtype, found.scale[0], found.zeroPoint[0]) if scaled else (dtype, None, 0)


def stored(content, reals):
    return [
        np.clip(
            np.rint(x / np.float64(scale)) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max
        ).astype(dtype)
        if scale
        else x
        for x, (dtype, scale, zero) in zip(reals, _edges(content, "inputs"), strict=True)
    ]


def real(content, outputs):
    pairs = zip(outputs, _edges(content, "outputs"), strict=True)
    return [(y.astype(float) - zero) * (scale or 1) for y, (_, scale, zero) in pairs]


def run(content, samples, oracle=litert_reference):
    """For each output, its real values for all the samples."""
    results = [real(content, oracle(content, stored(content, [x]))) for x in samples]
    return [np.array(each) for each in zip(*results, strict=True)]


def run_float(graph, samples):
    return run(tflite.write(graph), samples)


def run_all(content, samples, oracle=litert_reference):
    """The first output's real values, for samples that have an array for each input."""
    return np.array([real(content, oracle(content, stored(content, x)))[0] for x in samples])


def onnx_model(folder, text, **constants):
    """Save a graph in ONNX's own syntax. Give it loaded, and onnxruntime's first output for it."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> model {text}')
    for name, value in constants.items():
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == float else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    onnx.save(model, folder / "model.onnx")
    return nnkiln.load(folder / "model.onnx"), partial(under_onnxruntime, folder / "model.onnx")


def under_onnxruntime(path, samples):
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_inputs()]
    return np.array([session.run(None, dict(zip(names, x, strict=True)))[0] for x in samples])


def error(actual, expected):
    return np.linalg.norm(np.ravel(actual - expected)) / np.linalg.norm(np.ravel(expected))
