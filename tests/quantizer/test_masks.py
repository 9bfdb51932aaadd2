"""However a mask is written, it sets no range: attention stays in 8 bits and near onnxruntime."""

import numpy as np
import pytest

import nnkiln
from tests.quantizer.models import (
    draw,
    error,
    layer_names,
    onnx_model,
    run,
    run_all,
    under_onnxruntime,
)
from tests.support.corpus import corpus_path
from tests.support.oracles import litert_reference, tflite_micro
from tests.support.sweeps import quick

LOWEST = float(np.finfo(np.float32).min)
FUTURE = np.triu(np.ones((8, 8), bool), 1)
ATTENTION = """(float[1, 8, 6] x, {kind}[1, 1, 8] m) => (float[1, 8, 6] y) {{
    q = MatMul(x, wq)
    t = Transpose<perm = [0, 2, 1]>(x)
    s = MatMul(q, t)
    {masking}
    p = Softmax(z)
    y = MatMul(p, x)
}}"""
CONSTANT = {
    "add": "z = Add(s, causal)",
    "where": "z = Where(future, low, s)",
    "scaled_after": "a = Add(s, causal)  z = Mul(a, half)",
    "with_bias": "z = Add(s, biased)",
    "reshaped": "a = Add(s, causal)  z = Transpose<perm = [1, 0, 2]>(a)",
}
GIVEN = {
    "added": ("float", "z = Add(s, m)"),
    "both": ("float", "a = Add(causal, m)  z = Add(a, s)"),
    "where": ("bool", "z = Where(m, s, low)"),
    "where_added": ("bool", "a = Where(m, zero, low)  z = Add(s, a)"),
    "product": ("float", "a = Sub(one, m)  b = Mul(a, low)  z = Add(s, b)"),
    "cast": ("int32", "c = Cast<to = 1>(m)  a = Sub(one, c)  b = Mul(a, low)  z = Add(s, b)"),
    "subtracted": ("float", "a = Sub(one, m)  b = Mul(a, high)  z = Sub(s, b)"),
    "blended": ("float", "a = Sub(one, m)  b = Mul(a, low)  c = Mul(s, m)  z = Add(c, b)"),
}
MULTIPLYING = ("product", "cast", "subtracted", "blended")


def constants(low):
    causal = np.where(FUTURE, low, 0)
    numbers = {"low": low, "high": -low, "half": 0.5, "one": 1.0, "zero": 0.0}
    return numbers | {
        "wq": draw(6, 6) / 4,
        "future": FUTURE,
        "causal": causal,
        "biased": causal + draw(8, 8),
    }


def padded(kind, low=None):
    """Samples of several lengths. With `low`, the mask is one to add."""
    masks = (np.arange(8) < 3 + np.arange(12)[:, None] % 6).reshape(12, 1, 1, 8)
    masks = masks if low is None else np.where(masks, 0, low)
    return list(zip(draw(12, 1, 8, 6), masks.astype(kind.replace("float", "f4")), strict=True))


def check(model, oracle, samples, floats=False, **options):
    result = nnkiln.quantize(model, samples, **options)
    assert not result.report()["raised"]
    assert floats or "DEQUANTIZE" not in layer_names(result.content)
    for runtime in (litert_reference, tflite_micro):
        actual = run_all(result.content, samples[:6], runtime)
        assert error(actual.ravel(), oracle(samples[:6]).ravel()) < 0.05


@pytest.mark.parametrize("low", quick([-1e4, -1e9, LOWEST, -np.inf], -np.inf))
@pytest.mark.parametrize("name", CONSTANT)
def test_a_constant_mask(name, low, tmp_path):
    text = ATTENTION.format(kind="float", masking=CONSTANT[name])
    text = text.replace("float[1, 8, 6] y", "float[?, ?, ?] y")
    check(*onnx_model(tmp_path, text, **constants(low)), padded("float"))


