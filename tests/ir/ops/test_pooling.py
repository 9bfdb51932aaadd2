import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.agreement import assert_meaning_agrees
from tests.support.builder import Builder
from tests.support.strategies import activations, pairs, seeds


@given(seeds, pairs(1, 5), pairs(1, 4), pairs(1, 8), st.booleans(), activations)
def test_pools_equal_tflite_micro(seed, kernel, stride, size, same, activation):
    b = Builder(seed)
    x = b.input((2, *(size if same else np.add(size, kernel).tolist()), 3))
    options = {"stride": stride, "padding": "same" if same else "valid", "activation": activation}
    assert_meaning_agrees(b, b.average_pool(x, kernel, **options), b.max_pool(x, kernel, **options))


def test_max_pool_ignores_explicit_padding():
    b = Builder()
    b.max_pool(b.input((1, 5, 6, 4)), 3, stride=2, padding=((2, 0), (1, 2)))
    assert_meaning_agrees(b)


def test_average_halves_round_away_from_zero():
    b = Builder()
    b.average_pool(b.input((1, 1, 4, 1)), (1, 2))
    image = np.array([1, 2, -1, -2], np.int8).reshape(1, 1, 4, 1)
    assert assert_meaning_agrees(b, inputs=[image])[0].ravel().tolist() == [2, -2]
