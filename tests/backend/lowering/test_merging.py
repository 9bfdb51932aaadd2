"""A mask joins its softmax, and a layer normalization is one step, with TFLite Micro's bits."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnkiln
from tests.execute.toolchains.installed import need, runnable
from tests.support.agreement import assert_same_arrays
from tests.support.oracles import tflite_micro
from tests.support.stored import StoredModel, load
from tests.support.sweeps import quick
from tests.support.targets import TUNED

GCC = "arm-none-eabi-gcc"
BUILDS = [(target, "speed", None) for target in ("portable", *TUNED) if target != "x86-64-vnni"]
BUILDS += [(target, "flash", cc) for target in ("cortex-m4", "cortex-m55") for cc in (None, GCC)]
QUICK = [(target, "speed", None) for target in ("portable", "cortex-m4", "cortex-m55")]
each_build = pytest.mark.parametrize(("target", "goal", "cc"), quick(BUILDS, *QUICK))


def steps_of_exact_build(built, inputs, target, goal="speed", cc=None):
    runnable(target)
    options = {"optimize": goal, "cc": cc and need(cc), "cflags": "-Wall -Wextra -Werror"}
    build = nnkiln.compile(load(built.tflite()), target, **options)
    with build.open() as device:
        assert_same_arrays(device.run(*inputs), tflite_micro(built.tflite(), inputs))
    return build.program.plan.tasks


def spread(rng, shape):
    """Rows from nearly constant to saturated, round any mean."""
    rows = np.prod(shape[:-1])
    values = rng.normal(size=(rows, shape[-1])) * np.geomspace(0.2, 200, rows)[:, None]
    values += rng.uniform(-140, 140, (rows, 1))
    values[:2] = [[127], [-128]]
    values[:2, 0] = -128, 127
    return np.clip(np.rint(values), -128, 127).astype(np.int8).reshape(shape)


def masked_softmax(g, shape, mask, mask_first=False, scale=0.125):
    scores = g.input(shape, "int8", 0.125, 20)
    operands = [scores, g.constant(mask.astype(np.int8), 0.25, 127)][:: -1 if mask_first else 1]
    seen = g.tensor(shape, "int8", scale, 20)
    g.layer("ADD", operands, seen, options=schema.AddOptionsT())
    shares = g.tensor(shape, "int8", 1 / 256, -128)
    g.outputs.append(g.layer("SOFTMAX", [seen], shares, options=schema.SoftmaxOptionsT(beta=1)))


def normalization(g, rng, shape, zeros, gains=True, centred_scale=0.1):
    """With the zero points of its input, its mean and their difference; or of its input alone."""
    values, count = g.input(shape, "int8", 0.1, zeros[0]), shape[-1]
    if len(zeros) > 1:
        mean = g.tensor((*shape[:-1], 1), "int8", 0.1, zeros[1])
        axis, options = g.constant(np.int32([3])), schema.ReducerOptionsT(keepDims=True)
        g.layer("MEAN", [values, axis], mean, options=options)
        centred = g.tensor(shape, "int8", centred_scale, zeros[2])
        values = g.layer("SUB", [values, mean], centred, options=schema.SubOptionsT())
    unit = g.tensor(shape, "int8", 1 / 128, 0)
    result = g.layer("L2_NORMALIZATION", [values], unit, options=schema.L2NormOptionsT())
    if gains:
        weights = g.constant(rng.integers(-127, 128, (1, 1, 1, count), np.int8), 0.02)
        scales = (0.02 * np.geomspace(0.02, 1, count)).astype(np.float32)
        bias = g.constant(rng.integers(-4000, 4000, count, np.int32), 0.02 / 128)
        for tensor, each, axis in ((weights, scales, 3), (bias, scales / 128, 0)):
            g.tensors[tensor].quantization = schema.QuantizationParametersT(
                scale=each.tolist(), zeroPoint=[0] * count, quantizedDimension=axis
            )
        options = schema.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1)
        result = g.tensor(shape, "int8", 0.005, int(rng.integers(-128, 128)))
        g.layer("DEPTHWISE_CONV_2D", [unit, weights, bias], result, options=options)
    g.outputs.append(result)


@each_build
def test_a_mask_that_shows_or_hides_joins_its_softmax(target, goal, cc):
    built, rng, inputs = StoredModel(), np.random.default_rng(0), []
    g = built.subgraph()
    for shape, rows in (((1, 3, 9, 9), 9), ((2, 2, 16, 16), 16), ((6, 3), 1), ((1, 5, 149), 5)):
        shown = rng.random((rows, shape[-1])) < np.linspace(0.7, 0, rows)[:, None]
        masked_softmax(g, shape, np.where(shown, 127, -128), mask_first=rows == 16)
        inputs.append(spread(rng, shape))
    tasks = steps_of_exact_build(built, inputs, target, goal, cc)
    assert [task.step.op.name for task in tasks] == ["softmax"] * 4


@each_build
def test_a_layer_normalization_is_one_step(target, goal, cc):
    built, rng, inputs = StoredModel(), np.random.default_rng(1), []
    g = built.subgraph()
    for shape, zeros, gains in (
        ((1, 40, 1, 32), (5, 5, -3), True),
        ((1, 1, 30, 7), (-128, -128, 126), True),
        ((2, 3, 5, 149), (127, 127, -126), True),
        ((1, 40, 1, 2), (0, 90, -20), False),
        ((1, 20, 1, 48), (-9,), True),
    ):
        normalization(g, rng, shape, zeros, gains)
        inputs.append(spread(rng, shape))
    tasks = steps_of_exact_build(built, inputs, target, goal, cc)
    assert [task.step.op.name for task in tasks] == ["l2_normalization"] * 5


def test_sums_that_rescale_or_shift_stay_steps_of_their_own():
    built, rng = StoredModel(), np.random.default_rng(2)
    g = built.subgraph()
    masked_softmax(g, (4, 6), np.where(np.tri(4, 6), 127, -128), scale=0.13)
    masked_softmax(g, (4, 6), np.where(np.tri(4, 6), 127, 100))
    normalization(g, rng, (1, 9, 1, 8), (0, 0, 0), False, centred_scale=0.11)
    normalization(g, rng, (1, 9, 1, 8), (-100, 100, 0), False)
    inputs = [spread(rng, g.tensors[each].shape) for each in g.inputs]
    tasks = steps_of_exact_build(built, inputs, "cortex-m4")
    assert [task.step.op.name for task in tasks].count("add") == 4
