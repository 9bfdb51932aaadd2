import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from nnkiln.apps import demo
from nnkiln.formats import read_model
from tests.support.oracles import tflite_micro

SCRIPT = Path(__file__).resolve().parents[3] / "scripts" / "train_demo.py"


def guess(model_bytes, sample):
    (scores,) = tflite_micro(model_bytes, [sample.features])
    return scores.argmax()


def accuracy(path, count):
    model_bytes = path.read_bytes()
    samples = [demo.sample(seed) for seed in range(count)]
    assert {sample.label for sample in samples} == set(range(len(demo.LABELS)))
    return np.mean([guess(model_bytes, sample) == sample.label for sample in samples])


def train(path, *options):
    subprocess.run([sys.executable, SCRIPT, "-o", path, *options], check=True)
    return path


def test_shipped_model_names_fresh_drawings_under_tflite_micro():
    assert accuracy(demo.model_path(), 500) >= 0.99


def test_default_sample_is_classified_rightly():
    sample = demo.sample()
    assert guess(demo.model_path().read_bytes(), sample) == sample.label


def test_shipped_model_is_small_and_has_each_common_layer():
    assert demo.model_path().stat().st_size < 12_000
    assert {node.op.name for node in read_model(demo.model_path()).nodes} == {
        "CONV_2D",
        "DEPTHWISE_CONV_2D",
        "AVERAGE_POOL_2D",
        "FULLY_CONNECTED",
        "SOFTMAX",
    }


def test_samples_and_labels_suit_the_shipped_model():
    interpreter = Interpreter(model_content=demo.model_path().read_bytes())
    (drawing,), (scores,) = interpreter.get_input_details(), interpreter.get_output_details()
    features = demo.sample().features
    assert features.shape == tuple(drawing["shape"])
    assert features.dtype == drawing["dtype"] == np.int8
    assert drawing["quantization"] == pytest.approx((1 / 255, -128))
    assert tuple(scores["shape"]) == (1, len(demo.LABELS))


def test_seed_decides_the_sample():
    assert np.array_equal(demo.sample(3).features, demo.sample(3).features)
    assert not np.array_equal(demo.sample(3).features, demo.sample(4).features)


@pytest.mark.parametrize("seed", range(3))
def test_picture_is_plain_ascii_with_marks_where_the_ink_is(seed):
    sample = demo.sample(seed)
    cells = np.array([list(line) for line in sample.picture.splitlines()])
    assert cells.shape == (12, 24)
    assert "".join(cells.flat).isascii() and "".join(cells.flat).isprintable()
    ink = sample.features.reshape(12, 2, 24).mean(axis=1)
    assert ink[cells == " "].max() < ink[np.isin(cells, list("*#@"))].min()


@pytest.mark.sweep
def test_short_training_is_repeatable_and_beats_chance(tmp_path):
    first, second = (train(tmp_path / name, "--steps", "200") for name in ("a.tflite", "b.tflite"))
    assert first.read_bytes() == second.read_bytes()
    assert accuracy(first, 100) > 2 / len(demo.LABELS)


@pytest.mark.sweep
def test_training_again_reaches_the_shipped_accuracy(tmp_path):
    assert accuracy(train(tmp_path / "shapes.tflite"), 500) >= 0.99
