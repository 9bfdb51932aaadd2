"""Faults that users of other tools have reported, in the operators that have no weights."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.tflite.draft import integers
from tests.support.cases import Case, assert_cases_agree, drawn, fed, fixed, like, tensor

RAMP = np.arange(-128, 128)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_an_unfused_relu_clamps_at_the_zero_point_wherever_its_run_starts():
    cases = []
    for zero_point, length in ((-100, 256), (37, 255), (5, 253)):
        x = fed(RAMP[:length], "int8", 0.1, zero_point)
        for name, highest in (("RELU", 127), ("RELU6", zero_point + 60)):
            cases.append(Case(name, [x], [like(x)], oracle=[x.value.clip(zero_point, highest)]))
    assert_cases_agree(cases)


def test_adds_and_subtractions_take_very_different_scales_and_equal_ones(rng):
    cases = []
    for dtype, other in (("int8", 1e-5), ("int8", 1), ("int16", 1e-5), ("uint8", 1e-3)):
        x, y = (fed(drawn(rng, (600,), dtype).value, dtype, scale) for scale in (1, other))
        for inputs in ([x, y], [y, x]):
            cases += [Case(name, inputs, [tensor(x.shape, dtype, 2)]) for name in ("ADD", "SUB")]
    assert_cases_agree(cases)


def test_a_subtraction_whose_first_operand_is_the_constant_keeps_its_order():
    cases = []
    for dtype, scale in (("int8", 0.5), ("int16", 0.5), ("int32", None), ("float32", None)):
        x = fed(np.arange(-12, 12).reshape(3, 8), dtype, scale)
        for constant in (fed(50, dtype, scale), fed(np.arange(8) * 9, dtype, scale)):
            expected = [constant.value - x.value]
            cases.append(Case("SUB", [fixed(constant), x], [like(x)], oracle=expected))
    assert_cases_agree(cases)


def test_means_round_and_hold_the_greatest_int16_values():
    peaks = fed(np.full((1, 17, 17, 5), 32767), "int16", 0.01)
    nearly = fed(np.reshape([[1, -1], [1, -1], [1, -1], [0, 0]], (1, 2, 2, 2)), "int8", 1)
    cases = []
    for x in (peaks, nearly):
        side, expected = x.shape[1], [x.value[:, :1, :1]]
        pool = schema.Pool2DOptionsT(schema.Padding.VALID, 1, 1, side, side)
        for name, more, options in (
            ("MEAN", [integers("axes", [1, 2])], schema.ReducerOptionsT(True)),
            ("AVERAGE_POOL_2D", [], pool),
        ):
            cases.append(Case(name, [x, *more], [like(x, expected[0].shape)], options, expected))
    assert_cases_agree(cases)


def test_a_concatenation_takes_19_inputs(rng):
    parts = [fed(rng.integers(-128, 128, (1, 2, 3, 1 + n % 4)), "int8", 0.1) for n in range(19)]
    expected = np.concatenate([part.value for part in parts], 3)
    y = like(parts[0], expected.shape)
    assert_cases_agree(
        [Case("CONCATENATION", parts, [y], schema.ConcatenationOptionsT(3), [expected])]
    )
