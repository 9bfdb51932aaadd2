"""Whatever Vela does, what we ship equals TFLite Micro."""

import numpy as np
import pytest

import nnkiln
from nnkiln.backend.partition import offload
from nnkiln.execute.stimuli import extreme_samples, random_samples
from nnkiln.ir import ops
from nnkiln.support.options import Options
from tests.support.builder import Builder
from tests.support.compiled import assert_close_enough, assert_compiled_agrees
from tests.support.corpus import corpus_path
from tests.support.npu_draws import NpuDraws
from tests.support.npus import load
from tests.support.oracles import tflite_micro
from tests.support.sweeps import quick

U55 = "ethos-u55-128"
NPUS = (U55, "ethos-u65-256", "ethos-u55-32", "ethos-u65-512", "ethos-u85-128", "ethos-u85-512")
NPUS += ("ethos-u85-256", "ethos-u85-2048")


def left_behind(model_bytes, npu=U55, inputs=None):
    """Hold the partition against TFLite Micro, on inputs that `compile` has not tried."""
    graph = load(model_bytes).graph
    partition = offload(graph, Options(npu=npu))
    interpreter = ops.Interpreter(partition.graph)
    for sample in inputs or (*random_samples(graph, 9, 7), *extreme_samples(graph, 7).values()):
        assert_close_enough(interpreter.run(sample), tflite_micro(model_bytes, sample))
    names = {layer: node.op.name for node in graph.nodes for layer in node.layers}
    return {names[layer]: refusal.reason for layer, refusal in partition.refusals.items()}


@pytest.mark.parametrize(
    ("name", "operator", "reason"),
    [
        ("outer_product", "MUL", "steps off in the simulator"),
        ("mirror_channels", "MIRROR_PAD", "steps off in the simulator"),
        ("sum", "SUM", "1 step off in the simulator"),
        ("sigmoid_int16", "LOGISTIC", "uses the built-in sigmoid"),
        ("vela_crash", "CONV_2D", "Vela fails on it. It exited with status"),
    ],
)
def test_the_layer_at_fault_stays_on_the_cpu_with_the_reason(name, operator, reason):
    left = left_behind(corpus_path(f"cases/faults/npu_{name}.tflite").read_bytes())
    assert reason in left.pop(operator)
    assert set(left) <= {"RESHAPE"}


def test_a_table_that_vela_rounds_otherwise_is_replaced():
    model = corpus_path("cases/faults/npu_tanh.tflite").read_bytes()
    every_value = np.resize(np.arange(256).astype(np.int8), (1, 16, 16, 4))
    assert not left_behind(model, inputs=[(every_value,)])


def test_an_error_that_the_output_hides_is_found():
    """Only one pair of operands in many is wrong, and the pool keeps few of the results."""
    b = Builder(seed=1)
    x, y = (b.input((1, 4, 4, 2), scale=scale) for scale in (1.3e-7, 6.4e-8))
    b.max_pool(b.function("SQUARED_DIFFERENCE", x, y, scale=5.8e-17, zero_point=-128), 4)
    assert list(left_behind(b.tflite())) == ["SQUARED_DIFFERENCE"]


@pytest.mark.parametrize("npu", quick([U55, "ethos-u85-128"], U55))
def test_a_products_multiplier_that_vela_rounds_to_float32_is_replaced(npu):
    b = Builder()
    x = b.input((1, 256, 256, 1), scale=0.08491643518209457, zero_point=-4)
    y = b.input((1, 256, 256, 1), scale=0.003921511583030224, zero_point=-128)
    b.mul(x, y, scale=0.04476885125041008, zero_point=-122)
    every_pair = np.mgrid[-128:128, -128:128].astype(np.int8).reshape(2, 1, 256, 256, 1)
    assert not left_behind(b.tflite(), npu, inputs=[tuple(every_pair)])


@pytest.mark.sweep
def test_a_change_of_sign_that_vela_clamps_wrongly_stays_on_the_cpu():
    b = Builder(seed=3)
    x = b.input((1, 4, 4, 3), dtype="uint8", zero_point=0)
    y = b.conv(b.quantize(x, scale=x.scale, zero_point=-128), 4, zero_point=0)
    b.quantize(y, dtype="uint8", scale=y.scale, zero_point=128)
    report = assert_compiled_agrees(b, target="cortex-m33", npu=U55).report()
    assert [layer["device"] for layer in report["layers"]] == [U55, U55, "cortex-m33"]


@pytest.mark.parametrize("name", quick(["mlperf/ad01_int8", "derived/resnet8_cifar10_int16x8"]))
def test_constants_that_vela_rounds_otherwise_are_replaced(name):
    """A dense layer's multiplier in the first, and the tables of a 16-bit softmax in the second."""
    assert not left_behind(corpus_path(f"models/{name}.tflite").read_bytes())


@pytest.mark.sweep
def test_the_cases_pass_verify():
    for path in corpus_path("cases/faults").glob("npu_*.tflite"):
        assert nnkiln.compile(nnkiln.load(path), "cortex-m55", npu=U55).verify().exact


@pytest.mark.parametrize("seed", quick(range(240), 3, 13, 23))
def test_a_random_graph_equals_tflite_micro(seed):
    left_behind(NpuDraws(seed).model(), NPUS[seed % len(NPUS)])
