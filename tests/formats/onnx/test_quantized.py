"""Quantized ONNX runs in integers, each unit within one step of onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization

import nnkiln
from nnkiln.formats import tflite
from nnkiln.ir.ops import Interpreter
from tests.support.corpus import corpus_path
from tests.support.onnx_models import Sketch, load, onnxruntime_outputs
from tests.support.oracles import litert_reference


def units_apart(model, sample):
    """Cut a model at every 8-bit tensor. Give that, with onnxruntime's values on both sides."""
    whole = onnx.ModelProto.FromString(model.SerializeToString())
    del whole.graph.output[:]
    whole.graph.output.extend(
        onnx.ValueInfoProto(name=o) for n in whole.graph.node for o in n.output
    )
    computed = {each.name for each in whole.graph.input}
    for node in whole.graph.node:
        computed.update(node.output if computed.intersection(node.input) else ())
    named = zip(whole.graph.output, onnxruntime_outputs(whole, sample), strict=True)
    cuts = {o.name: x for o, x in named if x.itemsize == 1 and o.name in computed}
    del whole.graph.output[:]
    for name, value in cuts.items():
        code = helper.np_dtype_to_tensor_dtype(value.dtype)
        whole.graph.input.append(helper.make_tensor_value_info(f"{name} fed", code, value.shape))
        whole.graph.output.add(name=name)
    for node in whole.graph.node:
        node.input[:] = [f"{name} fed" if name in cuts else name for name in node.input]
    return whole, [*sample, *cuts.values()], cuts


def assert_units_within_a_step(model, sample, **selection):
    apart, fed, expected = units_apart(model, sample)
    results = Interpreter(load(apart, **selection).graph).run(fed)
    assert expected
    for (name, theirs), ours in zip(expected.items(), results, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.abs(ours.astype(int) - theirs).max() <= 1, name


def in_floats(graph):
    floats = (node for node in graph.nodes if node.outputs[0].dtype.kind == "f")
    return {node.op.name for node in floats} - {"DEQUANTIZE", "RESHAPE"}


def network():
    s = Sketch(21)
    x = s.Relu(s.Conv(s.input(1, 3, 8, 8), s.random(8, 3, 3, 3), s.random(8), pads=[1] * 4))
    y = s.Conv(x, np.abs(s.random(8, 1, 3, 3)), s.random(8), group=8, pads=[1] * 4)
    x = s.MaxPool(s.Add(x, s.Mul(y, s.Sigmoid(y))), kernel_shape=[2, 2], strides=[2, 2])
    y = s.LeakyRelu(s.Conv(x, s.random(8, 8, 1, 1)))
    x = s.AveragePool(s.Concat(x, y, axis=1), kernel_shape=[2, 2])
    x = s.Clip(s.Conv(x, s.random(6, 16, 2, 2, scale=0.02), s.random(6)), 0.0, 6.0)
    x = s.Gemm(s.Flatten(s.GlobalAveragePool(x)), s.random(5, 6), s.random(5), transB=1)
    s.Softmax(s.MatMul(x, s.random(5, 7, scale=0.05)))
    return s


def quantized(sketch, folder, form, activations, weights, per_channel):
    class Samples(quantization.CalibrationDataReader):
        feeds = iter(
            [{sketch.inputs[0].name: x} for x in (*sketch.sample, sketch.random(1, 3, 8, 8))]
        )

        def get_next(self):
            return next(self.feeds, None)

    model = sketch.model()
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "quantized.onnx",
        Samples(),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
    )
    return onnx.load(folder / "quantized.onnx")


@pytest.mark.parametrize(
    "scheme",
    [
        ("QDQ", "QInt8", "QInt8", True),
        ("QDQ", "QUInt8", "QUInt8", False),
        ("QDQ", "QUInt8", "QUInt8", True),
        ("QDQ", "QUInt8", "QInt4", True),
        ("QOperator", "QUInt8", "QUInt8", False),
        ("QOperator", "QInt8", "QInt8", True),
    ],
    ids=str,
)
def test_what_onnxruntime_quantizes_runs_in_integers_on_the_tuned_kernels(scheme, tmp_path):
    sketch = network()
    model = quantized(sketch, tmp_path, *scheme)
    assert_units_within_a_step(model, sketch.sample)
    loaded = load(model)
    assert in_floats(loaded.graph) <= {"LOGISTIC", "LEAKY_RELU"}
    build = nnkiln.compile(loaded, "cortex-m4")
    assert build.verify([sketch.sample], count=0, tolerance=0).passed
    weighted = [layer for layer in build.report()["layers"] if layer["macs"]]
    assert len(weighted) >= 6 and not any(layer["fallback"] for layer in weighted)


@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
def test_a_quantized_graph_is_written_as_tflite(weights, tmp_path):
    s = Sketch(21)
    s.Relu(s.Conv(s.input(1, 3, 8, 8), s.random(8, 3, 3, 3), s.random(8), pads=[1] * 4))
    model = quantized(s, tmp_path, "QDQ", "QUInt8", weights, False)
    graph = load(model).graph
    (written,), (expected,) = (
        litert_reference(tflite.write(graph), s.sample),
        onnxruntime_outputs(model, s.sample),
    )
    step = next(node for node in graph.nodes if node.op.macs(node)).output.scale
    assert np.rint(np.abs(written - expected) / step).max() <= 1


def rounded(s, x, scale, zero=3):
    return s.DequantizeLinear(s.QuantizeLinear(x, scale, np.int8(zero)), scale, np.int8(zero))


def trained(s, *shape):
    """As quantization-aware training leaves weights: floats that are rounded by the graph."""
    scales = np.linspace(0.01, 0.02, shape[0], dtype=np.float32)
    pair = (scales, np.zeros(shape[0], np.int8))
    return s.DequantizeLinear(
        s.QuantizeLinear(s.random(*shape, scale=0.4), *pair, axis=0), *pair, axis=0
    )


