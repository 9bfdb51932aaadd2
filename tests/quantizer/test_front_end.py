"""A Fourier transform and the fixed steps round it stay in floats. The network behind does not."""

import numpy as np
import pytest

import nnkiln
from benchmarks.quantization import under_litert
from nnkiln.formats import tflite
from nnkiln.quantizer.front_end import find_front_end
from tests.quantizer.models import draw, error, onnx_model, run
from tests.support.corpus import corpus_path
from tests.support.oracles import litert_reference, tflite_micro

TIMES, BINS = np.arange(64), np.arange(33)
WINDOW = 0.5 - 0.5 * np.cos(2 * np.pi * TIMES / 64)
BASIS = np.exp(-2j * np.pi * np.outer(BINS, TIMES) / 64) * WINDOW
CONSTANTS = {
    "window": WINDOW,
    "hop": 32,
    "basis": np.stack([BASIS.real, BASIS.imag], 1).reshape(66, 1, 64),
    "mel": np.maximum(1 - abs(BINS[:, None] - np.linspace(2, 30, 12)) / 3, 0),
    "dct": np.cos(np.pi * np.outer(np.arange(12) + 0.5, np.arange(6)) / 12) / 6,
    **{"one": [1], "last": [3], "pairs": [1, 7, 33, 2], "gain": 3.0, "floor": 1e-6},
    **{"w1": draw(6, 16) / 3, "w2": draw(16, 4) / 4},
}
TRANSFORMS = {
    "stft": "signal = Unsqueeze(loud, two)  parts = STFT(signal, hop, window)",
    "convolution": """signal = Unsqueeze(loud, one)  planes = Conv<strides = [32]>(signal, basis)
        rows = Transpose<perm = [0, 2, 1]>(planes)  parts = Reshape(rows, pairs)""",
}
MODEL = """(float[1, 256] x) => (float[1, 7, 4] y) {{
    loud = Mul(x, gain)  {}
    squares = Mul(parts, parts)  power = ReduceSum<keepdims = 0>(squares, last)
    bands = MatMul(power, mel)  floored = Add(bands, floor)  logs = Log(floored)
    features = MatMul(logs, dct)
    first = MatMul(features, w1)  hidden = Relu(first)  y = MatMul(hidden, w2)
}}"""


def integer_layers(content):
    nodes = tflite.read(content, "").nodes
    return [node.name for node in nodes if node.op.macs(node) and node.output.quantization]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_quantizing_starts_at_the_first_trained_layer(name, tmp_path):
    model, oracle = onnx_model(tmp_path, MODEL.format(TRANSFORMS[name]), two=[2], **CONSTANTS)
    samples = draw(16, 1, 256) * np.geomspace(1e-2, 1, 16, dtype=np.float32)[:, None, None]
    result = nnkiln.quantize(model, samples)
    report = result.report()
    assert (report["raised"], report["inputs"][0]["type"]) == ([], "float32")
    assert report["warnings"][0].startswith("the front end, in layers 0 to")
    assert len(integer_layers(result.content)) == 2
    assert ("TFLite Micro lacks RFFT2D" in report["warnings"][-1]) == (name == "stft")
    runtime = litert_reference if name == "stft" else tflite_micro
    assert error(*run(result.content, samples, runtime), oracle(samples[:, None])) < 0.05


@pytest.mark.parametrize("name", ["resnet8_cifar10_f32", "ad01_f32"])
def test_trained_weights_are_no_transform(name):
    assert not find_front_end(nnkiln.load(corpus_path(f"models/mlperf/{name}.tflite")).graph)


@pytest.mark.sweep
def test_keywords_are_heard_from_raw_audio():
    model = nnkiln.load(corpus_path("cases/audio/kws_raw_audio_f32.onnx"))
    clips = np.load(corpus_path("cases/audio/speech_commands_120.npz"))
    samples = clips["x"].reshape(120, 1, -1).astype(np.float32) / 32768
    content = nnkiln.quantize(model, samples).content
    assert len(integer_layers(content)) == 10
    assert np.sum(under_litert(content, samples).argmax(1) == clips["y"]) >= 105
