"""Faults that users of other tools have reported with state and loops."""

import numpy as np

from tests.support.stateful import add_loop, add_lstm
from tests.support.stored import StoredModel, assert_sequence_agrees, load, micro_sequence


def lstm(shape):
    stored = StoredModel()
    add_lstm(stored.subgraph(), np.random.default_rng(5), "int8", shape, 7)
    return stored.tflite()


def test_an_lstm_remembers_between_calls():
    """Four calls of one step each give what one call of four steps does."""
    signal = np.random.default_rng(0).integers(-128, 128, (1, 4, 3), np.int8)
    ((whole,),) = micro_sequence(lstm((1, 4, 3)), [[signal]])
    steps, expected = ([[part] for part in np.split(each, 4, 1)] for each in (signal, whole))
    assert_sequence_agrees(load(lstm((1, 1, 3))), steps, expected)


def test_a_batch_major_lstm_keeps_its_batches_apart():
    """As many batches as steps, so that confusing the two would raise no error."""
    signals = np.random.default_rng(0).integers(-128, 128, (3, 3, 2), np.int8)
    alone = [micro_sequence(lstm((1, 3, 2)), [[signal[None]]])[0][0] for signal in signals]
    assert_sequence_agrees(load(lstm((3, 3, 2))), [[signals]], [[np.concatenate(alone)]])


def test_a_recurrent_layer_that_became_a_loop_is_compiled():
    stored = StoredModel()
    g = stored.subgraph()
    g.outputs = add_loop(stored, g, g.constant(np.int32(5)), g.input((1, 4)))[1:]
    weights = (
        stored.model.buffers[g.tensors[g.operators[0].inputs[3]].buffer]
        .data.view(np.float32)
        .reshape(4, 4)
    )
    expected = x = np.float32([[1, -2, 0.5, 3]])
    for _ in range(5):
        expected = np.tanh(expected @ weights.T)
    assert_sequence_agrees(load(stored.tflite()), [[x]], [[expected]])
