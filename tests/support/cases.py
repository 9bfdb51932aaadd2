"""Single layers, spelled as in a file, each with input values and an oracle of its own.

Many cases share one model, since each build takes about a second.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import nnkiln
from nnkiln.formats import tflite
from nnkiln.formats.tflite.draft import Draft
from nnkiln.ir import Quantization, Tensor
from nnkiln.ir.ops import Interpreter
from tests.support.oracles import litert_reference, tflite_micro

TARGETS = ("portable", "cortex-m4")

_MOST_CASES = 42
"""In one model. All their tensors are alive at once, and placing many more is slow."""


def targets_for(dtype):
    """Most types take the portable kernels on every target, so one build tests them."""
    return TARGETS if dtype in ("int8", "float32") else TARGETS[1:]


def first_oracle(model, inputs):
    """TFLite Micro, or LiteRT where that refuses the model."""
    try:
        return tflite_micro(model, inputs)
    except RuntimeError:
        return litert_reference(model, inputs)


@dataclass(frozen=True, eq=False)
class Fed(Tensor):
    """A model input, which carries the value that it will be given."""

    value: np.ndarray = None


def tensor(shape, dtype, scale=None, zero_point=0):
    quantization = scale and Quantization((float(np.float32(scale)),), (int(zero_point),))
    return Tensor("tensor", tuple(shape), np.dtype(dtype), quantization)


def fed(value, dtype, scale=None, zero_point=0):
    value = np.asarray(value).astype(dtype)
    quantization = tensor((), dtype, scale, zero_point).quantization
    return Fed("input", value.shape, value.dtype, quantization, value=value)


def fixed(source):
    """The same values as a constant."""
    return Tensor("constant", source.shape, source.dtype, source.quantization, source.value)


def like(source, shape=None):
    shape = source.shape if shape is None else tuple(shape)
    return Tensor("output", shape, source.dtype, source.quantization)


def quantization(rng, dtype, reach=4.0):
    """A scale and zero point for real values up to about `reach`, if the type takes them."""
    dtype = np.dtype(dtype)
    if dtype.name not in ("int8", "uint8", "int16"):
        return None, 0
    limits = np.iinfo(dtype)
    zero_point = 0 if dtype.itemsize == 2 else limits.min + rng.integers(64, 192)
    return reach * rng.uniform(0.7, 1.4) / 2 ** (limits.bits - 1), zero_point


def drawn(rng, shape, dtype, reach=4.0):
    """An input of random values. Those of wide integers are small, so that sums do not wrap."""
    dtype = np.dtype(dtype)
    if dtype.kind in "fb":
        values = rng.normal(0, reach / 2, shape)
        return fed(values > 0 if dtype.kind == "b" else values, dtype)
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if limits.bits < 32 else (max(limits.min, -999), 999)
    return fed(rng.integers(low, high + 1, shape), dtype, *quantization(rng, dtype, reach))


def result(rng, shape, dtype, reach=4.0):
    return tensor(shape, dtype, *quantization(rng, dtype, reach))


@dataclass(frozen=True)
class Case:
    operator: str
    inputs: list
    outputs: list
    options: object = None
    oracle: object = first_oracle
    """Or the expected outputs themselves, in a list."""

    def __str__(self):
        tensors = ", ".join(f"{t.dtype}{list(t.shape)}" for t in (*self.inputs, *self.outputs))
        return f"{self.operator} of {tensors}"

    def expected(self):
        return self.oracle if isinstance(self.oracle, list) else self.oracle(*model_of([self]))


def in_floats(case):
    """For a type that no oracle takes, on values that float32 holds exactly: run it in floats."""
    dtype = case.inputs[0].dtype

    def floated(source):
        if source.dtype != dtype:
            return source
        if isinstance(source, Fed):
            return fed(source.value, "float32")
        data = None if source.data is None else source.data.astype(np.float32)
        return Tensor(source.name, source.shape, np.dtype(np.float32), data=data)

    stand_in = replace(
        case, inputs=[*map(floated, case.inputs)], outputs=[*map(floated, case.outputs)]
    )
    pairs = zip(stand_in.expected(), case.outputs, strict=True)
    return replace(case, oracle=[values.astype(output.dtype) for values, output in pairs])


def model_of(cases, outputs=None):
    """Give a file's bytes, and its inputs' values."""
    draft = Draft()
    for case in cases:
        draft.add(case.operator, case.inputs, case.outputs, case.options)
    inputs = list(dict.fromkeys(t for case in cases for t in case.inputs if isinstance(t, Fed)))
    outputs = outputs or [output for case in cases for output in case.outputs]
    return draft.finish(inputs, outputs), [source.value for source in inputs]


def assert_equal(actual, expected, what):
    """Integers are equal. Each float is within 1e-5 of the larger of 1 and its own size."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), what
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, err_msg=what)
    else:
        np.testing.assert_array_equal(actual, expected, what)


def compiled(model, target, **options):
    path = Path("model.tflite")
    return nnkiln.compile(nnkiln.Model(path, tflite.read(model, path.name)), target, **options)


def assert_cases_agree(cases, targets=TARGETS):
    """Check the meaning, the meaning once written and read back, and the C on each target."""
    cases = list(cases)
    count = -(-len(cases) // _MOST_CASES)
    for first in range(count):
        _assert_model_agrees(cases[first::count], targets)


def _assert_model_agrees(cases, targets):
    model, inputs = model_of(cases)
    expected = [(str(case), values) for case in cases for values in case.expected()]
    graph = tflite.read(model, "model.tflite")
    runs = {"meaning": Interpreter(graph).run(inputs)}
    if all(output.data is None for output in graph.outputs):
        runs["rewritten"] = Interpreter(tflite.read(tflite.write(graph), "again")).run(inputs)
    for target in targets:
        with compiled(model, target).open() as device:
            runs[target] = device.run(*inputs)
    for run, outputs in runs.items():
        for (what, values), actual in zip(expected, outputs, strict=True):
            assert_equal(actual, np.asarray(values), f"{run}: {what}")
