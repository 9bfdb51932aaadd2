"""Shapes and values at the limits of what the tuned kernels encode."""

import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees
from tests.support.targets import every_set, quick_on_m4

TARGETS = quick_on_m4(portable=True)


@pytest.mark.parametrize("target", every_set(portable=True))
def test_sums_that_fill_or_exceed_24_bits_are_exact(target):
    b, outputs = Builder(), []
    # 128 * 127 * 516 is just under 2**23, the most that a mixed sum can give its odd channel.
    for depth in (512, 516, 520, 2000):
        x = b.input((3, depth), zero_point=0)
        weights = np.array([127, -127, -127, 127])[:, None]
        scales = np.full(4, 0.1 / (x.scale * 150 * depth))
        options = {"weights": weights, "weight_scales": scales, "bias": 0, "zero_point": 0}
        outputs.append(b.dense(x, 4, scale=0.1, **options))
    inputs = [np.tile([[-128], [127], [64]], t.shape[1]).astype(np.int8) for t in b.inputs]
    assert_compiled_agrees(b, *outputs, target=target, inputs=inputs)


@pytest.mark.parametrize("target", TARGETS)
def test_distances_beyond_an_immediate_offset_are_reached(target):
    b = Builder()
    wide = b.input((1, 3, 9, 2100))
    outputs = [b.conv(b.input((1, 2, 3, 4)), 4200, 1), b.conv(wide, 2, (1, 3), stride=(1, 2))]
    outputs += [b.depthwise(wide), b.depthwise(wide, (1, 5)), b.max_pool(wide, 3), b.mean(wide)]
    assert_compiled_agrees(b, *outputs, target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_long_windows_over_signals_are_exact_either_way_round(target):
    b = Builder()
    outputs = [
        b.conv(b.input((1, 1, 200, 1)), 6, (1, 64), stride=(1, 2)),
        b.conv(b.input((1, 200, 1, 3)), 5, (31, 1), stride=(4, 1), padding="valid"),
        b.conv(b.input((1, 1, 90, 8)), 8, (1, 3), dilation=(1, 16)),
        b.depthwise(b.input((1, 1, 60, 12)), (1, 21)),
        b.average_pool(b.input((1, 1, 90, 2)), (1, 40), stride=(1, 1), padding="same"),
        b.average_pool(b.input((1, 20, 20, 4)), 17, stride=1),
    ]
    assert_compiled_agrees(b, *outputs, target=target)


@pytest.mark.parametrize("target", quick_on_m4())
def test_every_average_of_a_window_rounds_as_the_reference_does(target):
    b, outputs, inputs = Builder(), [], []
    for taps in (2, 3, 4, 6, 9, 16):
        x = b.input((1, 255 * taps + 1, taps, 4))
        outputs.append(b.average_pool(x, (1, taps)))
        # Row r sums to -128 * taps + r.
        values = (np.arange(x.shape[1])[:, None] + np.arange(taps)) // taps - 128
        inputs.append(np.repeat(values[None, :, :, None], 4, 3).astype(np.int8))
    assert_compiled_agrees(b, *outputs, target=target, inputs=inputs)


@pytest.mark.parametrize("target", TARGETS)
def test_adds_are_exact_for_every_pair_of_operands(target):
    b, outputs = Builder(), []
    for left, right, result in (
        (0.1, 0.1, 0.2),
        (0.03, 0.07, 0.08),
        (1e-3, 1.0, 1.0),
        (0.5, 0.2, 0.1),
    ):
        x, y = b.input((256, 256), scale=left), b.input((256, 256), scale=right)
        outputs += [b.add(x, y, scale=result, zero_point=-3, activation=a) for a in (None, "relu6")]
    values = np.tile(np.arange(-128, 128, dtype=np.int8), (256, 1))
    assert_compiled_agrees(b, *outputs, target=target, inputs=[values, values.T.copy()] * 4)


def test_dense_layers_do_without_a_panel_where_ram_is_short():
    for depth, lowest in ((4000, -127), (4000, -128), (3996, -3), (20, -127)):
        b = Builder(depth)
        weights = b.rng.integers(lowest, 1 - lowest, (5, depth)).clip(max=127)
        y = b.dense(b.input((1, depth)), 5, weights=weights, per_channel=lowest < -3)
        assert assert_compiled_agrees(b, y, optimize="ram").program.arena_bytes == depth + 8


def test_a_declined_layer_runs_in_portable_c_and_says_why():
    b = Builder()
    build = assert_compiled_agrees(b, b.max_pool(b.input((1, 8, 8, 3))))
    (step,) = build.program.steps
    assert (step.kernel, step.fallback) == ("portable", "it has fewer than four channels")