PADDINGS = [
    *((name, low, "int8") for low in (LOWEST, -1e4) for name in GIVEN),
    *((name, -np.inf, "int8") for name in GIVEN if name not in MULTIPLYING),
    *((name, -1e9, "int16") for name in GIVEN),
]


@pytest.mark.parametrize(("name", "low", "activations"), quick(PADDINGS, *PADDINGS[: len(GIVEN)]))
def test_a_padding_mask_that_is_an_input(name, low, activations, tmp_path):
    kind, masking = GIVEN[name]
    model = onnx_model(tmp_path, ATTENTION.format(kind=kind, masking=masking), **constants(low))
    samples = padded(kind, low if name in ("added", "both") else None)
    check(*model, samples, activations=activations)


@pytest.mark.parametrize("low", quick([-1e9, -np.inf], -1e9))
@pytest.mark.parametrize(
    "pooling", ["y = ReduceMax(z, axis)", "y = Sigmoid(z)", "p = Pad(z, pads, low)  y = Softmax(p)"]
)
def test_a_mask_before_other_layers(pooling, low, tmp_path):
    text = f"""(float[1, 8, 6] x, bool[1, 1, 8] m) => (float[?, ?, ?] y) {{
        q = MatMul(x, wq)  t = Transpose<perm = [0, 2, 1]>(q)  z = Where(m, t, low)  {pooling}
    }}"""
    model = onnx_model(tmp_path, text, **constants(low), axis=[2], pads=[0, 0, 0, 0, 0, 2])
    check(*model, padded("bool"))


@pytest.mark.parametrize("low", [-1e9, -np.inf])
def test_a_mask_in_an_output_does_not_swamp_the_scores_beside_it(low, tmp_path):
    text = """(float[1, 8, 6] x, bool[1, 1, 8] m) => (float[1, 6, 8] y) {
        q = MatMul(x, wq)  t = Transpose<perm = [0, 2, 1]>(q)  y = Where(m, t, low)
    }"""
    (model, oracle), samples = onnx_model(tmp_path, text, **constants(low)), padded("bool")
    actual, expected = run_all(nnkiln.quantize(model, samples).content, samples), oracle(samples)
    shown = expected > low
    assert np.array_equal(actual[~shown], expected[~shown])
    assert error(actual[shown], expected[shown]) < 0.03


def test_rows_that_are_wholly_masked_may_be_nan_until_the_model_clears_them(tmp_path):
    text = ATTENTION.format(kind="bool", masking="a = Or(future, m)  z = Where(a, low, s)")
    text = text.replace("p = Softmax(z)", "r = Softmax(z)  n = IsNaN(r)  p = Where(n, zero, r)")
    check(*onnx_model(tmp_path, text, **constants(-np.inf)), padded("bool"), floats=True)


def test_minus_infinity_in_an_input_that_is_no_mask_is_refused(tmp_path):
    text = "(float[1, 2] x) => (float[1, 1] y) { a = MatMul(x, w)  y = Relu(a) }"
    model, _ = onnx_model(tmp_path, text, w=[[1.0], [1.0]])
    with pytest.raises(nnkiln.InputError, match="sample 1 of the data has an infinity"):
        nnkiln.quantize(model, np.float32([[[1, 2]], [[-np.inf, 2]]]))


@pytest.mark.parametrize("name", ["infinite_mask.onnx", "keras_causal.tflite"])
def test_exporters_own_masks(name):
    path = corpus_path(f"cases/faults/{name}")
    samples = np.load(path.with_suffix(".npy"))[:24, None]
    result = nnkiln.quantize(nnkiln.load(path), samples)
    if path.suffix == ".onnx":
        expected = under_onnxruntime(path, samples[:, None])
    else:
        (expected,) = run(path.read_bytes(), samples)
    assert not result.report()["raised"]
    assert error(*run(result.content, samples, tflite_micro), expected) < 0.06
