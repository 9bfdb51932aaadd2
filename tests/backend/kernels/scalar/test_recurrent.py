import numpy as np

from tests.support.stateful import add_lstm, add_svdf, sequence
from tests.support.stored import StoredModel, assert_sequence_agrees, load, micro_sequence


def test_lstm_and_svdf_rows_of_odd_lengths_equal_tflite_micro(target):
    rng, stored = np.random.default_rng(1), StoredModel()
    g = stored.subgraph()
    add_lstm(g, rng, "int8", (1, 2, 13), 5)
    add_svdf(g, rng, "int16", (2, 7), 5, 3, 2, activation="NONE", zero_point=-11)
    data = stored.tflite()
    model = load(data)
    samples = sequence(model, 4)
    assert_sequence_agrees(model, samples, micro_sequence(data, samples), [target])
