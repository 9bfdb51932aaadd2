import numpy as np
import pytest

import nnkiln
from nnkiln.support.errors import InputError
from tests.support.stateful import ACTIVATIONS, add_lstm, add_svdf, sequence
from tests.support.stored import (
    StoredModel,
    assert_sequence_agrees,
    litert_sequence,
    load,
    micro_sequence,
)


def check(stored, oracle=micro_sequence):
    """Every output must vary, and depend on earlier samples."""
    data = stored.tflite()
    model = load(data)
    samples = sequence(model, 8)
    expected = oracle(data, samples)
    for carried, fresh in zip(expected[-1], oracle(data, samples[-1:])[0], strict=True):
        assert not np.array_equal(carried, fresh)
    assert_sequence_agrees(model, samples, expected)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_an_lstm_carries_its_state_in_either_layout(dtype):
    rng, stored = np.random.default_rng(1), StoredModel()
    g = stored.subgraph()
    add_lstm(g, rng, dtype, (1, 1, 13), 17)
    add_lstm(g, rng, dtype, (2, 3, 5), 6, cell_power=-11, clip=0.0)
    add_lstm(g, rng, dtype, (3, 2, 8), 4, time_major=True, cell_power=-15)
    add_lstm(g, rng, dtype, (2, 2, 1), 9, time_major=True, cell_power=-8, clip=0.4)
    check(stored)


def test_a_hybrid_lstm_is_the_float_one_with_those_weights():
    hybrid, floats = StoredModel(), StoredModel()
    for stored in (hybrid, floats):
        g = stored.subgraph()
        add_lstm(g, np.random.default_rng(2), "float32", (1, 3, 5), 6, weights="int8")
    for position in range(1, 9):
        tensor = g.tensors[g.operators[0].inputs[position]]
        steps = floats.model.buffers[tensor.buffer].data.view(np.int8).reshape(tensor.shape)
        reals = steps * np.float32(tensor.quantization.scale[0])
        g.operators[0].inputs[position] = g.constant(reals)
    model = load(hybrid.tflite())
    samples = sequence(model)
    assert_sequence_agrees(model, samples, litert_sequence(floats.tflite(), samples), ["portable"])


@pytest.mark.parametrize("state", ["int8", "int16", "float32"])
def test_svdf_filters_its_history(state):
    rng, stored = np.random.default_rng(3), StoredModel()
    g = stored.subgraph()
    add_svdf(g, rng, state, (1, 16), 8, 1, 5)
    add_svdf(g, rng, state, (2, 7), 5, 3, 2, activation="NONE", zero_point=-11)
    add_svdf(g, rng, state, (3, 1), 3, 2, 9, activation="RELU6")
    check(stored)


def test_state_is_updated_in_place():
    stored = StoredModel()
    add_svdf(stored.subgraph(), np.random.default_rng(0), "int16", (1, 8), 16, 1, 100)
    build = nnkiln.compile(load(stored.tflite()), "cortex-m4")
    assert build.program.arena_bytes < 1.1 * 2 * 16 * 100


def circular_buffer(cycles):
    stored = StoredModel()
    g = stored.subgraph()
    frame, frames = g.input((1, 1, 2, 3), "int8", 0.1, 5), g.tensor((1, 4, 2, 3), "int8", 0.1, 5)
    g.outputs = [g.layer("CIRCULAR_BUFFER", [frame], frames, options={"cycles_max": cycles})]
    return stored.tflite()


def test_a_circular_buffer_gives_the_latest_frames():
    model = load(circular_buffer(1))
    samples = sequence(model)
    stream = np.concatenate([np.full((1, 3, 2, 3), 5, np.int8), *(x for (x,) in samples)], 1)
    expected = [[stream[:, n : n + 4]] for n in range(len(samples))]
    # TFLite Micro leaves the first frames uninitialized.
    np.testing.assert_array_equal(micro_sequence(circular_buffer(1), samples)[3:], expected[3:])
    assert_sequence_agrees(model, samples, expected)


def test_a_circular_buffer_that_skips_runs_is_refused():
    with pytest.raises(InputError, match="whose cycles_max is not 1"):
        load(circular_buffer(2))


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (9, 1, "with peepholes"),
        (16, 1, "with a projection"),
        (20, 1, "with layer normalization"),
        (1, -1, "with coupled gates"),
        (5, 1, "its gates differ in shape"),
        (18, 0, "its state is not a variable tensor"),
        (19, 13, "two states in one tensor"),
    ],
)
def test_other_kinds_of_lstm_are_refused_by_name(position, value, message):
    stored = StoredModel()
    add_lstm(g := stored.subgraph(), np.random.default_rng(0), "float32", (1, 2, 3), 4)
    g.operators[0].inputs[position] = value
    with pytest.raises(InputError, match=message):
        load(stored.tflite())


def test_an_lstm_with_another_activation_is_refused():
    stored = StoredModel()
    add_lstm(g := stored.subgraph(), np.random.default_rng(0), "float32", (1, 2, 3), 4)
    g.operators[0].builtinOptions.fusedActivationFunction = ACTIVATIONS.RELU
    with pytest.raises(InputError, match="whose activation is not TANH"):
        load(stored.tflite())
