"""The quick exp, log, sigmoid, tanh and GELU, against double precision."""

import math
from contextlib import closing

import numpy as np
import pytest

from tests.backend.kernels.portable.test_formula import SPECIAL
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.cases import Case, compiled, fed, like, model_of
from tests.support.variants import each_variant

# Each has the relative and the absolute error that docs/kernels/fpu.md states.
TRUTH = {
    "EXP": (np.exp, 6e-7, 3e-45),
    "LOG": (np.log, 6e-6, 0),
    "SQRT": (np.sqrt, 0, 0),
    "TANH": (np.tanh, 1e-5, 3e-45),
    "LOGISTIC": (lambda x: 1 / (1 + np.exp(-x)), 5e-5, 1e-38),
    "GELU": (lambda x: x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2)), 1e-6, 3e-7),
}


def drawn():
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 0xFF800000, 2000, np.uint32).view(np.float32)
    anything[np.isnan(anything)] = 1
    dense = np.linspace(-17, 17, 8705)
    return fed(np.hstack([SPECIAL, anything, dense, rng.normal(0, 40, 2000)]), "f4")


def test_helium_has_a_vector_logarithm():
    x = drawn()
    model, inputs = model_of([Case("LOG", [x], [like(x)])])
    build = compiled(model, "cortex-m55")
    assert "helium formula" in {step.kernel for step in build.program.steps}
    with build.open() as device, np.errstate(all="ignore"):
        np.testing.assert_allclose(device.run(*inputs)[0], np.log(x.value.astype(float)), 4e-7)


@pytest.mark.parametrize(
    ("cc", "float_abi"),
    [(ARM_GCC, "hard"), pytest.param(None, "soft", marks=pytest.mark.sweep)],
)
def test_accuracy_over_the_whole_range(cc, float_abi):
    x = drawn()
    model, inputs = model_of([Case(name, [x], [like(x)]) for name in TRUTH])
    with closing(each_variant()) as turns:
        next(turns)
        build = compiled(model, "cortex-m4", cc=cc and need(cc), float_abi=float_abi)
    assert [step.kernel for step in build.program.steps].count("arm-fpu") == len(TRUTH)
    with build.open() as device:
        outputs = dict(zip(TRUTH, device.run(*inputs), strict=True))
    with np.errstate(all="ignore"):
        for name, (function, *errors) in TRUTH.items():
            expected = function(x.value.astype(np.float64)).astype(np.float32)
            np.testing.assert_allclose(outputs[name], expected, *errors, err_msg=name)
            if name in ("TANH", "LOGISTIC"):
                np.testing.assert_allclose(outputs[name], expected, 0, 5e-7, err_msg=name)
                assert np.nanmax(np.abs(outputs[name])) == 1
    assert outputs["EXP"][0] == 1
