"""What the commands say of a model and its samples, and what they will not guess."""

import json
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nnkiln import InputError, load, quantize
from nnkiln.apps.vision import task
from nnkiln.formats import network as net
from nnkiln.formats import tflite
from nnkiln.formats.metadata import Metadata
from tests.support.builder import Builder
from tests.support.corpus import corpus_path


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = net.Network()
    x = net.placeholder(network, "x", (1, 4, 4, 3), np.float32)
    y = net.matmul(x.reshape((1, 48)), net.constant(network, np.eye(48, 3, dtype=np.float32)))
    Path("float.tflite").write_bytes(tflite.write(net.finish(network, [x], [("y", y)])))
    Image.new("RGB", (8, 8), (255, 51, 0)).save("a.png")
    with wave.open("a.wav", "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(32000))


@pytest.mark.parametrize(
    "command",
    [
        "classify float.tflite a.png",
        "compile float.tflite --preprocess rgb565 --frame-size 8x8",
        "quantize float.tflite --data a.png -o q.tflite",
    ],
)
def test_the_scaling_of_a_float_image_is_never_guessed(nnkiln, command):
    error = nnkiln(*command.split(), status=2).err
    assert "--mean 127.5 --std 127.5" in error and "--std 1 " in error
    nnkiln(*command.split(), "--std", "1")


def test_quantize_scales_images_as_the_metadata_says(monkeypatch):
    model = load("float.tflite")
    with pytest.raises(InputError, match="give --mean and --std"):
        quantize(model, "a.png")
    monkeypatch.setattr(task, "read_metadata", lambda _: Metadata(mean=(127.5,), std=(127.5,)))
    assert (
        quantize(model, "a.png").content == quantize(model, "a.png", mean=127.5, std=127.5).content
    )


def test_a_float_model_needs_no_scaling_for_arrays_or_for_its_classes(nnkiln):
    np.save("x.npy", np.ones((4, 4, 3), np.float32))
    nnkiln("classify", "float.tflite", "x.npy")
    nnkiln("compile", "float.tflite", "--postprocess", "classify")


def test_inspect_says_that_floats_miss_the_fast_path(nnkiln):
    printed = nnkiln("inspect", "float.tflite").out
    assert "100% of the MACs miss it" in printed and "nnkiln quantize float.tflite" in printed


@pytest.mark.parametrize(
    "command", ["run -i", "verify --count 1 --data", "classify", "profile -t portable -i"]
)
def test_every_command_says_that_it_dropped_a_row(nnkiln, command):
    b = Builder()
    b.dense(b.input((1, 2, 3)), 3)
    Path("steps.tflite").write_bytes(b.tflite())
    Path("steps.csv").write_text("1,2,3.5\n" * 5)
    name, *options = command.split()
    assert "the last 1 row(s)" in nnkiln(name, "steps.tflite", *options, "steps.csv").err


@pytest.mark.parametrize("normalized", [False, True])
def test_a_dense_layer_takes_sound_only_given_its_rate(nnkiln, normalized):
    network = net.Network()
    x = net.placeholder(network, "x", (1, 8000), np.float32)
    scaled = (x - 3.0) * 0.5 if normalized else x
    y = net.matmul(scaled, net.constant(network, np.eye(8000, 3, dtype=np.float32)))
    Path("dense.tflite").write_bytes(tflite.write(net.finish(network, [x], [("y", y)])))
    command = "run", "dense.tflite", "-i", "a.wav"
    assert "--sample-rate" in nnkiln(*command, status=2).err
    assert json.loads(nnkiln(*command, "--sample-rate", "16000", "--json").out)["samples"] == 2


def test_a_spectrograms_input_takes_no_sound(nnkiln):
    model = str(corpus_path("models/tflm/micro_speech_quantized.tflite"))
    for scaling in ([], ["--std", "1"]):
        assert "spectrogram" in nnkiln("classify", model, "a.wav", *scaling, status=2).err


@pytest.mark.parametrize(
    ("shape", "rows", "softmax"),
    [
        ((1, 64, 3), 1, True),
        ((1, 64, 3), 16, False),
        ((1, 48, 40), 16, False),
        ((1, 32, 32, 3), 1, False),
        ((1, 32, 32, 3), 16, True),
    ],
)
def test_six_classes_make_no_detector(nnkiln, shape, rows, softmax):
    b = Builder()
    x = b.dense(b.input(shape), rows * 6)
    x = b.reshape(x, (1, rows, 6)) if rows > 1 else x
    Path("six.tflite").write_bytes(b.tflite(b.softmax(x) if softmax else x))
    assert "yolo" not in json.dumps(json.loads(nnkiln("inspect", "six.tflite", "--json").out))
