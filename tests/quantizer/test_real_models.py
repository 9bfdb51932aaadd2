"""Trained models, quantized with the default options."""

import subprocess
import sys

import numpy as np
import pytest

import nnkiln
from benchmarks import resnet18
from benchmarks.quantization import CASES, compare, under_litert
from nnkiln.formats import tflite
from tests.quantizer.models import error, layer_names, run, stored
from tests.support.corpus import corpus_path, need_labelled_sets
from tests.support.oracles import tflite_micro

RESNET8 = "derived/resnet8_cifar10_f32.onnx"


@pytest.fixture(scope="module")
def resnet8(tmp_path_factory):
    model, folder = nnkiln.load(corpus_path(f"models/{RESNET8}")), tmp_path_factory.mktemp("q")
    data = CASES[RESNET8]()
    np.save(folder / "x.npy", data.calibration.reshape(100, 1, 3, 32, 32))
    nnkiln.quantize(model, folder / "x.npy").save(folder / "resnet8.tflite")
    return folder / "resnet8.tflite", data.samples[:, None], data.labels


def test_resnet8_keeps_its_accuracy_in_a_small_file(resnet8):
    path, samples, labels = resnet8
    assert path.stat().st_size <= 130_000
    assert np.mean(under_litert(path.read_bytes(), samples).argmax(1) == labels) >= 0.752


def test_our_own_code_for_the_file_equals_tflite_micro(resnet8):
    path, samples, _ = resnet8
    inputs = stored(path.read_bytes(), samples[:1])
    with nnkiln.compile(nnkiln.load(path), "portable").open() as device:
        assert np.array_equal(device.run(*inputs), tflite_micro(path.read_bytes(), inputs))


def test_vela_puts_every_layer_on_the_npu(resnet8, tmp_path):
    pytest.importorskip("ethosu.vela")
    command = [sys.executable, "-m", "ethosu.vela", resnet8[0], "--output-dir", tmp_path]
    subprocess.run([*command, "--accelerator-config", "ethos-u55-128"], check=True)
    assert layer_names((tmp_path / "resnet8_vela.tflite").read_bytes()) == ["CUSTOM"]


@pytest.mark.sweep
def test_an_lstm_is_written_out_with_one_copy_of_its_weights():
    need_labelled_sets()
    path = corpus_path("models/tflm/mnist_lstm.tflite")
    samples = CASES["tflm/mnist_lstm.tflite"]().samples[:2, None]
    content = nnkiln.quantize(nnkiln.load(path), samples).content
    (expected,) = run(path.read_bytes(), samples[:2], tflite_micro)
    assert error(*run(content, samples[:2]), expected) < 0.05
    graph = tflite.read(content, "")
    matrices = {node.inputs[1] for node in graph.nodes if node.op.name == "FULLY_CONNECTED"}
    assert sum(each.size for each in matrices) == 4 * 20 * (28 + 20) + 10 * 560


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["onnx/mnist_cntk_f32.onnx", resnet18.WEIGHTS])
def test_accuracy_is_within_a_point_of_onnxruntime_s(name, tmp_path):
    need_labelled_sets()
    if name == resnet18.WEIGHTS:
        pytest.importorskip("torch", reason="needs the sweep extra")
    found = compare(name, tmp_path)
    assert round(found.ours - found.theirs, 3) >= -1
    assert found.our_error < found.their_error
