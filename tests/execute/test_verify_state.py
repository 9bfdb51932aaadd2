import numpy as np
import pytest

import nnkiln
from tests.support.front_end import every_custom_operator
from tests.support.stateful import add_lstm, add_svdf, assign, binary, every_kind_of_state, read
from tests.support.stored import StoredModel, load


def recurrent_layers():
    rng, stored = np.random.default_rng(0), StoredModel()
    g = stored.subgraph()
    for dtype, state in (("int8", "int8"), ("int16", "int16"), ("float32", "float32")):
        add_lstm(g, rng, dtype, (2, 3, 5), 6)
        add_svdf(g, rng, state, (2, 7), 5, 3, 4)
    return stored


@pytest.mark.parametrize("stored", [recurrent_layers, every_kind_of_state, every_custom_operator])
@pytest.mark.parametrize("cflags", ["", "-Os"])
def test_sequences_pass_every_check_on_the_emulator(stored, cflags):
    model = load(stored().tflite())
    result = nnkiln.compile(model, "cortex-m4", cflags=cflags).verify(count=3)
    assert result.passed, result.failure


def test_state_that_goes_wrong_late_in_the_data_is_traced_to_its_layer():
    """The code counts in ones, and the reference is told that it stops at 28."""

    stored = StoredModel()
    g = stored.subgraph()
    g.input((1,), "int32")
    count = binary(g, "ADD", read(g, "count", (1,), "int32"), g.constant(np.int32(1)))
    g.outputs = [binary(g, "MINIMUM", count, g.constant(np.int32(1000)))]
    assign(g, "count", count)
    model = load(stored.tflite())
    build = nnkiln.compile(model, "portable")
    object.__setattr__(model.graph.producers[model.outputs[0]].inputs[1], "data", np.int32(28))
    mismatch = build.verify([[np.int32([0])]] * 40).mismatch
    assert (mismatch.input, mismatch.expected, mismatch.actual) == ("sample 28 of the data", 28, 29)
    assert mismatch.operator == "MINIMUM" and mismatch.step
