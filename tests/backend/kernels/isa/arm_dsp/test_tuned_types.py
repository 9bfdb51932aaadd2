"""The tuned kernels on uint8, 16-bit activations and 4-bit weights."""

from dataclasses import replace

import pytest

import nnkiln
from tests.support.compiled import assert_compiled_agrees, load_built
from tests.support.oracles import litert_reference
from tests.support.sweeps import quick
from tests.support.typed_layers import TypedBuilder, oracle_for

KINDS = {
    "uint8": ("uint8", {}),
    "uint8 about 128": ("uint8", {"weight_zero_point": 128}),
    "16x8": ("int16", {}),
    "4-bit": ("int8", {"weight_type": "int4"}),
}


def assert_all_tuned(build):
    assert {layer["fallback"] for layer in build.report()["layers"] if layer["macs"]} == {None}


@pytest.mark.parametrize("optimize", quick(["speed", "ram"], "ram"))
@pytest.mark.parametrize("kind", KINDS)
def test_deep_planar_and_chained_layers_are_tuned_and_exact(kind, optimize):
    dtype, typed = KINDS[kind]
    b = TypedBuilder()
    deep, planes = b.image((1, 3, 7, 2100), dtype), b.image((1, 3, 9, 40), dtype)
    x = b.conv(b.transpose(planes, (0, 2, 3, 1)), 6, **typed)
    x = b.conv(b.depthwise(x, activation="relu6", **typed), 13, 1, activation="relu", **typed)
    outputs = [
        b.conv(b.conv(b.depthwise(x, 5, stride=2, **typed), 7, **typed), 4, stride=4, **typed),
        b.conv(deep, 3, (1, 2), **typed),
        b.depthwise(deep, **typed),
        b.depthwise(deep, (1, 4), **typed),
    ]
    build = assert_compiled_agrees(b, *outputs, oracle=oracle_for(dtype), optimize=optimize)
    assert_all_tuned(build)


def test_4_bit_weights_with_sums_past_32_bits():
    b = TypedBuilder()
    b.conv(b.image((1, 2, 3, 1501), "int16"), 3, (1, 2), weight_type="int4")
    assert_all_tuned(assert_compiled_agrees(b, oracle=litert_reference))


@pytest.mark.parametrize("depth", [9, 3000])
def test_a_16_bit_channel_with_a_vanishing_scale_stays_tuned(depth):
    b = TypedBuilder()
    x = b.image((4, depth), "int16")
    weights = b.weights(x, (5, depth), 0)
    factors = zip(weights.quantization.scales, (1, 2**-8, 2**-16, 2**-40, 1), strict=True)
    quantization = replace(weights.quantization, scales=tuple(s * f for s, f in factors))
    b.dense(x, 5, weights=replace(weights, quantization=quantization))
    assert_all_tuned(assert_compiled_agrees(b))


@pytest.mark.parametrize("typed", [{"weight_type": "int4"}, {"weight_zero_point": -7}])
def test_these_tiles_can_end_in_a_table(typed):
    b = TypedBuilder()
    x = b.dense(b.image((7, 90), "int8"), 5, per_channel=False, **typed)
    b.quantize(x, scale=x.scale * 0.7)
    assert_all_tuned(assert_compiled_agrees(b))


@pytest.mark.parametrize(("kind", "most"), [("uint8", 1.5), ("16x8", 2), ("4-bit", 1.5)])
def test_instructions_stay_near_those_of_int8(kind, most):
    def instructions(dtype, typed):
        b = TypedBuilder()
        b.conv(
            b.depthwise(b.conv(b.image((1, 6, 9, 16), dtype), 32, **typed), **typed), 16, 1, **typed
        )
        build = nnkiln.compile(load_built(b), "cortex-m4")
        return build.report(build.profile())["instructions"]

    assert instructions(*KINDS[kind]) <= most * instructions("int8", {})
