import numpy as np

import nnkiln
from tests.execute.toolchains.installed import runnable
from tests.support.helium import TARGET
from tests.support.stateful import add_lstm, add_svdf, sequence
from tests.support.stored import StoredModel, assert_sequence_agrees, load, micro_sequence


def test_lstm_and_svdf_are_exact_in_vector_code():
    runnable(TARGET)
    rng, stored = np.random.default_rng(1), StoredModel()
    g = stored.subgraph()
    add_lstm(g, rng, "int8", (2, 9, 13), 17)
    add_lstm(g, rng, "int8", (5, 2, 70), 34, time_major=True, clip=0, cell_power=-14)
    add_lstm(g, rng, "int16", (2, 3, 21), 6, cell_power=-11)
    add_svdf(g, rng, "int16", (2, 7), 5, 3, 2)
    model = load(stored.tflite())
    kernels = [step.kernel for step in nnkiln.compile(model, TARGET).program.steps]
    assert (kernels.count("helium lstm"), kernels.count("helium four rows")) == (2, 2)
    samples = sequence(model, 4)
    assert_sequence_agrees(model, samples, micro_sequence(stored.tflite(), samples), [TARGET])


def test_a_long_lstm_is_exact_within_its_instructions():
    runnable(TARGET)
    stored = StoredModel()
    add_lstm(stored.subgraph(), np.random.default_rng(2), "int8", (1, 49, 40), 64, cell_power=-11)
    model = load(stored.tflite())
    samples = sequence(model, 2)
    assert_sequence_agrees(model, samples, micro_sequence(stored.tflite(), samples), [TARGET])
    assert nnkiln.compile(model, TARGET).profile().instructions <= 470_000
