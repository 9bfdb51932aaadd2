"""Faults that users of other tools have reported in layers with weights or windows."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnkiln
from nnkiln.formats import tflite
from tests.support import editing
from tests.support.builder import Builder
from tests.support.compiled import assert_close_enough, assert_compiled_agrees, load_built
from tests.support.oracles import litert_reference
from tests.support.targets import quick_on_m4
from tests.support.typed_layers import TypedBuilder

pytestmark = pytest.mark.parametrize("target", quick_on_m4(portable=True))


def run(model, target, *inputs):
    with nnkiln.compile(model, target).open() as device:
        return device.run(*inputs)


def test_dense_layers_with_many_scales_high_ranks_or_computed_weights(target):
    b = TypedBuilder()
    weights = b.input((5, 6), zero_point=-37)
    inputs = [b.input(shape) for shape in ((1, 6), (2, 3, 6), (2, 2, 3, 6))]
    outputs = [b.dense(x, 5, depth=6, keep_dims=keep) for x in inputs for keep in (False, True)]
    outputs.append(b.dense(inputs[1], 5, depth=6, weights=weights))
    assert_compiled_agrees(b, *outputs, target=target)


def test_awkward_windows_batches_groups_and_channel_counts(target):
    b = Builder()
    uneven, batched, row = b.input((1, 8, 7, 8)), b.input((2, 4, 4, 3)), b.input((1, 1, 50, 13))
    small = b.input((1, 4, 4, 8))
    outputs = [
        b.conv(uneven, 8, stride=2),
        b.depthwise(uneven, stride=2),
        b.conv(batched, 4),
        b.depthwise(batched),
        b.average_pool(batched),
        b.max_pool(batched),
        b.depthwise(b.input((1, 6, 6, 16)), (3, 1)),
        b.depthwise(b.inputs[-1], (1, 3)),
        b.conv(row, 5, (1, 3)),
        b.conv(row, 5, (1, 3), stride=4),
        b.conv(small, 8, 1, groups=2),
        b.conv(small, 300, 1),
        b.conv(small, 4, 1, stride=2),
    ]
    assert_compiled_agrees(b, *outputs, target=target)


def test_same_padding_with_unequal_strides_falls_below_and_to_the_right(target):
    """3 rows of 8 need one row of padding, which goes last; 2 columns of 7 need none."""
    b = Builder()
    x = b.input((1, 8, 7, 1), scale=1, zero_point=0)
    options = {"weights": 1, "weight_scales": 1, "bias": 0, "scale": 1, "zero_point": 0}
    b.conv(x, 1, stride=(3, 4), **options)
    (counts,) = run(load_built(b), target, np.ones(x.shape, np.int8))
    assert counts.reshape(3, 2).tolist() == [[9, 9], [9, 9], [6, 6]]


def test_transposed_convolutions_with_odd_padding_or_unequal_strides(target):
    b = TypedBuilder()
    x = b.input((1, 4, 4, 8))
    outputs = [b.transposed(x, 8, 4, 2, (8, 8)), b.transposed(x, 3, 3, (1, 3), (4, 12))]
    assert_compiled_agrees(b, *outputs, target=target)


def test_averages_round_and_do_not_overflow(target):
    b = TypedBuilder()
    large, pairs = b.image((1, 17, 18, 4), "int16"), b.input((1, 1, 4, 4))
    outputs = [b.average_pool(large, 17, stride=1), b.average_pool(pairs, (1, 2))]
    halves = np.repeat(np.int8([1, 2, -1, -2]), 4).reshape(pairs.shape)
    greatest, rounded = run(
        load_built(b, *outputs), target, np.full(large.shape, 32767, np.int16), halves
    )
    assert greatest.ravel().tolist() == [32767] * 8
    assert rounded.ravel().tolist() == [2] * 4 + [-2] * 4


def test_a_dense_input_may_start_at_any_address(target):
    b = Builder()
    x = b.input((1, 40))
    outputs = [b.dense(b.slice(x, np.s_[:, start : start + 32]), 4) for start in range(4)]
    assert_compiled_agrees(b, *outputs, target=target)


def test_float16_weights_behind_a_dequantize_layer(target):
    b = TypedBuilder()
    b.conv(b.image((1, 5, 5, 8), "float32"), 8, weight_type="float16")
    model = editing.unpack(b.tflite())
    graph = model.subgraphs[0]
    index = graph.operators[0].inputs[1]
    weights = graph.tensors[index]
    buffer = model.buffers[weights.buffer]
    buffer.data = buffer.data.view("<f4").astype("<f2").view(np.uint8)
    graph.tensors.append(schema.TensorT(weights.shape, schema.TensorType.FLOAT16, weights.buffer))
    weights.buffer = 0
    graph.operators.insert(0, schema.OperatorT(inputs=[len(graph.tensors) - 1], outputs=[index]))
    editing.set_operator(model, 0, "DEQUANTIZE")
    data, inputs = editing.pack(model), b.random_inputs()
    loaded = nnkiln.Model(load_built(b).path, tflite.read(data, "model.tflite"))
    assert_close_enough(run(loaded, target, *inputs), litert_reference(data, inputs))
