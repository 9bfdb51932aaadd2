"""Whatever `quantize` writes, LiteRT and TFLite Micro run, and our own code for it verifies."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import nnkiln
from tests.quantizer.models import as_model, real, stored
from tests.quantizer.random_models import random_model
from tests.support.oracles import litert_reference, tflite_micro
from tests.support.sweeps import quick


def quantized(seed):
    """Edges that were chosen for the model may ruin it, and are then left to the quantizer."""
    graph, samples, options = random_model(seed)
    try:
        return nnkiln.quantize(as_model(graph), samples, **options), samples
    except nnkiln.CheckError:
        return nnkiln.quantize(as_model(graph), samples), samples


@pytest.mark.parametrize("seed", quick(range(600), *range(8)))
def test_both_runtimes_run_the_file(seed):
    result, samples = quantized(seed)
    content, inputs = result.content, stored(result.content, samples[:1])
    litert.Interpreter(model_content=content).allocate_tensors()
    outputs = litert_reference(content, inputs)
    if not any("TFLite Micro lacks" in each for each in result.report()["warnings"]):
        outputs = tflite_micro(content, inputs)
    assert all(np.isfinite(each).all() for each in real(content, outputs))


@pytest.mark.parametrize("seed", quick(range(60)))
def test_our_own_code_for_the_file_verifies(seed, tmp_path):
    result, samples = quantized(seed)
    result.save(tmp_path / "model.tflite")
    build = nnkiln.compile(nnkiln.load(tmp_path / "model.tflite"), "portable")
    assert build.verify(samples, std=1).passed
