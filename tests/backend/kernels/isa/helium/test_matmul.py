"""Products of two computed matrices, with every tail of rows, columns and depth."""

import pytest

from tests.execute.toolchains.installed import runnable
from tests.support.compiled import assert_compiled_agrees
from tests.support.helium import TARGET, assert_helium_agrees
from tests.support.sweeps import quick
from tests.support.typed_layers import TypedBuilder


@pytest.mark.parametrize("optimize", quick(["speed", "ram"], "speed"))
def test_every_tail_is_exact(optimize):
    b = TypedBuilder()
    outputs = [
        b.matmul(b.image((2, rows, depth), "int8"), b.image((2, columns, depth), "int8"), (0, 1))
        for rows, depth, columns in [(9, 16, 71), (4, 7, 3), (14, 133, 6), (5, 37, 9), (3, 32, 4)]
    ]
    assert_helium_agrees(b, *outputs, optimize=optimize)


def test_a_product_takes_little_more_than_a_dense_layer():
    runnable(TARGET)
    b = TypedBuilder()
    output = b.matmul(b.image((1, 32, 64), "int8"), b.image((1, 64, 32), "int8"))
    build = assert_compiled_agrees(b, output, target=TARGET)
    assert build.profile().instructions <= 17_200
