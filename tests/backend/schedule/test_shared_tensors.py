"""Faults that users of other tools have reported where a tensor has several readers."""

import pytest

from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees

pytestmark = [
    pytest.mark.parametrize("target", ["portable", "cortex-m4"]),
    pytest.mark.parametrize("optimize", ["speed", "ram"]),
]


def test_a_residual_add_stays_whole_for_a_later_reader(target, optimize):
    b = Builder()
    x = b.input((1, 12, 6, 8))
    total = b.add(x, b.conv(x, 8))
    b.add(b.conv(b.conv(total, 8), 8), total)
    assert_compiled_agrees(b, target=target, optimize=optimize)


def test_an_output_that_later_layers_read_is_kept(target, optimize):
    b = Builder()
    features = b.conv(b.input((1, 12, 6, 4)), 8)
    squashed = b.logistic(features)
    last = b.depthwise(b.conv(squashed, 8))
    assert_compiled_agrees(b, last, features, squashed, target=target, optimize=optimize)
