"""Chains of moves, folds and functions, whose copies elision and fusion then rearrange."""

import contextlib

import numpy as np
import pytest

from nnkiln.ir import Tensor, ops
from nnkiln.ir.ops.reduction_formulas import REDUCTIONS, running_sum
from nnkiln.ir.ops.scaled_functions import Call
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees
from tests.support.oracles import litert_reference

MOST_ELEMENTS = 1500


def moved(b, op, *inputs):
    (shape,) = op.shapes(inputs)
    if not 0 < np.prod(shape) <= MOST_ELEMENTS:
        raise ValueError("too large")
    return b.node(op, inputs, Tensor("moved", shape, inputs[0].dtype, inputs[0].quantization))


def step(b, x):
    """Apply one random layer to an image, giving an image."""
    rng = b.rng
    axis, size = int(rng.integers(4)), tuple(rng.integers(1, 9, 2).tolist())
    margins = tuple(map(tuple, rng.integers(0, 3, (2, 2)).tolist()))
    call = Call((x,), x)
    choices = [
        lambda: moved(b, ops.DepthToSpace(2), x),
        lambda: moved(b, ops.SpaceToDepth(2), x),
        lambda: moved(b, ops.SpaceToBatch((2, 1), margins), x),
        lambda: moved(b, ops.BatchToSpace((1, 2), ((0, 0), margins[1])), x),
        lambda: moved(b, ops.MirrorPad(((0, 0), *margins, (0, 0)), True), x),
        lambda: moved(b, ops.Tile(tuple(rng.integers(1, 3, 4).tolist())), x),
        lambda: moved(b, ops.ResizeNearest((2 * x.shape[1], 2 * x.shape[2])), x),
        lambda: moved(b, ops.ResizeNearest(size), x),
        lambda: moved(b, ops.ResizeBilinear(size), x),
        lambda: moved(b, ops.Gather(axis), x, indices(rng.integers(0, x.shape[axis], 2))),
        lambda: moved(
            b, ops.AlongAxes("REDUCE_MAX", REDUCTIONS["REDUCE_MAX"](call, 0), (axis,), True), x
        ),
        lambda: moved(b, ops.Concatenation(axis), x, x),
        lambda: b.transpose(x, rng.permutation(4).tolist()),
        lambda: b.slice(x, np.s_[:, ::-1, ::2]),
        lambda: b.function("LEAKY_RELU", x, parameter=0.5),
    ]
    if x.dtype.kind == "f":
        running = ops.AlongAxes("CUMSUM", running_sum(call, False), (axis,), reverse=True)
        choices += [
            lambda: moved(b, running, x),
            lambda: moved(b, ops.Softmax(1.0, 0, 0), x),
            lambda: moved(b, ops.Sub(ops.Activation.NONE, None), x, b.slice(x, np.s_[:, :1])),
        ]
    else:
        choices += [lambda: b.mul(x, b.slice(x, np.s_[:, :, :1])), lambda: b.conv(x, 4)]
    return choices[rng.integers(len(choices))]()


def indices(values):
    return Tensor("indices", values.shape, np.dtype(np.int32), data=values.astype(np.int32))


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(4, 24))]
)
def test_random_chains_equal_litert(seed):
    b, outputs = Builder(seed), []
    for dtype in (np.int8, np.float32):
        tensors = [b.input((2, 4, 6, 4), dtype=dtype)]
        while len(tensors) < 12:
            with contextlib.suppress(ValueError):  # The layer does not suit this shape.
                tensors.append(step(b, tensors[-1]))
        outputs += [tensors[b.rng.integers(1, 11)], tensors[-1]]
    optimize = ("speed", "ram")[seed % 2]
    assert_compiled_agrees(b, *outputs, oracle=litert_reference, optimize=optimize)
