"""Whole models: the reference's bits, within a number of packets."""

import numpy as np
import pytest

import nnkiln
from benchmarks.hexagon import quantized_inception
from tests.execute.toolchains.installed import runnable
from tests.support.compiled import assert_close_enough
from tests.support.corpus import corpus_path
from tests.support.oracles import tflite_micro

TARGET = "hexagon-v65"


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("nxp/cifarnet_quant_int8", 110_000),
        pytest.param("tflm/mobilenet_v2_quantized_1x3x224x224", 3_750_000, marks=pytest.mark.sweep),
    ],
)
def test_a_model_equals_the_reference_within_its_packets(name, most):
    runnable(TARGET)
    path = corpus_path(f"models/{name}.tflite")
    build = nnkiln.compile(nnkiln.load(path), TARGET)
    (image,) = build.model.inputs
    sample = np.random.default_rng(0).integers(0, 256, image.shape).astype(image.dtype)
    with build.open() as device:
        assert_close_enough(device.run(sample), tflite_micro(path.read_bytes(), [sample]))
    assert build.profile(sample).instructions <= most


@pytest.mark.sweep
def test_inception_v3_with_seeded_weights_goes_from_a_frozen_graph_to_verified_code(tmp_path):
    runnable(TARGET)
    build = nnkiln.compile(nnkiln.load(quantized_inception(tmp_path)), TARGET)
    assert build.verify(count=1).passed
    assert build.profile().instructions <= 33_000_000
