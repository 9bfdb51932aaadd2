from itertools import product

import pytest

from tests.support.compiled import assert_compiled_agrees
from tests.support.oracles import litert_reference
from tests.support.sweeps import quick
from tests.support.typed_layers import TypedBuilder, oracle_for, with_real_weights

pytestmark = pytest.mark.parametrize("target", ["portable", "cortex-m4"])

STACKS = [((), ()), ((2,), (2,)), ((3,), ()), ((1,), (3,)), ((2, 1), (1, 3))]


def operand(b, stack, matrix, transposed, dtype, constant):
    shape = (*stack, *matrix[:: -1 if transposed else 1])
    if constant:
        return b.constant(shape, dtype=dtype, zero_point=0 if dtype == "int16" else None)
    return b.image(shape, dtype)


@pytest.mark.parametrize("dtype", quick(["int8", "int16", "float32"], "int8"))
def test_products_of_computed_and_constant_matrices_agree(target, dtype):
    b, outputs = TypedBuilder(), []
    b.image((1,), dtype)
    for stacks, constant in product(STACKS, (None, 0, 1)):
        rows, depth, columns = (int(n) for n in b.rng.integers(1, 8, 3))
        transposed = tuple(bool(flag) for flag in b.rng.integers(0, 2, 2))
        left = operand(b, stacks[0], (rows, depth), transposed[0], dtype, constant == 0)
        right = operand(b, stacks[1], (depth, columns), transposed[1], dtype, constant == 1)
        outputs.append(b.matmul(left, right, transposed))
    assert_compiled_agrees(b, *outputs, target=target, oracle=litert_reference)


def test_attention_equals_tflite_micro(target):
    b = TypedBuilder()
    queries, keys, values = (b.image((1, 2, 6, 9), "int8") for _ in range(3))
    b.matmul(values, b.matmul(queries, keys, (True, False)), (False, True))
    assert_compiled_agrees(b, target=target)


def test_hybrid_products_use_the_real_weights(target):
    b = TypedBuilder()
    x = b.image((2, 5, 6), "float32")
    shapes = {(6, 3): 1, (1, 6, 5): 2, (2, 6, 3): 2}
    outputs = [b.matmul(x, b.weights(x, shape, axis, "int8")) for shape, axis in shapes.items()]
    assert_compiled_agrees(b, *outputs, target=target, oracle=with_real_weights(b, *outputs))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float32"])
def test_dense_weights_may_be_computed(target, dtype):
    b = TypedBuilder()
    x, weights = b.image((2, 3, 7), dtype), b.image((5, 7), dtype)
    if dtype == "int16":
        weights = b.input((5, 7), zero_point=0)
    outputs = [
        b.dense(x, 5, keep_dims=True, weights=weights),
        b.dense(x, 5, depth=7, weights=weights, activation="relu"),
    ]
    assert_compiled_agrees(b, *outputs, target=target, oracle=oracle_for(dtype))
