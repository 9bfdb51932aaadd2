"""Networks that TI's tools train in integers equal onnxruntime exactly."""

import numpy as np
import onnx
import pytest

import nnkiln
from nnkiln.formats import tflite
from nnkiln.ir.ops import Interpreter
from tests.support.corpus import corpus_path
from tests.support.onnx_models import Sketch, load, operators, run_session, session
from tests.support.oracles import litert_reference
from tests.support.targets import every_set

TI_MODELS = [
    *(f"cnn_w2a8{exporter}" for exporter in ("", "_unfused")),
    *(f"cnn_w4a8{exporter}" for exporter in ("", "_legacy")),
    *(f"cnn_w8a8{exporter}" for exporter in ("", "_legacy", "_unfused")),
    *(f"dwsep_w8a8{exporter}" for exporter in ("", "_unfused")),
]


def assert_in_integers(graph):
    first, *layers, last = graph.nodes
    assert (first.op.name, first.inputs[0]) == ("NORMALIZE", graph.inputs[0])
    assert (last.op.name, last.output) == ("DEQUANTIZE", graph.outputs[0])
    assert all(node.output.dtype.kind == "i" for node in layers)


def signals(graph, count):
    """From faint to saturating, about the middle of each channel's range."""
    _, bias, scale = graph.nodes[0].inputs
    noise = np.random.default_rng(0).standard_normal((count, *graph.inputs[0].shape))
    return [
        (x * size / scale.data - bias.data).astype("f4")
        for x, size in zip(noise, np.geomspace(4, 300, count), strict=True)
    ]


def assert_exact(model, run, samples):
    oracle, seen = session(model), set()
    for sample in samples:
        (expected,) = run_session(oracle, [sample])
        np.testing.assert_array_equal(run([sample])[0], expected, strict=True)
        seen.update(expected.flat)
    assert len(seen) > 8


def assert_code_is_exact(model, target):
    build = nnkiln.compile(load(model), target, cflags="-Wall -Wextra -Werror")
    with build.open() as device:
        assert_exact(model, lambda sample: device.run(*sample), signals(build.model.graph, 12))
    return build


@pytest.mark.parametrize("name", TI_MODELS)
def test_each_export_is_an_integer_network(name):
    model = onnx.load(corpus_path(f"models/ti/tinpu_{name}.onnx"))
    graph = load(model).graph
    assert_in_integers(graph)
    assert_exact(model, Interpreter(graph).run, signals(graph, 30))


@pytest.mark.parametrize("target", ["cortex-m4", "portable"])
@pytest.mark.parametrize(
    "name",
    [n if n in TI_MODELS[2::5] else pytest.param(n, marks=pytest.mark.sweep) for n in TI_MODELS],
)
def test_each_export_is_exact_in_c(name, target):
    build = assert_code_is_exact(onnx.load(corpus_path(f"models/ti/tinpu_{name}.onnx")), target)
    assert not any(layer["fallback"] for layer in build.report()["layers"] if layer["macs"])


def scaled(s, x, channels, shift, bounds=(0.0, 255.0), lowest=128):
    shape = (1, channels, 1, 1)
    bias, scale = (
        s.rng.integers(*ends, shape).astype("f4") for ends in ((-99, 999), (lowest, 256))
    )
    return s.Clip(s.Floor(s.Div(s.Mul(s.Add(x, bias), scale), 2.0**shift)), *bounds)


def layer(s, x, channels, depth, most, shift, **options):
    weights = s.rng.integers(-most, most + 1, (channels, depth, 3, 1)).astype("f4")
    return scaled(s, s.Conv(x, weights, pads=[1, 0, 1, 0]), channels, shift, **options)


def normalized(s):
    x = s.Mul(s.Sub(s.input(1, 3, 18, 1), s.random(1, 3, 1, 1)), s.random(1, 3, 1, 1) * 50)
    return s.Clip(s.Floor(s.Mul(x, 0.25)), -128.0, 127.0)


def negative_scales(s):
    return layer(
        s, layer(s, normalized(s), 6, 3, 7, 11, lowest=-255), 4, 6, 1, 9, bounds=(-128.0, 127.0)
    )


def large_scales(s):
    return layer(s, normalized(s), 6, 3, 1, 8, bounds=(-8.0, 100.0))


