"""Whole models on the NEON cores that have no dot product."""

from dataclasses import replace

import numpy as np
import pytest

import nnkiln
from nnkiln import targets
from tests.support.compiled import assert_close_enough
from tests.support.corpus import corpus_path
from tests.support.oracles import tflite_micro


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["kws_dscnn_int8", "resnet8_cifar10_int8", "vww96_int8"])
@pytest.mark.parametrize("target", ["aarch64-neon", "armv7-neon"])
def test_a_model_is_exact_in_a_third_of_portable_cs_instructions(monkeypatch, target, name):
    path = corpus_path(f"models/mlperf/{name}.tflite")
    build = nnkiln.compile(nnkiln.load(path), target)
    sample = np.random.default_rng(0).integers(-128, 128, build.model.inputs[0].shape, np.int8)
    with build.open() as device:
        assert_close_enough(device.run(sample), tflite_micro(path.read_bytes(), [sample]))
    untuned = tuple(replace(each, kernels=None) for each in targets.all_targets())
    monkeypatch.setattr(targets, "all_targets", lambda: untuned)
    portable = nnkiln.compile(nnkiln.load(path), target)
    assert {step.kernel for step in portable.program.steps} == {"portable"}
    assert 3 * build.profile().instructions <= portable.profile().instructions
