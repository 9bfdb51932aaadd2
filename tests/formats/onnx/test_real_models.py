"""The corpus's ONNX models, compiled and run."""

import numpy as np
import onnx
import pytest

import nnkiln
from nnkiln.formats import tflite
from nnkiln.ir.ops import Interpreter, WeightedSum
from tests.support.corpus import corpus_path
from tests.support.onnx_models import assert_same_outputs, run_session, session
from tests.support.oracles import litert_reference

CACHES = {f"{name}_cache_out": f"{name}_cache" for name in ("conv", "tra", "inter")}
IMAGES = {
    "derived/resnet8_cifar10_f32": {},
    "onnx/mnist_cntk_f32": {},
    "onnx/st_mobilenet_v2_128_0.5": {},
    "onnx/yunet_n_dynamic_f32": {"input_shape": "1,3,64,96"},
}
GTCRN = "onnx/gtcrn_stream_f32"
STREAMS = {
    GTCRN: {"state": CACHES},
    "onnx/silero_vad_16k_f32": {"state": {"stateN": "state"}},
}
FLOATS = IMAGES | STREAMS
QUICK = ("onnx/mnist_cntk_f32", "onnx/silero_vad_16k_f32")


def noise(tensors, seed=0):
    return [np.random.default_rng(seed).random(tensor.shape, np.float32) for tensor in tensors]


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.sweep) for n in FLOATS]
)
def test_a_float_model_agrees_with_onnxruntime_from_run_to_run(name):
    path = corpus_path(f"models/{name}.onnx")
    model, oracle = nnkiln.load(path, **FLOATS[name]), session(onnx.load(path))
    state = [each.initial for each in model.graph.state]
    with nnkiln.compile(model, "portable", cflags="-Wall -Wextra -Werror").open() as device:
        for sample in (noise(model.inputs, seed) for seed in range(3)):
            results = run_session(oracle, [*sample, *state])
            expected, state = results[: len(model.outputs)], results[len(model.outputs) :]
            assert_same_outputs(device.run(*sample), expected)


@pytest.mark.parametrize("name", [*IMAGES, QUICK[1], pytest.param(GTCRN, marks=pytest.mark.sweep)])
def test_a_float_model_is_written_as_tflite(name):
    path = corpus_path(f"models/{name}.onnx")
    graph = nnkiln.load(path, input_shape=FLOATS[name].get("input_shape")).graph
    sample = noise(graph.inputs)
    expected = run_session(session(onnx.load(path)), sample)
    assert_same_outputs(litert_reference(tflite.write(graph), sample), expected)
    if name in IMAGES:
        first = next(n for n, node in enumerate(graph.nodes) if isinstance(node.op, WeightedSum))
        assert "TRANSPOSE" not in {node.op.name for node in graph.nodes[first:]}


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["yolo26n_256_person_qdq", "yolov8n_256_person_qdq_w4w8"])
def test_a_quantized_detector_compiles_to_what_was_read(name):
    model = nnkiln.load(corpus_path(f"models/agpl/{name}.onnx"))
    sample = noise(model.inputs)
    with nnkiln.compile(model, "portable").open() as device:
        np.testing.assert_array_equal(device.run(*sample), Interpreter(model.graph).run(sample))
