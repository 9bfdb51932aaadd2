"""Normalizations and scaled scores stay in integers, and near what onnxruntime computes."""

import re

import numpy as np
import pytest

import nnkiln
from nnkiln.backend.lowering.graphs import lower
from nnkiln.formats import network as net
from tests.quantizer.models import (
    as_model,
    draw,
    error,
    float_graph,
    layer_names,
    onnx_model,
    run,
    run_float,
    stored,
    unpacked,
)
from tests.support.corpus import corpus_path
from tests.support.oracles import litert_reference, tflite_micro
from tests.support.stored import load
from tests.support.sweeps import quick

EDGES = "(float[1, 6, 16] x) => (float[1, 6, 16] y)"
CONSTANTS = {
    "gains": 1 + draw(16) / 4,
    "offsets": draw(16, seed=1) / 2,
    "w": draw(16, 16) / 4,
    "last": np.array([-1]),
    "epsilon": 1e-5,
    "two": 2.0,
    "zero": 0.0,
    "lowest": -np.inf,
    "shown": np.tri(6, dtype=bool),
    "quarter": 0.25,
    "mask": np.triu(np.full((6, 6), -1e9), 1),
}
SAMPLES = draw(12, 1, 6, 16) * np.geomspace(0.5, 2, 6, dtype=np.float32)[:, None] + 0.25
CENTRING = "mean = ReduceMean(x, last)  d = Sub(x, mean)"
SCALING = """e = Add(v, epsilon)  r = Sqrt(e)  i = Reciprocal(r)  k = Mul(i, gains)  g = Mul(d, k)
    y = Add(g, offsets)"""
NORMALIZATIONS = {
    "layer": "y = LayerNormalization(x, gains, offsets)",
    "before_dense": "n = LayerNormalization(x, gains, offsets)  y = MatMul(n, w)",
    "divided": f"""{CENTRING}  s = Pow(d, two)  v = ReduceMean(s, last)  e = Add(v, epsilon)
        r = Sqrt(e)  n = Div(d, r)  g = Mul(n, gains)  y = Add(g, offsets)""",
    "keras_3": f"""{CENTRING}  s = Mul(d, d)  u = ReduceMean(s, last)  m = ReduceMean(d, last)
        n = Mul(m, m)  v = Sub(u, n)  {SCALING}""",
    "flax": f"""{CENTRING}  s = Mul(x, x)  u = ReduceMean(s, last)  n = Mul(mean, mean)
        a = Sub(u, n)  v = Max(zero, a)  {SCALING}""",
    "rms": """s = Mul(x, x)  v = ReduceMean(s, last)  e = Add(v, epsilon)  r = Sqrt(e)
        i = Reciprocal(r)  n = Mul(x, i)  y = Mul(gains, n)""",
}


def quantized(folder, body, samples=SAMPLES, limit=0.05):
    model, expected = onnx_model(folder, f"{EDGES} {{ {body} }}", **CONSTANTS)
    content = nnkiln.quantize(model, samples).content
    for runtime in (litert_reference, tflite_micro):
        assert error(*run(content, samples[:3], runtime), expected(samples[:3, None])) < limit
    return content


@pytest.mark.parametrize("name", quick(list(NORMALIZATIONS), "before_dense", "rms"))
def test_a_normalization_has_no_floats(name, tmp_path):
    names = layer_names(quantized(tmp_path, NORMALIZATIONS[name]))
    assert "L2_NORMALIZATION" in names and not {"DEQUANTIZE", "MUL", "ADD"} & set(names)
    assert ("DEPTHWISE_CONV_2D" in names) == (name != "before_dense")


def steps_of(content):
    return [step.op.name for step in lower(load(content).graph).steps]


@pytest.mark.parametrize("name", quick(list(NORMALIZATIONS), "layer", "keras_3", "flax"))
def test_a_normalization_compiles_to_one_step(name, tmp_path):
    body = re.sub(r"\bx\b", "h", NORMALIZATIONS[name])
    steps = steps_of(quantized(tmp_path, f"h = MatMul(x, w)  {body}"))
    assert steps == ["conv", "l2_normalization", *["conv"] * (name == "before_dense")]


