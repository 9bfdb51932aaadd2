"""The C that formulas become: its float functions, its warnings, its stack and its overflow."""

import numpy as np
import pytest

from nnkiln.formats.tflite.draft import integers
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.ir.ops import test_functions, test_rearrangement
from tests.ir.ops import test_reduction_formulas as test_folds
from tests.support.cases import TARGETS, Case, compiled, drawn, fed, like, model_of

SPECIAL = [
    0,
    -0.0,
    1,
    -1,
    0.5,
    -0.5,
    1.5,
    2.5,
    -2.5,
    2**23 - 0.5,
    1e-45,
    3.4e38,
    np.inf,
    -np.inf,
    np.nan,
]

# Each is in double precision, with the relative and the absolute error that are allowed.
TRUTH = {
    "SQRT": (np.sqrt, 0, 0),
    "FLOOR": (np.floor, 0, 0),
    "CEIL": (np.ceil, 0, 0),
    "ROUND": (np.rint, 0, 0),
    "EXP": (np.exp, 3e-7, 3e-45),
    "LOG": (np.log, 4e-7, 0),
    "TANH": (np.tanh, 5e-7, 3e-45),
    "LOGISTIC": (lambda x: 1 / (1 + np.exp(-x)), 5e-7, 1e-38),
    "SIN": (np.sin, 3e-7, 4e-9),
    "COS": (np.cos, 3e-7, 4e-9),
}


@pytest.mark.parametrize(("target", "count"), list(zip(TARGETS, (200_000, 1500), strict=True)))
def test_float_functions_are_accurate_over_the_whole_range(target, count):
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 0xFF800000, count, np.uint32).view(np.float32)
    anything[np.isnan(anything)] = 1
    x = fed(np.hstack([SPECIAL, anything, rng.normal(0, 30, count), rng.normal(0, 1, count)]), "f4")
    y = fed(rng.permutation(x.value), "float32")
    cases = [*(Case(name, [x], [like(x)]) for name in TRUTH), Case("FLOOR_MOD", [x, y], [like(x)])]
    model, inputs = model_of(cases)
    with compiled(model, target, iso_c=True).open() as device:
        *outputs, remainders = device.run(*inputs)
    with np.errstate(all="ignore"):
        for (name, (function, *errors)), actual in zip(TRUTH.items(), outputs, strict=True):
            expected = function(x.value.astype(np.float64)).astype(np.float32)
            np.testing.assert_allclose(actual, expected, *errors, err_msg=name)
        np.testing.assert_array_equal(remainders, np.mod(x.value, y.value))


def test_pow_takes_whole_powers_of_negative_numbers():
    x, y = fed([-2, -2, -2, 0, 0, 0, 1, 9], "f4"), fed([3, -2, 0.5, 0, 2, -1, np.nan, 0.5], "f4")
    model, inputs = model_of([Case("POW", [x, y], [like(x)])])
    with compiled(model, "portable").open() as device:
        (actual,) = device.run(*inputs)
    np.testing.assert_allclose(actual, [-8, 0.25, np.nan, 1, 0, np.inf, 1, 3], 1e-6)


def models(dtype):
    rng = np.random.default_rng(5)
    families = (
        test_functions.unary_cases,
        test_functions.binary_cases,
        test_functions.other_cases,
        *test_folds.FAMILIES,
        *test_rearrangement.FAMILIES,
    )
    cases = [case for family in families for case in family(rng, dtype)]
    if dtype == "bool":
        cases += test_functions.cast_cases(rng)
    return [model_of(cases[start : start + 30])[0] for start in range(0, len(cases), 30)]


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", test_functions.TYPES)
@pytest.mark.parametrize(("level", "abi"), [("-O0", "hard"), ("-Os", "soft"), ("-O2", "hard")])
def test_gcc_builds_it_right_without_a_warning_and_within_the_stack_bound(dtype, level, abi):
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror", level]
    for model in models(dtype):
        build = compiled(
            model, "cortex-m4", cc=need(ARM_GCC), cflags=flags, float_abi=abi, iso_c=True
        )
        verification = build.verify(count=1)
        assert verification.passed, verification


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", test_functions.TYPES)
def test_extreme_inputs_meet_no_undefined_behaviour(dtype):
    checks = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    for model in models(dtype):
        verification = compiled(model, "portable", cc=need("gcc"), cflags=checks).verify(count=3)
        assert verification.passed, verification


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("shape", [(64, 65), (256, 65), (24, 700), (40, 3, 130)])
def test_loops_that_clang_unrolls_over_far_addresses_stay_within_the_stack_bound(dtype, shape):
    x = drawn(np.random.default_rng(0), shape, dtype)
    order, turned = integers("order", np.arange(len(shape))[::-1]), x.value.T
    y, between, z = (like(x, turned.shape) for _ in range(3))
    layers = [
        Case("TRANSPOSE", [x, order], [y]),
        Case("TRANSPOSE", [x, order], [between]),
        Case("MAXIMUM", [between, y], [z]),
    ]
    for count, output in ((1, y), (3, z)):
        model, inputs = model_of(layers[:count], [output])
        # The emulator fails a run that passes the bound.
        with compiled(model, "cortex-m4", iso_c=True).open() as device:
            np.testing.assert_array_equal(device.run(*inputs)[0], turned)
