"""Every row of the table of functions, in every type, against an oracle and through C."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats import tflite
from nnkiln.formats.tflite.operators import IMPORTERS
from nnkiln.ir import Quantization
from nnkiln.ir.ops import Interpreter
from nnkiln.ir.ops.functions import EVERY_TYPE, FUNCTIONS
from nnkiln.support.errors import InputError
from tests.support.cases import (
    Case,
    assert_cases_agree,
    drawn,
    fed,
    fixed,
    in_floats,
    like,
    model_of,
    result,
    targets_for,
    tensor,
)
from tests.support.oracles import litert_reference
from tests.support.sweeps import quick

TYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "bool")
POSITIVE = ("LOG", "RSQRT", "SQRT", "POW")
DIVIDING = ("DIV", "FLOOR_DIV", "FLOOR_MOD")
FUSING = ("ADD", "SUB", "MUL", "DIV")
BINARY = ("ADD", "SUB", "MUL", *(name for name, row in FUNCTIONS.items() if row.operands == 2))


def takes(name, dtype):
    return any(given == dtype for given, _ in IMPORTERS[name].types)


def spread(rng, dtype, count, reach=4.0):
    """An input that has every 8-bit value, or both ends and some of the rest."""
    source = drawn(rng, (count,), dtype, reach)
    if source.quantization:
        limits = np.iinfo(dtype)
        source.value[:] = np.linspace(limits.min, limits.max, count).round()
    return source


def reshaped(source, shape):
    return replace(source, shape=shape, value=source.value.reshape(shape))


def unary_cases(rng, dtype, count=1500):
    for name, row in FUNCTIONS.items():
        if row.operands != 1 or not takes(name, dtype):
            continue
        x = spread(rng, dtype, 256 if np.dtype(dtype).itemsize == 1 else count, rng.uniform(2, 12))
        y = result(rng, x.shape, dtype, 6)
        if name in POSITIVE:
            x.value[:] = np.maximum(x.value, x.zero_point + 1) if x.quantization else abs(x.value)
        if name in ("LOGISTIC", "TANH") and x.quantization:
            limits, signed = np.iinfo(dtype), name == "TANH" or dtype == "int16"
            steps = 2 ** (limits.bits - signed)
            y = tensor(x.shape, dtype, 1 / steps, limits.min + steps * signed)
        variants = {
            "LEAKY_RELU": [schema.LeakyReluOptionsT(alpha) for alpha in (0.1, 1.7, -0.4)],
            "GELU": [schema.GeluOptionsT(approximate) for approximate in (False, True)],
        }
        for options in variants.get(name, [None]):
            yield Case(name, [x], [like(y)], options)


def binary_cases(rng, dtype, count=48):
    for name in BINARY:
        if not takes(name, dtype):
            continue
        compares = name in FUNCTIONS and FUNCTIONS[name].compares
        a = reshaped(spread(rng, dtype, count), (1, count, 1))
        b = reshaped(spread(rng, dtype, count), (1, 1, count))
        y = result(rng, (1, count, count), dtype, 6)
        if name in ("MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD") or (
            compares and dtype == "int16"
        ):
            b, y = replace(b, quantization=a.quantization), like(a, y.shape)
        if name in DIVIDING:
            b.value[b.value == (b.zero_point if name == "DIV" else 0)] += 3
        if name == "DIV" and a.quantization:
            # On the smallest dividends the references shift by more than 31 bits.
            a.value[abs(a.value.astype(int) - a.zero_point) < 16] = a.zero_point + 16
        if name in POSITIVE:
            a.value[:] = abs(a.value)
        if name == "PRELU":
            a = replace(a, shape=y.shape, value=np.broadcast_to(a.value, y.shape))
            b = fixed(
                reshaped(spread(rng, "int8" if dtype == "int16" else dtype, count, 1), (count,))
            )
        if compares:
            y = tensor(y.shape, "bool")
            if not a.quantization:
                b.value.flat[::2] = a.value.flat[::2]
        for activation in range(4 if name in FUSING else 1):
            options = (
                getattr(schema, f"{name.title()}OptionsT")(activation) if name in FUSING else None
            )
            yield Case(name, [a, b], [like(y)], options)


def other_cases(rng, dtype):
    a = drawn(rng, (2, 1, 5), dtype)
    b = replace(drawn(rng, (3, 5), dtype), quantization=a.quantization)
    yield Case("SELECT_V2", [drawn(rng, (2, 3, 1), "bool"), a, b], [like(a, (2, 3, 5))])
    if takes("ADD_N", dtype):
        parts = [
            fed(drawn(rng, (3, 40), dtype).value, dtype, a.quantization and 0.03) for _ in range(4)
        ]
        yield Case("ADD_N", parts, [result(rng, (3, 40), dtype, 9)])


def cast_cases(rng):
    for given in EVERY_TYPE:
        for made in EVERY_TYPE:
            values = (
                rng.uniform(0, 120, 9) if given == "float32" else rng.integers(-(2**40), 2**40, 9)
            )
            values[0] = 0
            x = fed(values, given)
            # C, and so the reference, leaves the value of NumPy's conversion for all of these.
            yield Case("CAST", [x], [tensor((9,), made)], oracle=[x.value.astype(made)])


WRONG_IN_TFLITE_MICRO = {
    ("RELU6", "int8"),  # It ignores the output's scale.
    ("RELU6", "int16"),
    ("ADD", "int32"),  # It ignores the activation.
    ("GREATER", "int16"),
}


def with_oracle(case):
    key = (case.operator, case.inputs[0].dtype.name)
    if key in WRONG_IN_TFLITE_MICRO:
        return replace(case, oracle=litert_reference)
    return in_floats(case) if key == ("FLOOR_DIV", "int64") else case


@pytest.mark.parametrize("dtype", quick(TYPES, "float32", "int16"))
@pytest.mark.parametrize("family", [unary_cases, binary_cases])
def test_every_function_equals_its_oracle(family, dtype):
    rng = np.random.default_rng(0)
    cases = [*family(rng, dtype), *(other_cases(rng, dtype) if family is unary_cases else ())]
    assert_cases_agree(map(with_oracle, cases), targets_for(dtype))


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(1, 13))
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantized_functions_equal_their_oracles_at_many_scales(dtype, seed):
    rng = np.random.default_rng(seed)
    cases = [*unary_cases(rng, dtype), *binary_cases(rng, dtype, 256), *other_cases(rng, dtype)]
    assert_cases_agree(map(with_oracle, cases), targets=["portable"])


@pytest.mark.parametrize("seed", range(3))
def test_int16_meanings_round_as_their_oracles_do_on_every_value(seed):
    rng = np.random.default_rng(seed)
    cases = [*unary_cases(rng, "int16", 2**16), *binary_cases(rng, "int16", 256)]
    assert_cases_agree(map(with_oracle, cases), targets=())


def test_casts_between_all_types_wrap_and_truncate():
    assert_cases_agree(cast_cases(np.random.default_rng(0)), targets=["cortex-m4"])


def test_what_the_reference_leaves_undefined_has_a_stated_value():
    lowest, highest = -(2**31), 2**31 - 1
    a, b = fed([7, lowest, lowest, highest], "int32"), fed([0, -1, 1, highest], "int32")
    wild = fed([np.nan, np.inf, -1e20, -128.9, 127.9], "float32")
    top, bottom = fed([5, -5, 0, 1, -1], "int8", 0.5), fed([0, 0, 0, 100, 100], "int8", 0.5)
    expectations = [
        ("DIV", [a, b], like(a), [0, lowest, lowest, 1]),
        ("FLOOR_DIV", [a, b], like(a), [0, lowest, lowest, 1]),
        ("FLOOR_MOD", [a, b], like(a), [7, 0, 0, 0]),
        ("ADD", [a, b], like(a), [7, highest, lowest + 1, -2]),
        ("MUL", [a, b], like(a), [0, lowest, lowest, 1]),
        ("NEG", [a], like(a), [-7, lowest, lowest, -highest]),
        ("CAST", [wild], tensor((5,), "int8"), [0, 127, -128, -128, 127]),
        ("CAST", [wild], tensor((5,), "int32"), [0, highest, lowest, -128, 127]),
        ("CAST", [wild], tensor((5,), "uint64"), [0, 2**64 - 1, 0, 0, 127]),
        ("DIV", [top, bottom], like(top), [127, -128, 0, 0, 0]),
    ]
    assert_cases_agree(
        Case(name, inputs, [y], oracle=[np.array(values, y.dtype)])
        for name, inputs, y, values in expectations
    )


def test_add_n_counts_each_zero_point_once():
    parts = [fed([10, 20, -30], "int8", 0.5, 10) for _ in range(3)]
    expected = np.array([0, 15, -60], np.int8) + 4
    assert_cases_agree([Case("ADD_N", parts, [tensor((3,), "int8", 1, 4)], oracle=[expected])])


def test_prelu_and_select_take_computed_operands_of_one_shape():
    rng = np.random.default_rng(0)
    x, slopes = drawn(rng, (4, 6), "int8"), drawn(rng, (4, 6), "int8", 1)
    a, b = drawn(rng, (4, 6), "float32"), drawn(rng, (4, 6), "float32")
    assert_cases_agree(
        [
            Case("PRELU", [x, slopes], [result(rng, x.shape, "int8")]),
            Case("SELECT", [drawn(rng, x.shape, "bool"), a, b], [like(a)]),
        ]
    )


def test_quantize_and_dequantize_convert_between_all_widths():
    rng, cases = np.random.default_rng(0), []
    for given, made in IMPORTERS["QUANTIZE"].types:
        x, y = spread(rng, given, 256), result(rng, (256,), made, 3)
        x = fed(x.value * 40, given, 1e-4, 9) if given == "int32" else x
        y = tensor(y.shape, made, 1e-6, -5) if made == "int32" else y
        cases.append(Case("QUANTIZE", [x], [y]))
    for given in ("int8", "uint8", "int16"):
        cases.append(Case("DEQUANTIZE", [spread(rng, given, 256)], [tensor((256,), "float32")]))
    assert_cases_agree(cases)


def test_dequantized_constants_may_be_float16_or_have_a_scale_for_each_row():
    x = fed(np.zeros((2, 2)), "float32")
    halves = fixed(fed([[0.5, -3], [65504, 0.125]], "float16"))
    rows = replace(
        fixed(fed([[1, 2], [3, 4]], "int8")), quantization=Quantization((2, 0.5), (1, 0))
    )
    for constant, values in ((halves, halves.data), (rows, [[0, 2], [1.5, 2]])):
        between, y = like(x), like(x)
        layers = [Case("DEQUANTIZE", [constant], [between]), Case("ADD", [x, between], [y])]
        model, inputs = model_of(layers, [y])
        assert (
            Interpreter(tflite.read(model, "model")).run(inputs)[0].tolist()
            == np.array(values).tolist()
        )


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("LOGISTIC", [fed([1], "int8")], "has no scale"),
        ("MAXIMUM", [fed([1], "int32"), fed([1], "float32")], "mixes int32 and float32"),
        ("MUL", [fed([1], "int16", 1, 3)] * 2, "int16 with a zero point"),
        ("DIV", [fed([1, 2], "int32"), fed([1, 2, 3], "int32")], "cannot be broadcast"),
        ("SIN", [fed([1], "int32")], "SIN on int32"),
        ("ADD_N", [fed([1], "int32")] * 101, "more than 100 inputs"),
    ],
)
def test_unsuitable_operands_are_refused_by_name(name, inputs, message):
    with pytest.raises(InputError, match=message):
        tflite.read(model_of([Case(name, inputs, [like(inputs[0])])])[0], "model")
