"""Every variant of the FPU's layers, with each type of weights and at each float ABI."""

from contextlib import closing
from itertools import islice

import numpy as np
import pytest

import nnkiln
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support import onnx_models
from tests.support.compiled import assert_close_enough, load_built
from tests.support.typed_layers import TypedBuilder, with_real_weights
from tests.support.variants import each_variant

STRICT = "-Wall -Wextra -Wshadow -Werror"
TYPES = ("float32", "float16", "int8", "int4")


def layers(b, weight_type):
    def image(*shape):
        return b.image((1, *shape), "float32")

    typed = {"weight_type": weight_type}
    return [
        b.conv(image(5, 9, 3), 11, activation="relu", **typed),
        b.conv(image(7, 6, 4), 6, (2, 3), stride=2, groups=2, activation="relu6", **typed),
        b.conv(image(5, 7, 2), 3, dilation=2, **typed),
        b.conv(image(3, 3, 41), 10, 1, **typed),
        b.dense(image(67), 17, activation="relu", **typed),
        b.depthwise(image(4, 11, 5), activation="relu6", **typed),
        b.depthwise(image(5, 9, 130), (2, 5), stride=2, **typed),
        b.depthwise(image(9, 1, 6), (3, 1), dilation=2, **typed),
    ]


def check(model, sample, expected, target, cc, float_abi, level="-O2"):
    options = {"cc": cc and need(cc), "float_abi": float_abi, "cflags": f"{STRICT} {level}"}
    for _ in each_variant():
        build = nnkiln.compile(model, target, **options)
        assert "arm-fpu" in {step.kernel for step in build.program.steps}
        with build.open() as device:
            assert_close_enough(device.run(*sample), expected)
        yield build


def check_layers(types, *how):
    b = TypedBuilder(seed=1)
    outputs = [y for n, kind in enumerate(types) for y in layers(b, kind)[n :: len(types)]]
    sample = b.random_inputs()
    expected = with_real_weights(b, *outputs)(None, sample)
    return check(load_built(b, *outputs), sample, expected, *how)


@pytest.mark.parametrize("float_abi", ["hard", "soft"])
def test_a_layer_of_each_kind(float_abi):
    with closing(check_layers(TYPES, "cortex-m4", ARM_GCC, float_abi)) as builds:
        next(builds)


BUILDS = [
    ("cortex-m4", None, "hard"),
    ("cortex-m7", ARM_GCC, "softfp", "-Os"),
    ("cortex-m33", ARM_GCC, "soft", "-O0"),
]


@pytest.mark.sweep
@pytest.mark.parametrize("how", BUILDS)
@pytest.mark.parametrize("weight_type", TYPES)
def test_every_variant_with_each_type(weight_type, how):
    assert all(build.verify(count=1).passed for build in check_layers([weight_type], *how))


@pytest.mark.parametrize(
    ("how", "variants"),
    [(BUILDS[1], 1), *(pytest.param(how, None, marks=pytest.mark.sweep) for how in BUILDS)],
)
def test_recurrent_layers(how, variants):
    s = onnx_models.Sketch()
    outputs = [
        s.node(kind, s.input(4, 1, depth), *weights, s.random(1, 2 * gates * 6), **attributes)
        for kind, gates, depth, attributes in (
            ("LSTM", 4, 3, {"hidden_size": 6}),
            ("GRU", 3, 8, {"hidden_size": 6, "linear_before_reset": 1}),
        )
        for weights in [(s.random(1, gates * 6, depth), s.random(1, gates * 6, 6))]
    ]
    model = s.model(*outputs)
    expected = onnx_models.onnxruntime_outputs(model, s.sample)
    with closing(check(onnx_models.load(model), s.sample, expected, *how)) as builds:
        assert all(build.verify(count=1).passed for build in islice(builds, variants))


def test_nan_passes_through_an_activation():
    b = TypedBuilder()
    y = b.dense(b.image((1, 4), "float32"), 5, activation="relu6")
    with nnkiln.compile(load_built(b, y), "cortex-m4", cc=need(ARM_GCC)).open() as device:
        assert np.isnan(device.run(np.array([[1, -np.nan, 2, 3]], np.float32))[0]).all()
