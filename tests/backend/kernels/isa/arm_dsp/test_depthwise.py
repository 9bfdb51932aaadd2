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
    names = assert_variants_agree(b, layers, target, cc)
    kinds = (" 3x3", " 3x3 row", "", " 1-D", " by four channels")
    assert names == {f"arm-dsp depthwise{kind}" for kind in kinds}


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "cc"), BUILDS)
def test_random_layers_equal_tflite_micro(target, cc):
    draws = Draws(500 + BUILDS.index((target, cc)))
    assert_variants_agree(draws.builder, [draws.depthwise() for _ in range(16)], target, cc)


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
