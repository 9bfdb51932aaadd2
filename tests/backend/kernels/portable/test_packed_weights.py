"""Portable C packs weights that need few bits, where flash is short."""

import numpy as np
import pytest

import nnkiln
from tests.support.builder import Builder
from tests.support.compiled import assert_close_enough, load_built
from tests.support.oracles import tflite_micro


@pytest.mark.parametrize(
    ("low", "high", "bits", "target"),
    [
        (-2, 1, 2, "portable"),
        (0, 7, 3, "cortex-m0"),
        (-8, 7, 4, "portable"),
        (-30, 1, 5, "portable"),
        (-32, 31, 6, "portable"),
    ],
)
def test_they_take_their_width_and_equal_tflite_micro(low, high, bits, target):
    b = Builder()
    weights = np.random.default_rng(bits).integers(low, high + 1, (41, 3, 3, 37))
    y = b.conv(b.input((1, 3, 4, 37)), 41, weights=weights)
    model = load_built(b, y)
    fast, small = (
        nnkiln.compile(model, target, iso_c=True, optimize=goal) for goal in ("speed", "flash")
    )
    saved = weights.size * (1 - bits / 8)
    assert small.program.flash_bytes <= fast.program.flash_bytes - saved + 400
    sample = b.random_inputs()
    with small.open() as device:
        assert_close_enough(device.run(*sample), tflite_micro(b.tflite(y), sample))
