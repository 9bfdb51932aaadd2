"""Hold a built model's NumPy meaning against an oracle."""

import numpy as np

from nnkiln.formats import tflite
from nnkiln.ir.ops import Interpreter
from tests.support.oracles import tflite_micro


def assert_same_arrays(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_meaning_agrees(builder, *outputs, inputs=None, oracle=tflite_micro):
    """Check the graph as built, and as written and read back. Give the oracle's outputs."""
    inputs = builder.random_inputs() if inputs is None else inputs
    model = builder.tflite(*outputs)
    expected = oracle(model, inputs)
    for graph in (builder.graph(*outputs), tflite.read(model, "model.tflite")):
        assert_same_arrays(Interpreter(graph).run(inputs), expected)
    return expected
