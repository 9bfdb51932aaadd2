import pytest

from nnkiln.ir.ops import Activation, Interpreter
from tests.support.compiled import assert_close_enough, assert_compiled_agrees, load_built
from tests.support.oracles import litert_reference, tflite_micro
from tests.support.sweeps import quick
from tests.support.typed_layers import TypedBuilder

DTYPES = ["int8", "uint8", "int16", "float32"]


def random_layers(dtype, count):
    """Kernels smaller and larger than their strides, and outputs with rows that nothing reaches."""
    b, outputs = TypedBuilder(), []
    for index in range(count):
        kernel, stride, lengths = b.rng.integers(1, [[6], [4], [6]], (3, 2))
        padding = ("same", "valid")[index % 2]
        size = (lengths - 1) * stride + (kernel if index % 2 else 1) + b.rng.integers(0, stride)
        x = b.image((1 + (index % 3 == 0), *lengths.tolist(), 1 + index % 5), dtype)
        options = {"padding": padding, "activation": list(Activation)[index // 2 % 4]}
        outputs.append(b.transposed(x, 1 + index % 4, kernel, stride, size.tolist(), **options))
    return b, outputs, tflite_micro if dtype == "int8" else litert_reference


@pytest.mark.parametrize("dtype", DTYPES)
def test_meaning_agrees_with_the_oracle(dtype):
    b, outputs, oracle = random_layers(dtype, 60)
    inputs = b.random_inputs()
    ours = Interpreter(load_built(b, *outputs).graph).run(inputs)
    assert_close_enough(ours, oracle(b.tflite(*outputs), inputs))


@pytest.mark.parametrize("target", ["portable", "cortex-m4"])
@pytest.mark.parametrize("dtype", quick(DTYPES, "int8"))
def test_compiled_phases_agree_with_the_oracle(dtype, target):
    b, outputs, oracle = random_layers(dtype, 14 if dtype == "int8" else 5)
    assert_compiled_agrees(b, *outputs, target=target, oracle=oracle)


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("kernel", [3, 1])
def test_phases_work_between_other_layers(optimize, kernel):
    b = TypedBuilder()
    x = b.conv(b.image((1, 12, 6, 4), "int8"), 8)
    upsampled = b.transposed(x, 4, kernel, 2, (24, 12))
    b.conv(b.concat([upsampled, b.conv(upsampled, 4)]), 3, stride=2)
    assert_compiled_agrees(b, optimize=optimize)