def products_past_24_bits(s):
    return layer(s, normalized(s), 8, 3, 127, 17)


def residual(s):
    x = layer(s, normalized(s), 4, 3, 7, 11)
    y = layer(s, x, 4, 4, 7, 11, bounds=(-512.0, 511.0))
    return layer(s, s.Clip(s.Relu(s.Add(x, y)), 0.0, 255.0), 4, 4, 7, 12)


def rescaled_residual(s):
    x = layer(s, normalized(s), 4, 3, 7, 11)
    return scaled(s, s.Add(x, layer(s, x, 4, 4, 7, 11, bounds=(-128.0, 127.0))), 4, 10)


def pool_of_three(s):
    x = s.AveragePool(layer(s, normalized(s), 4, 3, 7, 11), kernel_shape=[3, 1], strides=[3, 1])
    return s.Clip(s.Floor(s.Mul(s.Add(s.Round(s.Mul(x, 3.0)), 2.0), 171 / 512)), 0.0, 255.0)


def global_pool(s):
    x = s.Round(s.Mul(s.GlobalAveragePool(layer(s, normalized(s), 4, 3, 7, 11)), 18.0))
    return scaled(s, x, 4, 12)


FAMILY = [
    negative_scales,
    large_scales,
    products_past_24_bits,
    residual,
    rescaled_residual,
    pool_of_three,
    global_pool,
]


@pytest.mark.parametrize("build", FAMILY)
def test_other_networks_of_the_family_are_recognised(build):
    for seed in range(3):
        build(s := Sketch(seed=seed))
        graph = load(s.model()).graph
        assert_in_integers(graph)
        assert_exact(s.model(), Interpreter(graph).run, signals(graph, 30))


@pytest.mark.parametrize("target", every_set(["cortex-m4"]))
def test_every_set_of_kernels_rounds_down(target):
    s = Sketch()
    x = s.Concat(
        *(
            s.Flatten(build(s))
            for build in (negative_scales, large_scales, residual, pool_of_three)
        ),
        axis=1,
    )
    del s.inputs[1:]
    for node in s.nodes:
        node.input[:] = [s.inputs[0].name if "_input" in name else name for name in node.input]
    assert_code_is_exact(s.model(x), target)


def test_every_sum_is_followed_where_float32_rounds_it_onto_a_step():
    s = Sketch()
    pairs = np.stack(np.meshgrid(np.arange(-128, 128), np.arange(-64, 64), [127]), -1)
    x = s.Clip(s.Floor(s.input(value=pairs.reshape(-1, 3).astype("f4"))), -128.0, 127.0)
    sums = s.Add(s.MatMul(x, np.array([[127], [1], [127]], "f4").repeat(6, 1)), 150000.0)
    scales = np.array([131, 149, 163, 173, 179, 181], "f4") / 2**17
    s.Clip(s.Floor(s.Mul(sums, scales)), 0.0, 255.0)
    graph, (expected,) = load(s.model()).graph, run_session(session(s.model()), s.sample)
    assert_in_integers(graph)
    assert (
        np.floor((pairs.reshape(-1, 3) @ [[127], [1], [127]] + 150000) * scales.astype(float))
        != expected
    ).any()
    np.testing.assert_array_equal(Interpreter(graph).run(s.sample)[0], expected)


def test_a_layer_that_is_no_requantization_stays_in_floats_and_exact():
    s = Sketch()
    x = s.Conv(
        layer(s, normalized(s), 4, 3, 7, 11), s.rng.integers(-3, 4, (4, 4, 1, 1)).astype("f4")
    )
    x = s.Clip(s.Floor(s.Mul(s.Round(s.Mul(x, 0.125)), 0.75)), -128.0, 127.0)
    layer(s, x, 4, 4, 7, 11)
    graph = load(s.model()).graph
    assert "ROUND" in operators(graph)
    assert_exact(s.model(), Interpreter(graph).run, signals(graph, 30))


def test_written_as_tflite_a_layer_is_within_a_step():
    large_scales(s := Sketch())
    graph = load(s.model()).graph
    sample = [signals(graph, 5)[2]]
    (expected,) = run_session(session(s.model()), sample)
    assert np.abs(litert_reference(tflite.write(graph), sample)[0] - expected).max() <= 1
