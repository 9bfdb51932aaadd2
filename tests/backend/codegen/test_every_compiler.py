"""The code is right, and keeps to its memory and its stack, however GCC or Clang builds it."""

from itertools import product

import pytest

import nnkiln
from nnkiln.execute.stimuli import random_samples
from nnkiln.targets import find_target
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.compiled import assert_close_enough, load_built
from tests.support.corpus import corpus_path
from tests.support.differential import LEVELS, assert_builds_agree, compilers
from tests.support.oracles import tflite_micro
from tests.support.programs import small_model
from tests.support.targets import TUNED

KINDS = [
    *((target, False) for target in (*TUNED, "cortex-m7", "portable")),
    *((target, True) for target in ("cortex-m4", "cortex-m55", "portable")),
]
"""Each target, and whether its C is ISO C."""
SEEDS = 8
KWS = "models/mlperf/kws_dscnn_int8.tflite"


@pytest.mark.parametrize(
    ("target", "iso_c", "cc", "levels"),
    [
        ("cortex-m55", False, ARM_GCC, ["-O2", "-O3"]),
        ("cortex-m0", False, "zig", ["-Os"]),
        ("cortex-m4", False, ARM_GCC, ["-O2 -flto"]),
        ("portable", True, "gcc", ["-O1"]),
    ],
)
def test_odd_shapes_are_exact_in_a_few_builds(target, iso_c, cc, levels):
    cc == "zig" or need(cc)
    assert_builds_agree(target, 1, product([cc], levels), iso_c=iso_c)


def test_iso_c_keeps_a_few_channels_weights_off_the_stack():
    assert_builds_agree("cortex-m55", 1801, [("zig", "-O3")], iso_c=True)


@pytest.mark.sweep
@pytest.mark.parametrize("number", range(SEEDS))
@pytest.mark.parametrize(("target", "iso_c"), KINDS)
def test_odd_shapes_are_exact_in_every_build(target, iso_c, number):
    if find_target(target).proof == "compiled only":
        pytest.skip(f"this machine cannot run {target}")
    # The C28x's stand-in is one front end, whose code is then compiled for this machine.
    levels = ["-O2"] if target == "c28x" else LEVELS
    seed = 100 * KINDS.index((target, iso_c)) + number
    assert_builds_agree(target, seed, product(compilers(target), levels), iso_c=iso_c)


@pytest.mark.parametrize(
    ("path", "target", "cc", "options"),
    [
        ("cases/faults/gcc_wrong_conv.tflite", "cortex-m55", ARM_GCC, {}),
        ("cases/faults/gcc_wrong_conv.tflite", "cortex-m55", ARM_GCC, {"iso_c": True}),
        ("cases/faults/gcc_no_build.tflite", "cortex-m55", ARM_GCC, {}),
        (KWS, "cortex-m55", ARM_GCC, {"cflags": "-O3"}),
        pytest.param(
            "models/vision/blazeface_front_128_int8.tflite",
            "portable",
            "gcc",
            {"iso_c": True, "cflags": "-O1"},
            marks=pytest.mark.sweep,
        ),
    ],
)
def test_what_gcc_12_finds_hard_is_exact_within_its_stack(path, target, cc, options):
    model = nnkiln.load(corpus_path(path))
    (sample,) = random_samples(model.graph, 1)
    with nnkiln.compile(model, target, cc=need(cc), **options).open() as device:
        assert_close_enough(device.run(*sample), tflite_micro(model.path.read_bytes(), sample))


@pytest.mark.parametrize("cc", ["zig", ARM_GCC])
def test_iso_c_charges_each_layer_its_own_instructions(cc):
    cc == "zig" or need(cc)
    costs = nnkiln.compile(load_built(*small_model()), "cortex-m4", iso_c=True, cc=cc).profile()
    assert all(layer.instructions > layer.macs for layer in costs.layers)
    assert sum(layer.instructions for layer in costs.layers) > 0.99 * costs.instructions
