from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnkiln.backend.kernels.isa.arm_dsp.requantizer import prove_requantizer
from nnkiln.backend.kernels.requantizers.line import first_landing
from nnkiln.backend.kernels.requantizers.staircase import find_staircase
from nnkiln.ir.ops import Requantization

REACH = 40_000
LOW, HIGH = np.array([-REACH]), np.array([REACH])
EVERY = np.arange(-REACH, REACH + 1)[:, None]

requantizations = st.builds(
    lambda power, zero_point, bounds: Requantization.from_scales(
        [2.0**power], zero_point, *sorted(bounds)
    ),
    st.floats(-12, 3),
    st.integers(-128, 127),
    st.sampled_from([(-128, 127), (-128, 90), (-20, 127)])
    | st.tuples(*[st.integers(-128, 127)] * 2),
)


@given(requantizations, st.sampled_from([1, 256]), st.booleans())
def test_a_proved_requantizer_is_right_for_every_accumulator(requantization, gain, shared):
    requantizer = prove_requantizer(requantization, LOW, HIGH, gain, shared)
    np.testing.assert_array_equal(requantizer.run(EVERY, gain), requantization.apply(EVERY))


@pytest.mark.parametrize(("zero_point", "instructions"), [(-128, 2), (5, 4)])
def test_a_relu_takes_two_instructions_and_a_signed_output_four(zero_point, instructions):
    scales = np.random.default_rng(0).uniform(0.002, 0.008, 64)
    requantization = Requantization.from_scales(scales.tolist(), zero_point, -128, 127)
    requantizer = prove_requantizer(requantization, np.full(64, -(10**6)), np.full(64, 10**6))
    assert sum(mnemonic != "mov" for mnemonic, _ in requantizer.program) == instructions


def test_the_witnesses_expose_an_error_of_one_in_the_offset():
    requantization = Requantization.from_scales([0.0037], -128, -128, 127)
    right = prove_requantizer(requantization, LOW, HIGH)
    witnesses = find_staircase(requantization, LOW, HIGH).witnesses()
    for error in (-1, 1):
        wrong = replace(right, offsets=right.offsets + error)
        assert (wrong.run(witnesses, 1) != requantization.apply(witnesses)).any()


def test_nothing_is_proved_where_the_reference_overflows():
    requantization = Requantization.from_scales([4.0], 0, -128, 127)
    assert prove_requantizer(requantization, np.array([0]), np.array([2**30])) is None


@given(st.integers(0, 300), st.integers(-300, 300), st.integers(0, 12), st.integers(1, 200))
def test_first_landing_equals_a_plain_search(step, start, width, modulus):
    hits = (n for n in range(modulus) if (start + n * step) % modulus <= width)
    assert first_landing(step, start, width, modulus) == next(hits, None)
