"""The same code under each compiler, level of optimization, float ABI and goal."""

import pytest

import nnkiln
from nnkiln.support.errors import InputError
from tests.execute.toolchains.installed import ARM_GCC, runnable
from tests.support.compiled import load_built
from tests.support.helium import TARGET, assert_helium_agrees
from tests.support.typed_layers import TypedBuilder

SWEEP = pytest.mark.sweep


def network():
    b = TypedBuilder()
    x = b.conv(b.image((1, 12, 9, 3), "int8"), 19, activation="relu")
    y = b.conv(b.depthwise(b.conv(x, 40, 1), dilation=2), 19, 1, weight_type="int4")
    y = b.max_pool(b.average_pool(b.logistic(b.mul(b.add(x, y), x))), 2)
    real = b.conv(b.dequantize(y), 7, activation="relu6")
    real = b.depthwise(real, activation="relu")
    return b, [b.dense(b.average_pool(y, y.shape[1:3]), 21), real]


@pytest.mark.parametrize(
    ("cc", "level", "float_abi"),
    [
        (ARM_GCC, "-O0", "softfp"),
        (ARM_GCC, "-O2", "hard"),
        (None, "-Os", "softfp"),
        pytest.param(ARM_GCC, "-Os", "hard", marks=SWEEP),
        pytest.param(ARM_GCC, "-O2", "softfp", marks=SWEEP),
        pytest.param(None, "-O0", "hard", marks=SWEEP),
    ],
)
def test_every_routine_is_right_however_it_is_built(cc, level, float_abi):
    b, outputs = network()
    outputs.append(b.quantize(b.image((2, 9), "float32")))
    outputs.append(b.depthwise(b.conv(b.image((1, 2, 3, 700), "int16"), 5)))
    assert_helium_agrees(b, *outputs, cc=cc, cflags=level, float_abi=float_abi)


@pytest.mark.parametrize(("optimize", "figure"), [("flash", "flash_bytes"), ("ram", "arena_bytes")])
def test_each_goal_lowers_its_figure(optimize, figure):
    b, outputs = network()
    fastest = nnkiln.compile(load_built(b, *outputs), TARGET)
    build = assert_helium_agrees(b, *outputs, optimize=optimize)
    assert build.report()[figure] < fastest.report()[figure]


def test_a_build_without_the_vector_unit_says_what_to_do():
    runnable(TARGET, ARM_GCC)
    b = TypedBuilder()
    b.dense(b.image((1, 4), "int8"), 4)
    with pytest.raises(InputError, match="softfp"):
        nnkiln.compile(load_built(b), TARGET, cc=ARM_GCC, float_abi="soft").open()
