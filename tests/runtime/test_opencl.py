"""Groups as OpenCL C, on whatever devices there are, against TFLite Micro."""

import numpy as np
import pytest

import nnkiln
from nnkiln.execute.stimuli import random_samples
from nnkiln.runtime import Configuration, DeviceType, ExecutionObjectPipeline, Executor
from tests.support import npus
from tests.support.builder import Builder
from tests.support.compiled import assert_close_enough, load_built
from tests.support.corpus import corpus_path
from tests.support.draws import KINDS, Draws
from tests.support.oracles import tflite_micro
from tests.support.stateful import add_loop, add_lstm
from tests.support.stored import StoredModel, litert_sequence, load, micro_sequence

OPENCL = DeviceType.OPENCL


@pytest.fixture(autouse=True)
def _devices():
    pytest.importorskip("pyopencl")
    if Executor.get_num_devices(OPENCL) < 2:
        pytest.skip("needs two OpenCL devices, as PoCL gives on two cores")


def assert_frames_agree(unit, samples, expected):
    for sample, outputs in zip(samples, expected, strict=True):
        for array, value in zip(unit.inputs, sample, strict=True):
            array[...] = value
        unit.process_frame_start_async()
        assert unit.process_frame_wait()
        assert_close_enough(unit.outputs, outputs)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.sweep)])
def test_every_kind_of_layer_is_exact_across_two_devices_and_a_thread(seed):
    draws = Draws(4000 + seed)
    outputs = [*(getattr(draws, kind)() for kind in KINDS), *draws.graph(layers=3)]
    b = draws.builder
    configuration = Configuration(load_built(b, *outputs), groups=3)
    cores = [(OPENCL, {0}), (OPENCL, {1}), (DeviceType.CPU, {0})]
    executors = [Executor(*core, configuration, group) for group, core in enumerate(cores, 1)]
    pipeline = ExecutionObjectPipeline(each.at(0) for each in executors)
    assert pipeline.get_device_name() == "OPENCL0+OPENCL1+CPU0"
    samples = [b.random_inputs() for _ in range(3)]
    assert_frames_agree(pipeline, samples, [tflite_micro(b.tflite(*outputs), s) for s in samples])


def test_state_is_carried():
    stored = StoredModel()
    add_lstm(stored.subgraph(), np.random.default_rng(5), "int8", (1, 2, 3), 7)
    model = load(stored.tflite())
    samples = random_samples(model.graph, 5)
    with Executor(OPENCL, {0}, Configuration(model)) as executor:
        assert_frames_agree(executor[0], samples, micro_sequence(stored.tflite(), samples))


def test_a_loop_that_only_run_time_decides_runs():
    stored = StoredModel()
    g = stored.subgraph()
    g.outputs = add_loop(stored, g, g.input((), "int32"), g.input((1, 4)))[1:]
    samples = [[np.int32(rounds), np.float32([[1, -2, 0.5, 3]])] for rounds in (0, 3)]
    with Executor(OPENCL, {0}, Configuration(load(stored.tflite()))) as executor:
        assert_frames_agree(executor[0], samples, litert_sequence(stored.tflite(), samples))


@pytest.mark.sweep
@pytest.mark.parametrize(
    "name",
    [
        "mlperf/kws_dscnn_int8",
        "mlperf/resnet8_cifar10_int8",
        "tflm/audio_preprocessor_int8",
        "tflm/keyword_scrambled",
        "tflm/mnist_lstm",
    ],
)
def test_real_models_agree(name):
    model = nnkiln.load(corpus_path(f"models/{name}.tflite"))
    samples = random_samples(model.graph, 3)
    with Executor(OPENCL, {0}, Configuration(model)) as executor:
        assert_frames_agree(executor[0], samples, micro_sequence(model.path.read_bytes(), samples))


def test_a_model_converted_for_neutron_is_refused():
    b = Builder()
    b.conv(b.input((1, 4, 4, 2)), 3)
    model = npus.load(npus.as_neutron(b.tflite()))
    with pytest.raises(nnkiln.InputError, match="cannot execute Neutron microcode"):
        Executor(OPENCL, {0}, Configuration(model))
