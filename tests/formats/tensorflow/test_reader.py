import sys
from collections import Counter

import numpy as np
import pytest

from nnkiln import InputError
from nnkiln.formats import tensorflow
from nnkiln.formats.selection import Selection
from nnkiln.ir.ops import Interpreter
from tests.support.corpus import corpus_path
from tests.support.graphdef import FLOAT, GraphBuilder
from tests.support.inception import inception_v3

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1, 2, 2, 3)).astype(np.float32)
PLAIN = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def read(content, **selection):
    content = content if isinstance(content, bytes) else content.content()
    return tensorflow.read(content, "model.pb", Selection(**selection))


def operators(graph):
    return Counter(node.op.name for node in graph.nodes)


@pytest.mark.parametrize("kind", ["fused", "old", "old_unscaled"])
def test_batch_normalization_folds_into_the_convolution(kind):
    weights, (gamma, beta, mean, variance) = RNG.normal(size=(3, 4)), RNG.uniform(0.5, 2, (4, 4))
    b = GraphBuilder()
    x = b.node("Conv2D", b.placeholder("x", (-1, 2, 2, 3)), weights[None, None], **PLAIN)
    if kind == "fused":
        x = b.node(
            "FusedBatchNorm", x, gamma, beta, mean, variance, epsilon=0.25, is_training=False
        )
    else:
        options = {"variance_epsilon": 0.25, "scale_after_normalization": kind == "old"}
        x = b.node("BatchNormWithGlobalNormalization", x, mean, variance, beta, gamma, **options)
    b.node("Relu", b.node("Identity", b.node("CheckNumerics", x)), name="y")
    b.graph.node.reverse()
    graph = read(b)
    assert (operators(graph), graph.outputs[0].name) == ({"CONV_2D": 1}, "y")
    gamma = 1 if kind == "old_unscaled" else gamma
    expected = np.maximum((X @ weights - mean) / np.sqrt(variance + 0.25) * gamma + beta, 0)
    np.testing.assert_allclose(Interpreter(graph).run([X])[0], expected, atol=1e-5)


def test_inception_is_cut_after_its_decoder_and_leaves_only_its_own_layers():
    content = inception_v3(width=1 / 32)
    assert tensorflow.recognises(content)
    graph = read(content, cut_inputs=("Mul:0",), cut_outputs=("softmax",))
    edges = [(each.name, each.shape) for each in (*graph.inputs, *graph.outputs)]
    assert edges == [("Mul", (1, 299, 299, 3)), ("softmax", (1, 1008))]
    layers = {"CONV_2D": 94, "CONCATENATION": 11, "AVERAGE_POOL_2D": 9, "MAX_POOL_2D": 5}
    assert operators(graph) == layers | {"RESHAPE": 1, "FULLY_CONNECTED": 1, "SOFTMAX": 1}
    with pytest.raises(InputError, match="as with --cut-inputs Mul"):
        read(content)
    with pytest.raises(InputError, match=r"open shape 1,\?,\?,3"):
        read(content, cut_inputs=("ExpandDims",))


@pytest.mark.parametrize(
    ("cut", "shape"), [("Mfcc", (1, 49, 10)), ("Reshape", (1, 490)), ("Reshape_1", (1, 49, 10, 1))]
)
def test_a_cut_after_the_audio_front_end_needs_no_shape(cut, shape):
    graph = read(corpus_path("models/tf/kws_ds_cnn_s_frozen.pb").read_bytes(), cut_inputs=(cut,))
    assert (graph.inputs[0].shape, graph.outputs[0].shape) == (shape, (1, 12))
    assert set(operators(graph)).isdisjoint({"ADD", "MUL", "RELU"})


def test_the_training_branch_goes_and_listed_constants_repeat_their_last_value():
    b = GraphBuilder()
    listed = b.constant([0.0, 0, 0])
    b.graph.node[-1].attr["value"].tensor.ClearField("tensor_content")
    b.graph.node[-1].attr["value"].tensor.float_val.extend([1, 2])
    switch = b.node("Switch", b.placeholder("x", X.shape), b.node("PlaceholderWithDefault", False))
    noise = b.node("RandomUniform", b.node("Shape", f"{switch}:1"), dtype=FLOAT)
    b.node("Mul", b.node("Merge", noise, b.node("Identity", switch)), listed)
    assert np.array_equal(Interpreter(read(b)).run([X])[0], X * [1, 2, 2])


def small(shape=X.shape, op="Relu", weights=(1, 1, 3, 2)):
    b = GraphBuilder()
    x = b.node("Conv2D", b.placeholder("x", shape), np.ones(weights), name="conv", **PLAIN)
    x = b.node("MaxPool", b.node(op, x, name="middle"), ksize=[1, 2, 2, 1], **PLAIN)
    b.node("Softmax", b.node("Reshape", b.node("Concat", 3, x, x), [1, -1]), name="y")
    return b


@pytest.mark.parametrize(
    ("graph", "selection", "message"),
    [
        (small(None), {}, "has no shape"),
        (small((1, -1, -1, 3)), {}, "--input-shape x="),
        (small(), {"input_shapes": {"x:0": (1, 5, 5, 3)}}, "cannot be 1,5,5,3"),
        (small(), {"cut_outputs": ("midle",)}, "Did you mean 'middle'"),
        (small(), {"cut_inputs": ("y",), "cut_outputs": ("conv",)}, "cannot be cut there"),
        (small(op="Lgamma"), {}, r"Lgamma: layer 3 \('middle'\)"),
        (small(op="VariableV2"), {}, "is not frozen"),
        (small(weights=(1, 1, 2, 2)), {}, r"Layer 2 \('conv'\): its weights do not suit"),
        (small((1, 2**20, 2**20, 3)), {}, "is too large"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(graph, selection, message):
    with pytest.raises(InputError, match=message):
        read(graph, **selection)


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.graph_pb2", None)
    with pytest.raises(InputError, match=r"nnkiln\[tf\]"):
        read(small())


def test_a_damaged_file_is_refused_or_gives_a_graph_that_runs():
    whole, refused = small().content(), 0
    damaged = [whole[:length] for length in range(0, len(whole), 3)]
    damaged += [
        whole[:n] + bytes([whole[n] ^ bits]) + whole[n + 1 :]
        for n in range(len(whole))
        for bits in (1, 6)
    ]
    for content in damaged:
        try:
            graph = read(content)
        except InputError:
            refused += 1
        else:
            Interpreter(graph).run([np.ones(each.shape, each.dtype) for each in graph.inputs])
    assert refused > len(damaged) / 2
