from hypothesis import given
from hypothesis import strategies as st

from tests.support.agreement import assert_meaning_agrees
from tests.support.builder import Builder
from tests.support.strategies import seeds, shapes


@given(seeds, shapes(2, 4, 9), st.data(), st.booleans(), st.booleans())
def test_mean_equals_tflite_micro(seed, shape, data, keep_dims, same_scale):
    axes = data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))
    b = Builder(seed)
    x = b.input(shape)
    options = {"scale": x.scale, "zero_point": x.zero_point} if same_scale else {}
    b.mean(x, axes, keep_dims=keep_dims, **options)
    assert_meaning_agrees(b)
