"""Layers wide enough to fill HVX's vectors, which the shared draws seldom are."""

import numpy as np
import pytest

from tests.execute.toolchains.installed import runnable
from tests.support.compiled import assert_compiled_agrees
from tests.support.typed_layers import TypedBuilder, oracle_for

TARGET = "hexagon-v65"


def wide_layers(dtype):
    b = TypedBuilder(7)
    x, narrow = b.image((1, 5, 9, 150), dtype), b.image((1, 3, 70, 3), dtype)
    planar = b.transpose(b.image((1, 3, 6, 45), dtype), (0, 2, 3, 1))
    parts = [b.conv(x, channels, 1) for channels in (20, 290)]
    outputs = [
        *(b.concat([y, b.max_pool(y, 3, stride=1, padding="same"), y, x]) for y in parts),
        b.conv(x, 170, 3, activation="relu"),
        b.conv(narrow, 40, 3, stride=2),
        b.conv(planar, 8, 3),
        b.dense(b.image((1, 300), dtype), 200),
        b.depthwise(x),
        b.depthwise(narrow, (1, 5)),
        b.average_pool(x, 3, stride=1, padding="same"),
        b.max_pool(x, (5, 9)),
        b.add(x, b.image(x.shape, dtype)),
        b.quantize(x, dtype="uint8" if dtype == "int8" else "int8"),
    ]
    return b, outputs


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("int8", {}),
        ("uint8", {}),
        pytest.param("int8", {"cflags": "-O0"}, marks=pytest.mark.sweep),
        pytest.param("int8", {"cflags": "-Os", "optimize": "ram"}, marks=pytest.mark.sweep),
        pytest.param("uint8", {"weights_file": True, "user_inputs": True}, marks=pytest.mark.sweep),
    ],
)
def test_wide_layers_all_use_hvx_and_equal_the_reference(dtype, options):
    runnable(TARGET)
    b, outputs = wide_layers(dtype)
    build = assert_compiled_agrees(b, *outputs, target=TARGET, oracle=oracle_for(dtype), **options)
    assert [step.function for step in build.program.steps if step.kernel == "portable"] == []


@pytest.mark.sweep
def test_a_uint8_add_is_exact_for_every_pair_of_operands():
    runnable(TARGET)
    b = TypedBuilder()
    x, y = (b.input((256, 256), dtype="uint8", scale=scale) for scale in (0.03, 0.07))
    values = np.tile(np.arange(256, dtype=np.uint8), (256, 1))
    outputs = [b.add(x, y, scale=0.08, zero_point=99), b.sub(y, x, scale=0.05, zero_point=128)]
    inputs = [values, values.T.copy()]
    assert_compiled_agrees(b, *outputs, target=TARGET, oracle=oracle_for("uint8"), inputs=inputs)
