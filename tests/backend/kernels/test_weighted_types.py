"""Convolutions, dense layers and pools of every type, as meanings and as compiled C."""

from dataclasses import replace

import numpy as np
import pytest

import nnkiln
from nnkiln.ir import Tensor
from nnkiln.ir.ops import Activation, FullyConnected, Interpreter
from nnkiln.ir.ops.arithmetic import convolution_requantization
from nnkiln.ir.ops.requantization import Rounding
from tests.support.compiled import assert_close_enough, assert_compiled_agrees, load_built
from tests.support.oracles import litert_reference, tflite_micro
from tests.support.sweeps import quick
from tests.support.targets import every_set, quick_on_m4
from tests.support.typed_layers import TypedBuilder, oracle_for, with_real_weights

TARGETS = quick_on_m4(portable=True)
KINDS = {
    "uint8": ("uint8", {}),
    "16x8": ("int16", {}),
    "16x8 with 32-bit bias": ("int16", {"bias_type": "int32"}),
    "4-bit": ("int8", {"weight_type": "int4"}),
    "16x4": ("int16", {"weight_type": "int4"}),
    "float32": ("float32", {}),
    "float16 weights": ("float32", {"weight_type": "float16"}),
    "hybrid": ("float32", {"weight_type": "int8"}),
    "hybrid 4-bit": ("float32", {"weight_type": "int4"}),
}


def random_layers(kind, seed, count):
    """Give a builder, its outputs and their oracle, leaving out what no oracle computes."""
    dtype, typed = KINDS[kind]
    b, outputs = TypedBuilder(seed), []

    def pick(*choices):
        return choices[b.rng.integers(len(choices))]

    for _ in range(count):
        x = b.image((pick(1, 1, 2), pick(1, 4, 7), pick(1, 5, 8, 19), pick(1, 3, 4, 6, 18)), dtype)
        options = typed | {"activation": pick(*Activation), "per_channel": pick(True, False)}
        window = {
            "stride": (pick(1, 2), pick(1, 1, 2, 3)),
            "dilation": pick(1, 1, 1, 2),
            "kernel": pick(1, 3, 3, (2, 5)),
        }
        groups = pick(1, 2) if x.shape[3] % 2 == 0 else 1
        outputs.append(b.conv(x, groups * pick(1, 2, 5, 8), groups=groups, **window, **options))
        if kind not in ("16x4", "16x8 with 32-bit bias"):
            outputs.append(b.depthwise(x, multiplier=pick(1, 1, 1, 2), **window, **options))
        if kind != "16x4":
            options["per_channel"] &= kind != "4-bit"
            outputs.append(b.dense(x, pick(1, 3, 6), keep_dims=pick(True, False), **options))
    if kind.startswith("hybrid"):
        return b, outputs, with_real_weights(b, *outputs)
    return b, outputs, litert_reference if kind == "16x4" else oracle_for(dtype)


@pytest.mark.parametrize("kind", KINDS)
def test_meaning_agrees_with_the_oracle(kind):
    b, outputs, oracle = random_layers(kind, seed=0, count=30)
    inputs = b.random_inputs()
    ours = Interpreter(load_built(b, *outputs).graph).run(inputs)
    assert_close_enough(ours, oracle(b.tflite(*outputs), inputs))


@pytest.mark.parametrize(
    ("target", "optimize"),
    [
        ("portable", "speed"),
        ("cortex-m4", "speed"),
        pytest.param("cortex-m4", "flash", marks=pytest.mark.sweep),
    ],
)
@pytest.mark.parametrize("kind", quick(KINDS, "16x8", "4-bit", "float32", "hybrid"))
def test_compiled_layers_agree_with_the_oracle(kind, target, optimize):
    b, outputs, oracle = random_layers(kind, 1 + (optimize == "flash"), count=4)
    assert_compiled_agrees(b, *outputs, target=target, oracle=oracle, optimize=optimize)


