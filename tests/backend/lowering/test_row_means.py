"""A mean along the channels is lowered as a dense layer."""

import pytest

from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees
from tests.support.sweeps import quick

TARGETS = ["cortex-m4", "cortex-m55", "cortex-m0", "portable", "host"]


@pytest.mark.parametrize("target", quick(TARGETS))
def test_it_equals_tflite_micro(target):
    b = Builder(3)
    shapes = ((1, 40, 3), (2, 9, 32), (1, 1, 7, 100), (5, 512))
    means = [b.mean(b.input(shape), (len(shape) - 1,), keep_dims=True) for shape in shapes]
    assert_compiled_agrees(b, *means, target=target)
