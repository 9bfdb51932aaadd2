"""The convolution's tile, where it serves attention and recurrent gates."""

import numpy as np
import pytest

import nnkiln
from tests.support.compiled import load_built
from tests.support.stateful import add_lstm, sequence
from tests.support.stored import StoredModel, assert_sequence_agrees, load, micro_sequence
from tests.support.sweeps import quick
from tests.support.typed_layers import TypedBuilder
from tests.support.variants import assert_every_variant_agrees


@pytest.mark.parametrize("target", quick(["cortex-m4", "cortex-m7"], "cortex-m7"))
def test_products_of_computed_matrices_equal_tflite_micro(target):
    b = TypedBuilder()
    sizes = [(1, 1, 1), (9, 131, 23), (6, 2, 3), (16, 64, 20), (3, 7, 1)]
    outputs = [
        b.matmul(b.image((2, rows, depth), "int8"), b.image((2, depth, columns), "int8"))
        for rows, depth, columns in sizes
    ]
    outputs.append(b.dense(b.image((5, 9), "int8"), 7, weights=b.image((7, 9), "int8")))
    assert "arm-dsp matmul" in assert_every_variant_agrees(b, outputs, target, None)


def test_a_product_of_computed_matrices_takes_under_two_cycles_a_mac():
    b = TypedBuilder()
    b.matmul(b.image((32, 64), "int8"), b.image((64, 32), "int8"))
    steps = nnkiln.compile(load_built(b), "cortex-m4").program.steps
    assert sum(step.time.core for step in steps) <= 115_000


@pytest.mark.parametrize("target", quick(["cortex-m4", "cortex-m7"], "cortex-m4"))
def test_lstm_gates_of_any_size_equal_tflite_micro(target):
    rng, stored = np.random.default_rng(2), StoredModel()
    g = stored.subgraph()
    add_lstm(g, rng, "int8", (1, 3, 13), 5)
    add_lstm(g, rng, "int8", (2, 2, 40), 28, time_major=True)
    data = stored.tflite()
    model = load(data)
    samples = sequence(model, 3)
    assert_sequence_agrees(model, samples, micro_sequence(data, samples), [target])