def test_keras_s_layer_normalization_is_found():
    def layer(x):
        mean = net.reduce("MEAN", x, [-1], True)
        variance = net.reduce("MEAN", net.apply("SQUARED_DIFFERENCE", x, mean), [-1], True)
        factor = net.apply("RSQRT", variance + 1e-4) * CONSTANTS["gains"]
        return x * factor + (x.constant(CONSTANTS["offsets"]) - mean * factor)

    graph = float_graph(layer, (1, 6, 16))
    content = nnkiln.quantize(as_model(graph), SAMPLES).content
    assert "L2_NORMALIZATION" in layer_names(content)
    assert error(*run(content, SAMPLES, tflite_micro), *run_float(graph, SAMPLES)) < 0.05


@pytest.mark.sweep
@pytest.mark.parametrize("layer", ["LayerNormalization", "RMSNormalization"])
def test_keras_s_own_exports_are_one_step(layer):
    tf = pytest.importorskip("tensorflow")
    source = tf.keras.Input((6, 16), batch_size=1)
    normalization = getattr(tf.keras.layers, layer)(epsilon=1e-5)
    model = tf.keras.Model(source, normalization(tf.keras.layers.Dense(16)(source)))
    model.set_weights(
        [CONSTANTS["w"], draw(16), CONSTANTS["gains"], draw(16)][: len(model.weights)]
    )
    exported = load(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    content = nnkiln.quantize(exported, SAMPLES).content
    assert steps_of(content) == ["conv", "l2_normalization"]
    expected = np.array([model(sample) for sample in SAMPLES])
    assert error(*run(content, SAMPLES, tflite_micro), expected) < 0.05


def test_an_epsilon_that_shrinks_all_rows_alike_joins_the_gains(tmp_path):
    centred = SAMPLES - SAMPLES.mean(-1, keepdims=True)
    samples = np.float32(0.004) * centred / centred.std(-1, keepdims=True)
    assert "L2_NORMALIZATION" in layer_names(quantized(tmp_path, NORMALIZATIONS["layer"], samples))


def test_an_epsilon_that_matters_is_kept(tmp_path):
    content = quantized(tmp_path, NORMALIZATIONS["layer"], SAMPLES * np.float32(0.002))
    assert "L2_NORMALIZATION" not in layer_names(content)


@pytest.mark.parametrize(
    "masking", ["Identity(scaled)", "Add(scaled, mask)", "Where(shown, scaled, lowest)"]
)
def test_the_scores_factor_moves_into_the_softmax(masking, tmp_path):
    body = f"""q = MatMul(x, w)  k = Transpose<perm = [0, 2, 1]>(x)  scores = MatMul(q, k)
        scaled = Mul(scores, quarter)  seen = {masking}  p = Softmax(seen)  y = MatMul(p, x)"""
    content = quantized(tmp_path, body)
    layers = {each.name: each for each in unpacked(content).operators}
    assert "MUL" not in layers and layers["SOFTMAX"].builtinOptions.beta == 0.25
    assert steps_of(content) == ["conv", "matmul", "softmax", "matmul"]


@pytest.mark.sweep
def test_a_trained_transformer_is_all_integers_and_quick():
    path = corpus_path("cases/trained/transformer.onnx")
    data = np.load(path.with_suffix(".npz"))
    content = nnkiln.quantize(nnkiln.load(path), data["calibration"]).content
    model, inputs = load(content), stored(content, [data["x"][0]])
    assert not any(tensor.dtype.kind == "f" for tensor in model.graph.producers)
    for target, most in (("cortex-m4", 425_000), ("cortex-m55", 110_000)):
        build = nnkiln.compile(model, target)
        assert build.profile().instructions <= most
        with build.open() as device:
            np.testing.assert_array_equal(device.run(*inputs), tflite_micro(content, inputs))
