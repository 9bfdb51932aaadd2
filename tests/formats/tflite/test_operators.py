"""Ways of spelling an operator that other converters use and our writer does not."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from nnkiln.formats import tflite
from nnkiln.formats.tflite.draft import Draft, integers
from nnkiln.ir.ops import Interpreter
from tests.support.agreement import assert_same_arrays
from tests.support.builder import Builder
from tests.support.oracles import litert_reference
from tests.support.strategies import shapes


def one_layer(operator, shape, attributes, output_shapes, options=None):
    """Give a file, and an input for it. None among `attributes` stands for the input."""
    b = Builder()
    x = b.input(shape)
    inputs = [x if values is None else integers("attribute", values) for values in attributes]
    outputs = [replace(x, shape=output_shape) for output_shape in output_shapes]
    draft = Draft()
    draft.add(operator, inputs, outputs, options)
    return draft.finish([x], outputs), b.random_inputs()


def run(model, inputs):
    return Interpreter(tflite.read(model, "model")).run(inputs)


@pytest.mark.parametrize(
    ("operator", "attributes", "output_shapes", "options"),
    [
        ("RESHAPE", [None, [4, -1]], [(4, 3)], None),
        ("RESHAPE", [None], [(6, 2)], schema.ReshapeOptionsT([-1, 2])),
        ("SQUEEZE", [None], [(3, 4)], schema.SqueezeOptionsT()),
        ("SQUEEZE", [None], [(1, 3, 4)], schema.SqueezeOptionsT([-2])),
        ("EXPAND_DIMS", [None, -1], [(1, 3, 1, 4, 1)], None),
        ("EXPAND_DIMS", [None, [1]], [(1, 1, 3, 1, 4)], None),
        ("TRANSPOSE", [None, [-1, 0, 1, 2]], [(4, 1, 3, 1)], None),
        ("SLICE", [None, [0, 1, 0, 1], [1, -1, 1, 2]], [(1, 2, 1, 2)], None),
        ("SPLIT", [-1, None], [(1, 3, 1, 2)] * 2, schema.SplitOptionsT(2)),
        ("SPLIT_V", [None, [-1, 1], -3], [(1, 2, 1, 4), (1, 1, 1, 4)], schema.SplitVOptionsT(2)),
        ("CONCATENATION", [None, None], [(1, 3, 2, 4)], schema.ConcatenationOptionsT(-2)),
        ("MEAN", [None, [-3, 1]], [(1, 1, 4)], schema.ReducerOptionsT()),
    ],
)
def test_open_lengths_and_negative_axes_equal_litert(operator, attributes, output_shapes, options):
    model, inputs = one_layer(operator, (1, 3, 1, 4), attributes, output_shapes, options)
    assert_same_arrays(run(model, inputs), litert_reference(model, inputs))


def strided_slice(shape, subscripts, output_shape):
    """Encode subscripts as TensorFlow documents for tf.strided_slice."""
    options, bounds = schema.StridedSliceOptionsT(), []
    for position, item in enumerate(subscripts):
        if isinstance(item, slice):
            options.beginMask |= (item.start is None) << position
            options.endMask |= (item.stop is None) << position
            bounds.append((item.start or 0, item.stop or 0, item.step or 1))
        elif isinstance(item, int):
            options.shrinkAxisMask |= 1 << position
            bounds.append((item, item + 1, 1))
        else:
            options.ellipsisMask |= (item is ...) << position
            options.newAxisMask |= (item is None) << position
            bounds.append((0, 0, 1))
    attributes = [None, *zip(*bounds, strict=True)]
    return one_layer("STRIDED_SLICE", shape, attributes, [output_shape], options)


@given(shapes(longest=6), st.data())
def test_strided_slice_masks_mean_what_numpy_subscripts_do(shape, data):
    subscripts = np.index_exp[data.draw(basic_indices(shape, max_dims=5, allow_newaxis=True))]
    taken = np.empty(shape)[subscripts]
    assume(subscripts and taken.size)
    model, inputs = strided_slice(shape, subscripts, taken.shape)
    assert_same_arrays(run(model, inputs), [inputs[0][subscripts]])


@pytest.mark.parametrize(
    "subscripts",
    [np.s_[..., -1], np.s_[:, None, 1:, ::-1], np.s_[1, -99:99:2, 99:-99:-3], np.s_[..., None]],
)
def test_strided_slice_masks_equal_litert(subscripts):
    model, inputs = strided_slice((2, 5, 7), subscripts, np.empty((2, 5, 7))[subscripts].shape)
    assert_same_arrays(run(model, inputs), litert_reference(model, inputs))
