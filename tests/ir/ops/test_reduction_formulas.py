"""Reductions, running sums and normalizations, against an oracle and through C."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.tflite.draft import integers
from nnkiln.formats.tflite.operators import IMPORTERS
from tests.support.cases import (
    Case,
    assert_cases_agree,
    drawn,
    fed,
    like,
    result,
    targets_for,
    tensor,
)
from tests.support.sweeps import quick

TYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "bool")
REDUCERS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ALL", "REDUCE_ANY")


def takes(name, dtype):
    return any(given == dtype for given, _ in IMPORTERS[name].types)


def reduction_cases(rng, dtype):
    for name in REDUCERS:
        if not takes(name, dtype):
            continue
        for axes, keep in (((1, 2), True), ((-1,), False), ((0, 2), False), ((0, 1, 2, 3), False)):
            x = drawn(rng, (2, 3, 4, 5), dtype)
            if name == "REDUCE_PROD":
                x.value[:] = rng.choice([-1, 1, 1, 1, 1, 1, 1, 2], x.shape)
            if dtype == "bool":
                x.value[:] = (rng.random(x.shape) < 0.1) ^ (name == "REDUCE_ALL")
            shape = x.value.sum(axes, keepdims=keep).shape
            y = (
                like(x, shape)
                if name.startswith("REDUCE")
                else result(rng, shape, dtype, 2 if name == "MEAN" else 20)
            )
            yield Case(name, [x, integers("axes", axes)], [y], schema.ReducerOptionsT(keep))


def position_cases(rng, dtype):
    for name, options in (("ARG_MAX", schema.ArgMaxOptionsT), ("ARG_MIN", schema.ArgMinOptionsT)):
        if not takes(name, dtype):
            continue
        for axis, made in ((1, "int32"), (-1, "int64"), (0, "int32")):
            x = drawn(rng, (3, 9, 4), dtype)
            x.value[:, 5:] = x.value[:, :4]
            y = tensor(x.value.sum(axis).shape, made)
            kind = getattr(schema.TensorType, made.upper())
            yield Case(name, [x, integers("axis", axis)], [y], options(kind))


def running_cases(rng, dtype):
    if takes("CUMSUM", dtype):
        for axis, exclusive, reverse in ((1, 0, 0), (-1, 1, 0), (0, 0, 1), (1, 1, 1)):
            x = fed(drawn(rng, (3, 9, 4), dtype).value, dtype, 0.03 if dtype == "int8" else None)
            options = schema.CumsumOptionsT(exclusive, reverse)
            yield Case(
                "CUMSUM", [x, integers("axis", axis)], [result(rng, x.shape, dtype, 12)], options
            )


def normalization_cases(rng, dtype):
    if not takes("SOFTMAX", dtype):
        return
    for shape, reach in (
        ((40, 10), 3),
        ((2, 3, 70), 12),
        ((30, 2), 40),
        ((3, 1), 4),
        ((50, 3), 0.5),
    ):
        x = drawn(rng, shape, dtype, reach)
        lowest, byte = (0, False) if dtype == "float32" else (np.iinfo(dtype).min, dtype != "int16")

        def output(scale, zero_point, made=dtype, x=x):
            return tensor(x.shape, made, x.quantization and scale, zero_point)

        beta = schema.SoftmaxOptionsT(rng.choice([1.0, 0.6]))
        yield Case("SOFTMAX", [x], [output(1 / 256, lowest) if byte else output(2**-15, 0)], beta)
        if dtype == "int8":
            yield Case("SOFTMAX", [x], [output(2**-16, -(2**15), "int16")], beta)
        if dtype != "int16":
            yield Case("LOG_SOFTMAX", [x], [output(1 / 16, lowest + 255)])
            yield Case(
                "L2_NORMALIZATION", [x], [output(1 / 128, lowest + 128)], schema.L2NormOptionsT()
            )


FAMILIES = (reduction_cases, position_cases, running_cases, normalization_cases)


def all_cases(rng, dtype):
    for case in (case for family in FAMILIES for case in family(rng, dtype)):
        unknown = case.operator.startswith("ARG") and dtype in ("int16", "int64")
        yield replace(case, oracle=by_numpy(case)) if unknown else case


def by_numpy(case):
    (x, axis), find = case.inputs, np.argmax if case.operator == "ARG_MAX" else np.argmin
    return [find(x.value, axis.data.item()).astype(case.outputs[0].dtype)]


@pytest.mark.parametrize("dtype", quick(TYPES, "float32", "int16"))
def test_every_fold_equals_its_oracle(dtype):
    assert_cases_agree(all_cases(np.random.default_rng(0), dtype), targets_for(dtype))


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(1, 13))
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantized_folds_equal_their_oracles_at_many_scales(dtype, seed):
    assert_cases_agree(all_cases(np.random.default_rng(seed), dtype), targets=["portable"])


def test_long_sums_do_not_overflow():
    ones = fed(np.full((1, 100), 110), "int8", 0.5, 10)
    running = np.arange(1, 101, dtype=np.int8)[None] - 20
    level = fed(np.zeros((1, 5000)), "int8", 0.1)
    axis, beta = integers("axis", 1), schema.SoftmaxOptionsT(1)
    assert_cases_agree(
        [
            Case("CUMSUM", [ones, axis], [tensor(ones.shape, "int8", 50, -20)], oracle=[running]),
            Case(
                "SOFTMAX",
                [level],
                [tensor(level.shape, "int8", 2**-8, -128)],
                beta,
                [level.value + np.int8(-128)],
            ),
        ]
    )


def test_the_first_of_equal_extremes_is_taken_and_nan_is_passed_over():
    x = fed([[1, 3, 3], [np.nan, 2, 5], [np.nan] * 3, [-np.inf] * 3], "float32")
    expected = [np.array([1, 2, 0, 0], np.int32)]
    options = schema.ArgMaxOptionsT(schema.TensorType.INT32)
    assert_cases_agree(
        [Case("ARG_MAX", [x, integers("axis", 1)], [tensor((4,), "int32")], options, expected)]
    )
