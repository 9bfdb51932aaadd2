"""Seeded float graphs: any rank, vast and tiny values, masks, and branches of whole numbers."""

import numpy as np

from nnkiln.formats import network as net
from nnkiln.formats.network import decompositions
from nnkiln.ir.ops import Axis
from tests.quantizer.models import conv, dense, float_graph

_UNARY = (
    *("ABS", "COS", "ELU", "FLOOR", "GELU", "HARD_SWISH", "LOGISTIC", "NEG", "RELU", "RELU6"),
    *("RELU_N1_TO_1", "ROUND", "SIGN", "SQUARE", "TANH"),
)
_BINARY = ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU")
_SHAPES = ((1, 12), (12,), (1, 4, 6), (1, 4, 4, 3), (2, 3, 2, 4), (1, 2, 3, 2, 2), (2,) * 6)


def random_model(seed):
    """A graph, samples for it, and options."""
    rng = np.random.default_rng(seed)
    shape = _pick(rng, _SHAPES)

    def build(x):
        values = [x]
        for x.network.position in range(rng.integers(2, 7)):
            step = _pick(rng, _STEPS)
            values.append(step(rng, _pick(rng, values[-2:] + values[-1:])))
        return (values[-1], values[-2])[: rng.integers(1, 3)]

    graph = float_graph(build, shape)
    layers = sorted({node.layers[-1] for node in graph.nodes})
    options = _pick(rng, [{}, {}, {"activations": "int16"}, {"weights": "int4"}]) | {
        "edges": _pick(rng, [None, None, None, "float", "uint8", "int16"]),
        "keep": {n: _pick(rng, ["int16", "float"]) for n in layers if rng.random() < 0.2},
    }
    return graph, rng.normal(size=(6, *shape)).astype(np.float32), options


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _axis(rng, x):
    return int(rng.integers(x.rank))


def _smaller(rng, x):
    """Values that broadcast against `x`."""
    if rng.random() < 0.5:
        return x.along(_axis(rng, x), slice(0, 1))
    return x.constant(rng.normal(size=[_pick(rng, [1, n]) for n in x.shape]))


def _weighted(rng, x):
    if x.rank != 4:
        return dense(x, int(rng.integers(1, 6)))
    return conv(x, x.shape[3] * 2, _pick(rng, [1, 3]), _pick(rng, [1, x.shape[3]]))


def _move(rng, x):
    axis = _axis(rng, x)
    return _pick(
        rng,
        [
            lambda: x.transpose(rng.permutation(x.rank).tolist()),
            lambda: x.along(axis, slice(None, None, _pick(rng, [-1, 2]))),
            lambda: x.along(axis, slice(x.shape[axis] // 2, None)),
            lambda: net.pad_axis(x, axis, 1, 1),
            lambda: net.concatenate([x, x], axis),
            lambda: net.take(x, rng.integers(x.shape[axis], size=3), axis),
            lambda: net.broadcast_to(x.along(axis, slice(0, 1)), x.shape),
            lambda: net.tile(x, [1 + (n == axis) for n in range(x.rank)]),
        ],
    )()


def _reduction(rng, x):
    axis = _axis(rng, x)
    if rng.random() < 0.15:
        return net.cumulative_sum(x, axis, False, False)
    name = _pick(rng, ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
    return net.reduce(name, x, [axis], True)


def _pool(rng, x):
    pool = _pick(rng, [net.max_pool, net.average_pool])
    return pool(x, [Axis(3, 2, 1, 1, 1)] * 2) if x.rank == 4 else x.reshape((1, 1, -1, x.shape[-1]))


def _attention(rng, x):
    scores = net.matmul(x, x.moveaxis(-1, -2)) if x.rank > 1 else x
    future = np.triu(np.ones(scores.shape[-2:], bool), 1).reshape(-1)[: scores.size]
    low = _pick(rng, [-1e4, -1e9, -np.inf])
    future = scores.constant(future.reshape(scores.shape[-2:]), bool)
    masked = _pick(rng, [net.where(future, low, scores), scores + np.where(future.data, low, 0)])
    return net.softmax(masked, -1)


def _whole_numbers(rng, x):
    dtype, axis = _pick(rng, [np.int64, np.int32]), _axis(rng, x)
    if rng.random() < 0.5:
        n = net.first_position("ARG_MAX", x, axis).unsqueeze(axis).astype(dtype)
    else:
        n = (net.apply("TANH", x) * 5).astype(dtype)
    for _ in range(rng.integers(1, 4)):
        n = _pick(
            rng,
            [
                lambda n: net.apply(_pick(rng, ["ABS", "NEG", "SIGN"]), n - 1),
                lambda n: net.apply(_pick(rng, ["FLOOR_DIV", "FLOOR_MOD", "DIV", "MUL"]), n, 3),
                lambda n: net.where(n > 1, n, 2),
                lambda n: net.reduce(_pick(rng, ["SUM", "REDUCE_MAX"]), n, [axis], True),
                lambda n: net.reduce("REDUCE_ANY", n.astype(bool), [axis], True).astype(dtype),
                lambda n: _move(rng, n > 0).astype(dtype),
                lambda n: _move(rng, n),
            ],
        )(n)
    if rng.random() < 0.3:
        indices = net.clip(n.reshape((-1,)), 0, x.shape[axis] - 1)
        return net.take(x, indices[:3], axis)
    return n.astype(np.float32) + net.reduce("MEAN", x, list(range(x.rank)))


_STEPS = (
    *[_weighted, _move, _whole_numbers] * 2,
    *(_reduction, _pool, _attention),
    *[lambda rng, x: net.apply(_pick(rng, _UNARY), x)] * 2,
    *[lambda rng, x: net.apply(_pick(rng, _BINARY), x, _smaller(rng, x))] * 2,
    lambda rng, x: x * _pick(rng, [1e-9, 1e-4, 300]) + _pick(rng, [0, 0, 50]),
    lambda rng, x: x / (net.apply("ABS", _smaller(rng, x)) + 1),
    lambda rng, x: net.apply("POW", net.apply("ABS", x) + 1, _pick(rng, [0.3, -2, 1.5])),
    lambda rng, x: net.where(x > _smaller(rng, x), x, _smaller(rng, x)),
    lambda rng, x: net.softmax(x, _axis(rng, x), logarithmic=rng.random() < 0.5),
    lambda rng, x: _pick(rng, [decompositions.erf, decompositions.arctan])(x),
)
