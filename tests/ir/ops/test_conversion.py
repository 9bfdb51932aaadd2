import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nnkiln.ir.ops import Interpreter
from tests.support.agreement import assert_meaning_agrees
from tests.support.builder import Builder
from tests.support.oracles import litert_reference, tflite_micro
from tests.support.strategies import scales, zero_points

stored_types = st.sampled_from([np.int8, np.uint8])


def every_value(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype)


def shifted(zero_point, dtype):
    return zero_point + 128 + np.iinfo(dtype).min


@given(scales(), zero_points, stored_types)
def test_floats_beside_every_tie_quantize_as_in_the_reference(scale, zero_point, dtype):
    ties = ((np.arange(-260, 260) + 0.5) * scale).astype(np.float32)
    reals = np.stack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    b = Builder()
    x = b.input(reals.shape, dtype=np.float32)
    b.quantize(x, dtype=dtype, scale=scale, zero_point=shifted(zero_point, dtype))
    oracle = tflite_micro if dtype is np.int8 else litert_reference
    assert_meaning_agrees(b, inputs=[reals], oracle=oracle)


def test_wild_floats_saturate_and_nan_becomes_the_zero_point():
    b = Builder()
    b.quantize(b.input((5,), dtype=np.float32), scale=0.01, zero_point=7)
    reals = np.array([np.inf, -np.inf, 3e38, -1e12, np.nan], np.float32)
    assert Interpreter(b.graph()).run([reals])[0].tolist() == [127, -128, 127, -128, 7]


@given(scales(), scales(), zero_points, zero_points, stored_types, stored_types)
def test_requantizing_equals_the_reference(scale, new_scale, zero, new_zero, dtype, new_dtype):
    b = Builder()
    x = b.input((256,), dtype=dtype, scale=scale, zero_point=shifted(zero, dtype))
    b.quantize(x, dtype=new_dtype, scale=new_scale, zero_point=shifted(new_zero, new_dtype))
    oracle = litert_reference if dtype is new_dtype is np.uint8 else tflite_micro
    assert_meaning_agrees(b, inputs=[every_value(dtype)], oracle=oracle)


@given(scales(), zero_points, stored_types)
def test_dequantize_equals_tflite_micro(scale, zero_point, dtype):
    b = Builder()
    b.dequantize(b.input((256,), dtype=dtype, scale=scale, zero_point=shifted(zero_point, dtype)))
    assert_meaning_agrees(b, inputs=[every_value(dtype)])
