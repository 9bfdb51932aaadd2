"""Hypothesis strategies for the builder's arguments."""

from hypothesis import strategies as st

from nnkiln.ir.ops import Activation

seeds = st.integers(0, 2**32 - 1)
zero_points = st.integers(-128, 127)
activations = st.sampled_from(Activation)


def pairs(lowest, highest):
    return st.tuples(st.integers(lowest, highest), st.integers(lowest, highest))


def shapes(min_rank=1, max_rank=4, longest=5):
    return st.lists(st.integers(1, longest), min_size=min_rank, max_size=max_rank).map(tuple)


def scales(lowest_power=-10, highest_power=2):
    return st.floats(lowest_power, highest_power).map(lambda power: 2.0**power)
