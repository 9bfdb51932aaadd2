import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnkiln.ir.ops import Interpreter
from tests.support.agreement import assert_meaning_agrees
from tests.support.builder import Builder
from tests.support.strategies import scales, seeds


@given(seeds, scales(-12, 7), st.integers(1, 300), st.sampled_from([1.0, 0.3, 2.5]))
def test_softmax_equals_tflite_micro(seed, scale, classes, beta):
    b = Builder(seed)
    b.softmax(b.input((4, 5, classes), scale=scale), beta=beta)
    assert_meaning_agrees(b)


def test_exponentials_follow_exp_until_the_cut_off():
    b = Builder()
    b.softmax(b.input((1, 4), scale=0.1))
    table = b.nodes[0].op.exponentials()
    # 0.1 * 2**26 has 23 bits, which leaves differences up to 31 * 2**3.
    np.testing.assert_allclose(table[:249] / 2**31, np.exp(-0.1 * np.arange(249)), atol=1e-6)
    assert not table[249:].any()


@pytest.mark.parametrize(("classes", "share"), [(256, 1), (511, 1), (513, 0), (5000, 0)])
def test_many_equal_classes_get_their_rounded_share(classes, share):
    """The reference aborts from 512 up."""
    b = Builder()
    x = b.input((1, classes))
    b.softmax(x)
    (result,) = Interpreter(b.graph()).run([np.zeros(x.shape, np.int8)])
    assert (result == share - 128).all()
