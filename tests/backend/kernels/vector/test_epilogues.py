"""Each requantizer, at the very sums where the reference steps."""

from itertools import product

import numpy as np

from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees

CHANNELS = 400


def test_outputs_step_where_the_reference_does(target):
    b, outputs = Builder(), []
    inputs = [b.input((256, 1), scale=scale, zero_point=0) for scale in (1, 0.7312)]
    forms = (
        ("relu", -100, (-22, -1)),
        (None, 5, (-22, -1)),
        (None, -3, (-24, 2)),
    )
    for x, (activation, zero_point, (least, most)) in product(inputs, forms):
        # Scales of few bits make ties. With the second input's, multipliers may be odd.
        scales = 2.0 ** b.rng.uniform(least, most, CHANNELS)
        scales[::3] = 2.0 ** np.floor(np.log2(scales[::3])) * b.rng.choice([1, 1.5], 134)
        scales = scales.astype(np.float32)
        # The inputs take each channel's sum through the 256 values around one step.
        bias = np.rint((b.rng.integers(-110, 110, CHANNELS) + 0.5) / scales / x.scale)
        layer = {"weights": np.ones((CHANNELS, 1)), "weight_scales": scales, "bias": bias}
        stored = {"scale": 1, "zero_point": zero_point, "activation": activation}
        outputs.append(b.dense(x, CHANNELS, **layer, **stored))
    ramp = np.arange(256).astype(np.int8)[:, None]
    assert_compiled_agrees(b, *outputs, target=target, inputs=[ramp, ramp])
