import numpy as np
import pytest

import nnkiln
from nnkiln.ir import ops
from nnkiln.ir.ops import Interpreter
from nnkiln.passes import canonicalize
from tests.support.agreement import assert_meaning_agrees, assert_same_arrays
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees
from tests.support.corpus import corpus_path
from tests.support.oracles import tflite_micro

SCALES = np.array([1, -1, -0.7, 1.3, -1e-9, 1, -1.1, 0.9]) * 1e-3


def layers(b, lowest):
    """Each kind of layer, with `lowest` among the weights of every channel."""
    x, outputs = b.input((1, 5, 6, 8)), []
    for layer, shape in ((b.conv, (8, 3, 3, 8)), (b.depthwise, (1, 3, 3, 8)), (b.dense, (8, 240))):
        weights = b.rng.integers(-127, 128, shape)
        weights[:, 0] = lowest
        size = () if layer == b.depthwise else (8,)
        outputs.append(layer(x, *size, weights=weights, weight_scales=SCALES))
    return [*outputs, b.conv(x, 3, 1, weight_scales=-1e-3, weights=lowest, activation="relu")]


@pytest.mark.parametrize("lowest", [-127, -128])
def test_negative_scales_equal_tflite_micro(lowest):
    b = Builder()
    outputs = layers(b, lowest)
    assert_meaning_agrees(b, *outputs)
    assert_compiled_agrees(b, *outputs)
    sums = [n for n in canonicalize(b.graph(*outputs)).nodes if isinstance(n.op, ops.WeightedSum)]
    assert min(min(node.op.requantization.multipliers) for node in sums) >= 0
    assert len(sums) == 4 or lowest == -128


def test_mcunet_equals_tflite_micro():
    path = corpus_path("cases/mcunet/mcunet_imagenet.tflite")
    graph = nnkiln.load(path).graph
    inputs = [np.random.default_rng(0).integers(-128, 128, graph.inputs[0].shape, np.int8)]
    expected = tflite_micro(path.read_bytes(), inputs)
    assert_same_arrays(Interpreter(canonicalize(graph)).run(inputs), expected)
