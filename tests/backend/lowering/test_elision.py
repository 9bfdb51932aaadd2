"""Which data movement costs nothing. Every model here is also run against TFLite Micro."""

import pytest

from nnkiln.backend.lowering import lower
from nnkiln.passes import canonicalize
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees

SAME = {"scale": 0.05, "zero_point": -7}


def steps(b, *outputs):
    for target in ("cortex-m4", "portable"):
        assert_compiled_agrees(b, *outputs, target=target)
    return [step.op.name for step in lower(canonicalize(b.graph(*outputs))).steps]


@pytest.fixture
def b():
    return Builder()


def test_a_convolution_reads_a_planar_input_where_it_lies(b):
    x = b.transpose(b.input((1, 3, 10, 9)), (0, 2, 3, 1))
    padded = b.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    assert steps(b, b.conv(padded, 8, stride=2, padding="valid")) == ["conv"]


def test_parts_of_a_concatenation_are_written_in_place(b):
    x = b.input((1, 6, 5, 4))
    joined = b.concat([b.conv(x, 5, **SAME), b.depthwise(x, **SAME)], 3)
    assert steps(b, b.conv(joined, 4)) == ["conv", "depthwise", "conv"]


def test_splits_and_strided_slices_are_read_in_place(b):
    left, right = b.split(b.input((1, 8, 8, 12)), (4, 8), 3)
    thinned = b.slice(right, (slice(None), slice(1, None, 2), slice(2, 7), slice(None)))
    assert steps(b, b.depthwise(left), b.conv(thinned, 4)) == ["depthwise", "conv"]


def test_parts_of_a_split_that_are_joined_again_never_move(b):
    left, right = b.split(b.conv(b.input((1, 6, 5, 4)), 8, **SAME), (4, 4), 3)
    joined = b.concat([left, right, b.conv(right, 4, **SAME)], 3)
    assert steps(b, b.conv(joined, 4)) == ["conv"] * 3


def test_a_long_skip_connection_is_copied_so_that_the_whole_is_not_kept(b):
    deep = skip = b.conv(b.input((1, 6, 5, 4)), 4, **SAME)
    for _ in range(14):
        deep = b.depthwise(deep, **SAME)
    assert steps(b, b.conv(b.concat([deep, skip], 3), 4)).count("copy") == 1


def test_channel_padding_only_fills_the_border(b):
    y = b.pad(b.conv(b.input((1, 5, 5, 4)), 6), ((0, 0), (0, 0), (0, 0), (0, 2)))
    assert sorted(steps(b, b.add(y, b.input((1, 5, 5, 8))))) == ["add", "conv", "fill"]


def test_padding_with_another_value_is_not_left_to_the_convolution(b):
    padded = b.pad(b.input((1, 5, 5, 4), zero_point=0), ((0, 0), (1, 0), (0, 0), (0, 0)), value=9)
    assert steps(b, b.conv(padded, 4, padding="valid")) == ["fill", "copy", "conv"]


def test_a_chain_of_moves_is_one_strided_copy(b):
    moved = b.transpose(b.input((2, 3, 8, 6)), (3, 1, 0, 2))
    assert steps(b, b.slice(moved, (slice(None, None, -2),))) == ["copy"]


def test_a_table_becomes_the_end_of_the_layer_before_it(b):
    x = b.input((1, 6, 5, 8))
    tabled = [b.quantize(y, **SAME) for y in (b.conv(x, 7), b.depthwise(x))]
    assert steps(b, b.concat(tabled, 3)) == ["conv", "depthwise"]


def test_a_table_stays_apart_while_another_layer_reads_its_input(b):
    y = b.conv(b.input((1, 6, 5, 8)), 8)
    assert steps(b, b.quantize(y, **SAME), b.max_pool(y)) == ["conv", "lookup", "max_pool"]
