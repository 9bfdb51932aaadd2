import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.side_by_side import assert_variants_agree
from tests.support.sweeps import quick


@pytest.mark.parametrize(
    "target",
    quick(["cortex-m4", "cortex-m33", "cortex-m7", "cortex-m55"], "cortex-m7"),
)
def test_every_variant_equals_tflite_micro(target):
    b = Builder(5)
    scales = 2.0 ** np.array([-7, -1, -4, 0, -3])
    shapes = ((40, 1), (200, 3), (60, 4), (30, 39), (4, 402))
    layers = [b.softmax(b.input(shape, scale=s)) for shape, s in zip(shapes, scales, strict=True)]
    kinds = {"arm-dsp softmax", *["helium softmax"] * (target == "cortex-m55")}
    assert assert_variants_agree(b, layers, target) == kinds
