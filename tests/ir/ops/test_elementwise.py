import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from tests.support.agreement import assert_meaning_agrees
from tests.support.builder import Builder
from tests.support.strategies import activations, scales, seeds, zero_points


@given(seeds, scales(), scales(), zero_points, zero_points, activations)
def test_add_equals_tflite_micro_on_every_pair(seed, scale, other, zero, other_zero, activation):
    b = Builder(seed)
    x = b.input((256, 1), scale=scale, zero_point=zero)
    y = b.input((1, 256), scale=other, zero_point=other_zero)
    b.add(x, y, activation=activation, scale=max(scale, other) * b.rng.uniform(0.1, 2))
    ramp = np.arange(-128, 128, dtype=np.int8)
    assert_meaning_agrees(b, inputs=[ramp.reshape(x.shape), ramp.reshape(y.shape)])


@given(seeds, mutually_broadcastable_shapes(num_shapes=2, min_dims=1, max_dims=4), st.booleans())
def test_add_broadcasts_a_constant_on_either_side(seed, shapes, constant_first):
    b = Builder(seed)
    x, constant = b.input(shapes.input_shapes[0]), b.constant(shapes.input_shapes[1])
    b.add(*((constant, x) if constant_first else (x, constant)))
    assert_meaning_agrees(b)


def test_add_takes_a_scalar_and_the_same_tensor_twice():
    b = Builder()
    x = b.input((2, 9))
    b.add(b.add(x, x), b.constant(()))
    assert_meaning_agrees(b)
