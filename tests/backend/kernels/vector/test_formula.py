"""Formulas on vectors: every operator that has one, and the float functions."""

import numpy as np
import pytest

from tests.backend.kernels.portable.test_formula import SPECIAL, TRUTH
from tests.backend.kernels.vector.stand_in import TARGETS
from tests.ir.ops import test_functions
from tests.support.cases import Case, assert_cases_agree, compiled, fed, like, model_of, tensor
from tests.support.oracles import litert_reference


def test_float_functions_are_accurate_over_the_whole_range(target):
    rng, names = np.random.default_rng(0), ("EXP", "LOGISTIC")
    anything = rng.integers(0, 0xFF800000, 2000, np.uint32).view(np.float32)
    anything[np.isnan(anything)] = 1
    x = fed(np.hstack([SPECIAL, anything, rng.normal(0, 30, 2000)]), "float32")
    halves = fed(np.hstack([np.arange(-600, 600) / 4, 0.49999997, -0.49999997]), "float32")
    rounding = Case("QUANTIZE", [halves], [tensor(halves.shape, "int8", 1, 3)])
    model, inputs = model_of([*(Case(name, [x], [like(x)]) for name in names), rounding])
    build = compiled(model, target)
    assert all(step.kernel != "portable" for step in build.program.steps)
    with build.open() as device:
        *outputs, rounded = device.run(*inputs)
    np.testing.assert_array_equal(rounded, litert_reference(model, inputs)[-1])
    for name, actual in zip(names, outputs, strict=True):
        function, *errors = TRUTH[name]
        with np.errstate(all="ignore"):
            expected = function(x.value.astype(np.float64)).astype(np.float32)
        if target == "armv7-neon":  # Its vector unit flushes subnormals, and its divider does not.
            expected[(np.abs(expected) < np.finfo(np.float32).tiny) & (actual == 0)] = 0
        np.testing.assert_allclose(actual, expected, *errors, err_msg=name)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        *zip(
            TARGETS[:3] * 2, ("int8", "float32", "uint8", "int32", "uint8", "float32"), strict=True
        ),
        *(
            pytest.param("armv7-neon", dtype, marks=pytest.mark.sweep)
            for dtype in ("int8", "float32")
        ),
    ],
    indirect=["target"],
)
def test_every_function_equals_its_oracle(target, dtype):
    rng = np.random.default_rng(1)
    cases = [
        *test_functions.unary_cases(rng, dtype, 100),
        *test_functions.binary_cases(rng, dtype),
        *test_functions.other_cases(rng, dtype),
    ]
    assert_cases_agree(map(test_functions.with_oracle, cases), [target])


@pytest.mark.sweep
@pytest.mark.parametrize("target", TARGETS[:1], indirect=True)
def test_casts_wrap_and_truncate(target):
    cases = test_functions.cast_cases(np.random.default_rng(0))
    assert_cases_agree(cases, [target])
