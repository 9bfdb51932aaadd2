"""Qualcomm's recipe on trained weights: freeze, quantize, compile and classify."""

import json

import numpy as np
import pytest

import nnkiln
from nnkiln.apps.samples import Preprocessing, read_samples
from tests.execute.toolchains.installed import runnable
from tests.support.corpus import corpus_path
from tests.support.inception import trained_inception_v3
from tests.support.oracles import litert_reference

pytestmark = pytest.mark.sweep

EMULATED = 3
"""Photographs that run on Hexagon. This machine runs them all, and gives the same bits."""


def test_inception_v3_classifies_photographs_on_hexagon(tmp_path):
    runnable("hexagon-v65")
    hub = pytest.importorskip("huggingface_hub", reason="needs the sweep extra")
    safetensors = pytest.importorskip("safetensors.numpy", reason="needs the sweep extra")
    folder = corpus_path("samples/imagenet/images")
    truth = json.loads(corpus_path("samples/imagenet/truth.json").read_text())

    weights = hub.hf_hub_download("timm/inception_v3.tv_in1k", "model.safetensors")
    frozen, quantized = tmp_path / "inception.pb", tmp_path / "inception.tflite"
    frozen.write_bytes(trained_inception_v3(safetensors.load_file(weights)))
    real = nnkiln.load(frozen, cut_inputs="Mul", cut_outputs="softmax")
    scaling = Preprocessing.parse(127.5, 127.5)
    nnkiln.quantize(real, list(read_samples(folder, real.graph, scaling))[::12]).save(quantized)

    model = nnkiln.load(quantized)
    photographs = read_samples(folder, model.graph, scaling)
    samples = list(photographs)
    with nnkiln.compile(model, "host").open() as device:
        scores = [device.run(*sample)[0] for sample in samples]
    classes = [truth[origin.path.name] for origin in photographs.origins()]
    right = sum(each.argmax() == label for each, label in zip(scores, classes, strict=True))

    build = nnkiln.compile(model, "hexagon-v65")
    with build.open() as device:
        for sample, on_host in zip(samples[:EMULATED], scores, strict=False):
            (expected,) = litert_reference(quantized.read_bytes(), sample)
            np.testing.assert_array_equal(device.run(*sample)[0], expected)
            np.testing.assert_array_equal(on_host, expected)
    packets = build.profile(*samples[0]).instructions
    print(f"{right} of {len(samples)} right, in {packets:,} packets")
    assert right >= 93
    assert packets <= 33_000_000
