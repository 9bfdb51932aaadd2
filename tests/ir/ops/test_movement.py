import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from tests.support.agreement import assert_meaning_agrees
from tests.support.builder import Builder
from tests.support.oracles import litert_reference
from tests.support.strategies import pairs, shapes, zero_points


@given(shapes(), st.data(), st.none() | zero_points)
def test_pad_equals_tflite_micro(shape, data, value):
    b = Builder()
    b.pad(b.input(shape), [data.draw(pairs(0, 2)) for _ in shape], value=value)
    assert_meaning_agrees(b)


@given(shapes(2, 5), st.data())
def test_transpose_and_reshape_equal_tflite_micro(shape, data):
    b = Builder()
    y = b.transpose(b.input(shape), data.draw(st.permutations(range(len(shape)))))
    assert_meaning_agrees(b, y, b.reshape(y, (shape[0], -1)))


@given(shapes(longest=7), st.data())
def test_slice_equals_numpy_and_tflite_micro(shape, data):
    subscripts = data.draw(basic_indices(shape, min_dims=1, max_dims=5, allow_newaxis=True))
    b = Builder()
    x = b.input(shape)
    (value,) = b.random_inputs()
    assume(value[subscripts].size)
    b.slice(x, subscripts)
    (result,) = assert_meaning_agrees(b, inputs=[value])
    np.testing.assert_array_equal(result, value[subscripts], strict=True)


@given(shapes(), st.data(), st.lists(st.integers(1, 3), min_size=2, max_size=5))
def test_split_and_concatenation_equal_tflite_micro(shape, data, sizes):
    axis = data.draw(st.integers(0, len(shape) - 1))
    b = Builder()
    parts = b.split(b.input((*shape[:axis], sum(sizes), *shape[axis + 1 :])), sizes, axis)
    assert_meaning_agrees(b, *parts, b.concat(parts[::-1], axis))


def test_nineteen_tensors_concatenate():
    b = Builder()
    b.concat(b.split(b.input((1, 2, 38)), 19)[::-1])
    assert_meaning_agrees(b, oracle=litert_reference)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_other_types_are_moved_too(dtype):
    b = Builder()
    x = b.pad(b.input((2, 3, 4), dtype=dtype), [(0, 0), (1, 0), (0, 2)], value=3)
    x = b.concat(b.split(b.transpose(x, (2, 0, 1)), (1, 3))[::-1])
    b.reshape(b.slice(x, np.s_[::-2, 1]), (-1,))
    assert_meaning_agrees(b, oracle=litert_reference)