UNITS = {
    "trained": lambda s, x: s.Conv(x, trained(s, 4, 4, 3, 3), s.random(4)),
    "clipped": lambda s, x: s.Clip(s.Conv(x, trained(s, 4, 4, 1, 1)), -0.7, 1.9),
    "normalized": lambda s, x: s.BatchNormalization(
        s.Conv(x, trained(s, 4, 4, 1, 1)), *(s.random(4) for _ in range(3)), np.ones(4, "f4")
    ),
    "transposed": lambda s, x: s.ConvTranspose(
        x, rounded(s, s.random(4, 2, 3, 3), 0.03, 0), strides=[2, 2]
    ),
    "padded": lambda s, x: s.Conv(s.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2]), trained(s, 2, 4, 2, 2)),
    "product": lambda s, x: s.MatMul(x, s.Transpose(x, perm=[0, 1, 3, 2])),
    "difference": lambda s, x: s.Sub(rounded(s, s.random(4, 1, 1), 0.02), x),
    "pooled": lambda s, x: s.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
    "mean": lambda s, x: s.ReduceMean(x, axes=[1]),
    "sum": lambda s, x: s.ReduceSum(x, [3]),
    "greatest": lambda s, x: s.Relu(s.ReduceMax(x, axes=[2])),
    "shares": lambda s, x: s.Softmax(s.Reshape(x, [4, 36])),
    "shuffled": lambda s, x: s.DepthToSpace(s.Slice(x, [1], [5], [2]), blocksize=2, mode="CRD"),
}


@pytest.mark.parametrize("scale", [0.05, 0.002])
@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_is_in_integers_and_within_a_step_at_any_output_scale(unit, scale):
    s = Sketch()
    s.QuantizeLinear(UNITS[unit](s, rounded(s, s.input(1, 4, 6, 6), 0.025)), scale, np.uint8(99))
    assert_units_within_a_step(s.model(), s.sample)
    assert not in_floats(load(s.model()).graph)


def test_halves_round_to_even_and_integer_edges_have_their_scales():
    s = Sketch()
    halves = s.input(value=np.arange(-300, 300, dtype=np.float32) / 4)
    real = s.DequantizeLinear(s.input(value=np.arange(256).astype(np.uint8)), 0.25, np.uint8(7))
    model = s.model(s.QuantizeLinear(halves, 0.5, np.uint8(101)), real)
    loaded = load(model)
    assert (loaded.inputs[1].scale, loaded.inputs[1].zero_point) == (0.25, 7)
    assert (loaded.outputs[0].scale, loaded.outputs[0].zero_point) == (0.5, 101)
    with nnkiln.compile(loaded, "cortex-m4").open() as device:
        results = zip(device.run(*s.sample), onnxruntime_outputs(model, s.sample), strict=True)
        assert all(np.array_equal(*pair) for pair in results)


def test_an_integer_product_is_exact_past_float32_s_24_bits():
    s = Sketch()
    left, right = (s.rng.integers(200, 256, shape, np.uint8) for shape in ((2, 900), (900, 3)))
    s.MatMulInteger(s.input(value=left), right, np.uint8(1))
    (result,) = Interpreter(load(s.model()).graph).run(s.sample)
    assert np.array_equal(result, (left.astype(int) - 1) @ right)


RESNETS = ["derived/resnet8_cifar10_qdq_s8", "derived/resnet8_cifar10_qoperator_u8"]
YOLOS = ["agpl/yolo26n_256_person_qdq", "agpl/yolov8n_256_person_qdq_w4w8"]


def cifar_images(count):
    data = np.load(corpus_path("samples/cifar10/cifar10_test500_jpeg.npz"))
    images, labels = (next(a for a in data.values() if a.ndim == rank) for rank in (4, 1))
    return images[:count, None].transpose(0, 1, 4, 2, 3).astype(np.float32), labels[:count]


@pytest.mark.parametrize(
    "name", [*RESNETS, *(pytest.param(n, marks=pytest.mark.sweep) for n in YOLOS)]
)
def test_each_unit_of_a_real_model_is_within_a_step(name):
    model = onnx.load(corpus_path(f"models/{name}.onnx"))
    graph = load(model).graph
    assert not any(n.op.macs(n) for n in graph.nodes if n.outputs[0].dtype.kind == "f")
    noise = np.random.default_rng(0).random(graph.inputs[0].shape, np.float32)
    assert_units_within_a_step(model, [cifar_images(1)[0][0] if name in RESNETS else noise])


@pytest.mark.sweep
@pytest.mark.parametrize("name", RESNETS)
def test_a_real_model_is_as_accurate_as_under_onnxruntime(name):
    path, (images, labels) = corpus_path(f"models/{name}.onnx"), cifar_images(500)
    (theirs,) = onnxruntime_outputs(onnx.load(path), [images[:, 0]])
    with nnkiln.compile(nnkiln.load(path), "host").open() as device:
        ours = np.concatenate([device.run(image)[0] for image in images])
    assert abs((ours.argmax(1) == labels).mean() - (theirs.argmax(1) == labels).mean()) <= 0.02


@pytest.mark.sweep
def test_the_qdq_resnet_costs_within_a_tenth_of_the_tflite_one_with_its_edges():
    def instructions(name):
        model = nnkiln.load(corpus_path(f"models/{name}"))
        return nnkiln.compile(model, "cortex-m4").profile().instructions

    ours, theirs = map(instructions, (f"{RESNETS[0]}.onnx", "mlperf/resnet8_cifar10_int8.tflite"))
    assert ours <= 1.1 * theirs