@pytest.mark.parametrize(
    "target", every_set(["cortex-m4", "cortex-m55", "cortex-m0", "x86-64-avx2"])
)
@pytest.mark.parametrize(
    "kind",
    ["uint8", *(pytest.param(k, marks=pytest.mark.sweep) for k in ("16x8", "4-bit", "float32"))],
)
def test_the_common_types_agree_on_other_layers(kind, target):
    b, outputs, oracle = random_layers(kind, 3, count=3)
    assert_compiled_agrees(b, *outputs, target=target, oracle=oracle)


@pytest.mark.parametrize("target", TARGETS)
def test_16_bit_sums_may_pass_32_bits(target):
    b = TypedBuilder()
    x = b.image((1, 1, 5, 2052), "int16")
    outputs = [b.conv(x, 3, (1, 3)), b.conv(x, 4, 1, activation="relu"), b.dense(x, 3)]
    worst = np.broadcast_to(np.sign(b.nodes[1].inputs[1].data[:1]) * np.int16(32767), x.shape)
    assert np.abs(b.nodes[1].inputs[1].data[0].astype(int)).sum() * 32767 > 2**31
    for inputs in ([worst], None):
        assert_compiled_agrees(b, *outputs, target=target, inputs=inputs)


@pytest.mark.parametrize("target", TARGETS)
def test_int8_dense_weights_may_have_a_zero_point(target):
    b = TypedBuilder()
    x = b.image((5, 21), "int8")
    outputs = [b.dense(x, 5, per_channel=False, weight_zero_point=z) for z in (-128, 9, 127)]
    assert_compiled_agrees(b, *outputs, target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_uint8_dense_halves_round_away_from_zero(target):
    b = TypedBuilder()
    x = b.input((256, 1), dtype="uint8", scale=1, zero_point=128)
    weights = b.constant([[129]], dtype="uint8", scale=0.25, zero_point=128)
    op = FullyConnected(
        False,
        Activation.NONE,
        convolution_requantization(x, weights, x, Activation.NONE, Rounding.ONCE),
    )
    b.node(
        op,
        (x, weights, Tensor("bias", (1,), np.dtype(np.int32), data=np.int32([0]))),
        replace(x, name="y"),
    )
    ramp = np.arange(256, dtype=np.uint8).reshape(x.shape)
    assert_compiled_agrees(b, target=target, oracle=litert_reference, inputs=[ramp])


@pytest.mark.parametrize("target", ["portable", "cortex-m4"])
@pytest.mark.parametrize(
    ("dtype", "weight_type", "bits"),
    [
        ("int8", "int4", 4),
        ("float32", "int8", 8),
        ("float32", "int4", 4),
        ("float32", "float16", 16),
    ],
)
def test_narrow_weights_stay_narrow_in_flash(target, dtype, weight_type, bits):
    b = TypedBuilder()
    b.dense(b.image((1, 1024), dtype), 128, weight_type=weight_type)
    flash = nnkiln.compile(load_built(b), target).report()["flash_bytes"]
    assert 0 < flash - 1024 * 128 * bits // 8 < 6000


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", quick(["uint8", "int16", "float32"], "uint8"))
def test_compiled_pools_agree_with_the_oracle(dtype, target):
    b = TypedBuilder()
    pools = [b.average_pool, b.max_pool, *[b.l2_pool] * (dtype == "float32")]
    images = [b.image(shape, dtype) for shape in ((2, 7, 6, 7), (1, 12, 12, 4), (1, 1, 9, 3))]
    windows = [
        {"kernel": 3, "stride": 2, "padding": "same"},
        {"kernel": (1, 2), "activation": "relu6"},
        {"kernel": 12, "stride": 5, "padding": "same", "activation": "relu"},
        {"kernel": 12, "padding": "same"},
    ]
    outputs = [pool(x, **window) for pool in pools for x in images for window in windows]
    oracle = litert_reference if dtype == "uint8" else tflite_micro
    assert_compiled_agrees(b, *outputs, target=target, oracle=oracle)
