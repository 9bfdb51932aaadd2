"""Every variant of the depthwise kernels, on each core's instruction order."""

import pytest

from tests.support.builder import Builder
from tests.support.draws import Draws
from tests.support.side_by_side import BUILDS, GCC, assert_variants_agree
from tests.support.sweeps import quick
from tests.support.typed_layers import TypedBuilder, oracle_for


@pytest.mark.parametrize(("target", "cc"), quick(BUILDS, ("cortex-m4", GCC), ("cortex-m7", None)))
def test_each_loop_and_tile_equals_tflite_micro(target, cc):
    b = Builder(3)
    wide, narrow, signal = b.input((1, 5, 61, 2)), b.input((1, 4, 5, 130)), b.input((1, 7, 1, 6))
    small = b.input((1, 4, 5, 2))
    # A ReLU takes the gain line. Without one, negative ties need the reference's two roundings.
    layers = [
        b.depthwise(wide, activation="relu6"),
        b.depthwise(wide),
        b.depthwise(wide, stride=2, activation="relu"),
        b.depthwise(narrow, stride=2),
        b.depthwise(small, (5, 7), activation="relu6"),
        b.depthwise(signal, (10, 1), padding="same"),
    ]
    names = assert_variants_agree(b, layers, target, cc, band=2 if cc else None)
    kinds = (" 3x3", " 3x3 row", "", " 1-D", " by four channels")
    assert names == {f"arm-dsp depthwise{kind}" for kind in kinds}


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "cc"), BUILDS)
def test_random_layers_equal_tflite_micro(target, cc):
    draws = Draws(500 + BUILDS.index((target, cc)))
    assert_variants_agree(draws.builder, [draws.depthwise() for _ in range(16)], target, cc)


@pytest.mark.sweep
@pytest.mark.parametrize("band", [1, 3, None])
@pytest.mark.parametrize(("target", "cc"), BUILDS[1::2])
def test_any_padding_band_and_row_pitch_equals_tflite_micro(target, cc, band):
    b, layers = Builder(6), []
    for size, channels in (((2, 1), 5), ((3, 2), 4), ((7, 9), 3), ((4, 7), 270), ((4, 3), 1400)):
        x = b.input((2 if channels < 9 else 1, *size, channels))
        for stride in (1, 2):
            activation = "relu" if (channels + stride) % 2 else None
            layers.append(b.depthwise(x, stride=stride, activation=activation))
    x, signal = b.input((1, 6, 8, 3), zero_point=0), b.input((1, 1, 11, 3))
    for paddings in ((1, 1), (0, 1), (2, 0), (4, 5)):
        padded = b.pad(x, ((0, 0), paddings, paddings[::-1], (0, 0)))
        layers += [b.depthwise(padded, k, stride=k // 2, padding="valid") for k in (3, 5)]
    layers += [b.depthwise(signal, (1, 3), stride=2), b.depthwise(signal, (1, 4), dilation=2)]
    assert_variants_agree(b, layers, target, cc, band)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m7"])
def test_other_types_equal_their_oracles(target, dtype):
    b = TypedBuilder(4)
    image, signal = b.image((1, 6, 23, 5), dtype), b.image((1, 1, 17, 9), dtype)
    outputs = [
        b.depthwise(x, kernel, stride=stride, activation=activation)
        for x, kernel in ((image, 3), (image, 5), (signal, (1, 4)))
        for stride, activation in ((1, None), (1, "relu"), (2, None), (2, "relu6"))
    ]
    assert_variants_agree(b, outputs, target, None, oracle=oracle_for(dtype))
