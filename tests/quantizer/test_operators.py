"""Every kind of layer, quantized, runs in LiteRT and TFLite Micro and stays near its float self.

Rounding a normal variable to 8 bits over +-4 deviations is a 1% error, so a few layers stay within
5%. With 16 bits only the weights' 0.5% a layer remains.
"""

import numpy as np
import pytest

import nnkiln
from nnkiln.formats import network as net
from nnkiln.ir import ops
from nnkiln.ir.ops import Axis
from tests.quantizer.models import (
    IMAGE,
    as_model,
    conv,
    dense,
    draw,
    error,
    float_graph,
    layer_names,
    run,
    run_float,
)
from tests.support.oracles import litert_reference, tflite_micro

SAMPLES = draw(4, *IMAGE)
LIMITS = {"int8": 0.05, "int16": 0.015}
HALVING = [Axis(2, 2)] * 2


def normalized(x):
    centred = x - net.reduce("MEAN", x, [-1], True)
    return centred / net.apply("SQRT", net.reduce("MEAN", centred * centred, [-1], True) + 1e-5)


def attention(x):
    rows = x.reshape((1, 4, 36))
    keys = dense(rows, 8, seed=1).transpose((0, 2, 1))
    return net.matmul(net.softmax(net.matmul(dense(rows, 8), keys) / 4, -1), rows)


def transposed(x, axis):
    return net.convolve_transposed(x, x.constant(draw(3, axis.taps, axis.taps, 4)), [axis] * 2)


def unary(name, **options):
    return lambda x: net.apply(name, x, **options)


INTEGER = {
    **{name: unary(name) for name in ("RELU", "RELU6", "LOGISTIC", "TANH", "HARD_SWISH")},
    **{name: unary(name) for name in ("NEG", "SQUARE", "GELU", "RELU_N1_TO_1")},
    "convolutions": lambda x: conv(net.apply("RELU", conv(x, 8)), 8, groups=8),
    "groups": lambda x: conv(x, 6, groups=2),
    "dense": lambda x: net.softmax(dense(x.reshape((1, -1))), -1),
    "dense_rows": lambda x: net.apply("RELU6", dense(x)),
    "transposed": lambda x: net.apply("RELU", transposed(x, Axis(4, 2, 1, 1, 1))),
    "transposed_uneven": lambda x: transposed(x, Axis(3, 2, 1, 1, 0)),
    "leaky": unary("LEAKY_RELU", parameter=0.1),
    "prelu": lambda x: net.apply("PRELU", x, draw(4) / 2),
    "silu": lambda x: x * net.apply("LOGISTIC", x),
    "arithmetic": lambda x: (3 - x * conv(x)) / 7 + x,
    "normalization": lambda x: (x * np.float32([1, 2, 3, 4])) + draw(4),
    "power": lambda x: net.apply("POW", x, 2),
    "sum_of_three": lambda x: net.apply("ADD_N", x, conv(x), conv(x, seed=1)),
    "clip": lambda x: net.clip(x, -0.5, 2),
    "maximum": lambda x: net.apply("MAXIMUM", x, conv(x)),
    "pools": lambda x: net.average_pool(net.max_pool(x, [Axis(3, 2, 1, 1, 1)] * 2), HALVING),
    "average_uneven": lambda x: net.average_pool(x + 1, [Axis(3, 2, 1, 1, 1)] * 2),
    "global_pool": lambda x: net.average_pool(x, [Axis(6)] * 2),
    "mean": lambda x: net.reduce("MEAN", x, [1, 2]),
    "sum": lambda x: net.reduce("SUM", x, [3]),
    "padding": lambda x: net.pad(net.pad_axis(x, 1, 1, 0), [(0, 0), (0, 0), (1, 2), (0, 0)], 9),
    "moves": lambda x: x[:, ::2, 1:].transpose((0, 3, 2, 1)).reshape((4, -1)),
    "many_axes": lambda x: x.reshape((2, 3, 1, 2, 3, 2, 2)).transpose((5, 6, 2, 3, 0, 1, 4)),
    "many_parts": lambda x: net.concatenate([x[:, n % 5 : n % 5 + 1] for n in range(19)], -1),
    "unlike_parts": lambda x: net.concatenate([x, net.apply("LOGISTIC", x), x * 3], 1),
    "constant_part": lambda x: net.concatenate([x.constant(draw(1, 1, 6, 4) * 3), x], 1),
    "tile": lambda x: net.tile(x, (1, 2, 1, 3)),
    "broadcast": lambda x: net.broadcast_to(x[:, :1], IMAGE),
    "nearest": lambda x: x.moved(ops.ResizeNearest((12, 12), False, False)),
    "attention": attention,
    "shared_input": lambda x: tuple(
        net.apply(name, x) for name in ("RELU", "RELU6", "TANH", "LOGISTIC", "HARD_SWISH", "NEG")
    ),
    "two_outputs": lambda x: (y := conv(x), net.apply("RELU", y), x),
}
INTEGER_IN_8_BITS = {
    **{name: unary(name) for name in ("ABS", "ELU")},
    "bilinear": lambda x: x.moved(ops.ResizeBilinear((12, 12), False, True)),
    "depth": lambda x: x.moved(ops.DepthToSpace(2)).moved(ops.SpaceToDepth(3)),
    "gather": lambda x: net.take(x, np.array([[3, 0], [1, 1]]), 2),
    "mirror": lambda x: x.moved(ops.MirrorPad(((0, 0), (1, 1), (2, 0), (0, 0)), False)),
    "greatest": lambda x: net.reduce("REDUCE_MAX", x, [1]) - net.reduce("REDUCE_MIN", x, [2]),
    "log_softmax": lambda x: net.softmax(x, -1, logarithmic=True),
    "squared_difference": lambda x: net.apply("SQUARED_DIFFERENCE", x, conv(x)),
    "layer_normalization": lambda x: dense(normalized(dense(x, 16))),
}
PARTLY_FLOAT = {
    "sine": lambda x: conv(net.apply("SIN", conv(x)).transpose((0, 2, 1, 3))),
    "exponential": lambda x: net.apply("EXP", x / 4),
}
CASES = INTEGER | INTEGER_IN_8_BITS | PARTLY_FLOAT


@pytest.mark.parametrize("activations", LIMITS)
@pytest.mark.parametrize("name", CASES)
def test_both_runtimes_run_the_file_and_stay_near_the_float_model(name, activations):
    graph = float_graph(CASES[name])
    result = nnkiln.quantize(as_model(graph), SAMPLES, activations=activations)
    expected = run_float(graph, SAMPLES)
    for oracle in (litert_reference, tflite_micro):
        for pair in zip(run(result.content, SAMPLES, oracle), expected, strict=True):
            assert error(*pair) < LIMITS[activations]
    whole = name in INTEGER or (name in INTEGER_IN_8_BITS and activations == "int8")
    assert ("DEQUANTIZE" not in layer_names(result.content)) == whole
    assert any("stay in floats" in each for each in result.report()["warnings"]) != whole
