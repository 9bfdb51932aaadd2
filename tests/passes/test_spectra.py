"""Real exporters' front ends, against LiteRT and onnxruntime."""

import numpy as np
import onnxruntime
import pytest

import nnkiln
from tests.support.compiled import assert_close_enough
from tests.support.corpus import corpus_path
from tests.support.oracles import litert_reference
from tests.support.sweeps import quick

FILES = [
    "keras_mel_spectrogram.tflite",
    "kws_raw_audio_f32.onnx",
    "kws_raw_audio_f32.tflite",
    "rfft_magnitude.tflite",
    "torch_log_mel.onnx",
]


def clips():
    data = np.load(corpus_path("cases/audio/speech_commands_120.npz"))
    return data["x"][:, None], data["y"]


def correct(model, samples, classes):
    with nnkiln.compile(model).open() as device:
        return sum(device.run(x)[0].argmax() == y for x, y in zip(samples, classes, strict=True))


@pytest.mark.parametrize("name", quick(FILES, FILES[0], FILES[-1]))
def test_an_exported_front_end_becomes_one_transform_that_agrees_with_its_runtime(name):
    path = corpus_path(f"cases/audio/{name}")
    model = nnkiln.load(path)
    sample = (clips()[0][3, :, : model.inputs[0].size] / 32768).astype(np.float32)
    (spectrum,) = (node.op for node in model.graph.nodes if node.op.name == "SPECTRUM")
    assert spectrum.power and (spectrum.bands is not None or "rfft" in name)
    if name.endswith("onnx"):
        expected = onnxruntime.InferenceSession(path).run(None, {model.inputs[0].name: sample})
    else:
        expected = litert_reference(path.read_bytes(), [sample])
    with nnkiln.compile(model, "portable").open() as device:
        assert_close_enough(device.run(sample), expected)


@pytest.mark.sweep
def test_keywords_are_heard_in_raw_sound():
    sound, words = clips()
    real, front = (sound / 32768).astype(np.float32), corpus_path("cases/audio/mlperf_kws.toml")
    described = nnkiln.load(corpus_path("models/mlperf/kws_dscnn_int8.tflite"), front_end=front)
    assert correct(described, sound, words) >= 110
    mixed = nnkiln.load(corpus_path("cases/audio/kws_raw_audio_mixed.tflite"))
    assert correct(mixed, real, words) >= 110


@pytest.mark.sweep
def test_quantizing_keeps_the_front_end_and_the_accuracy(tmp_path):
    sound, words = clips()
    real = (sound / 32768).astype(np.float32)
    model = nnkiln.load(corpus_path("cases/audio/kws_raw_audio_f32.onnx"))
    nnkiln.quantize(model, real).save(tmp_path / "q.tflite")
    quantized = nnkiln.load(tmp_path / "q.tflite")
    assert quantized.graph.nodes[2].op.bands is not None
    assert correct(quantized, real, words) >= 105
