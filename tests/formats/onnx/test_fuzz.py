"""A damaged file is refused with an InputError, or compiles, and runs as it declares."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, numpy_helper

import nnkiln
from nnkiln.execute.stimuli import random_samples
from nnkiln.formats.onnx import read
from nnkiln.formats.onnx.operators import IMPORTERS, SPELLED_OUT
from nnkiln.ir.ops import Interpreter
from tests.formats.onnx.test_drawn_operators import DRAWS
from tests.formats.onnx.test_quantized import UNITS, rounded
from tests.passes.test_floored_layers import residual
from tests.support.onnx_cases import node_cases
from tests.support.onnx_models import Sketch

EDGES = [0, 1, 2, 3, -1, -2, 7, 255, 2**15, 2**31, 2**62, -(2**63)]
REALS = [0, -1, 0.5, 1e-40, 1e30, np.inf, np.nan]

pytestmark = pytest.mark.filterwarnings("error")


def small_models():
    def between(unit):
        return lambda s: rounded(s, unit(s, rounded(s, s.input(1, 4, 6, 6), 0.025)), 0.05)

    for seed, build in enumerate([*DRAWS, *DRAWS, residual, *map(between, UNITS.values())]):
        build(s := Sketch(seed=seed))
        yield s.model()


def damage_bytes(rng, model):
    data = bytearray(model.SerializeToString())
    for position in rng.integers(len(data), size=rng.integers(1, 3)):
        data[position] = (
            rng.integers(256) if rng.integers(2) else data[position] ^ 1 << rng.integers(8)
        )
    return bytes(data)


def damage_structure(rng, original):
    """Keep the message sound, so as to reach the importers."""
    model = onnx.ModelProto.FromString(original.SerializeToString())
    graph = model.graph

    def pick(items):
        return items[int(rng.integers(len(items)))]

    node = pick(graph.node)
    names = ["", *(n.name for n in (*graph.input, *graph.initializer)), *pick(graph.node).output]
    match rng.integers(8):
        case 0:
            node.domain, _, node.op_type = pick(sorted({*IMPORTERS, *SPELLED_OUT})).rpartition(".")
            del node.attribute[: rng.integers(2) * 99]
        case 1:
            start = rng.integers(len(node.input) + 1)
            node.input[:] = [*node.input[:start], pick(names), *node.input[start + 1 :]]
        case 2 if node.attribute:
            attribute = pick(node.attribute)
            attribute.i, attribute.f = pick(EDGES), pick(REALS)
            if attribute.type == AttributeProto.INTS:
                attribute.ints[rng.integers(len(attribute.ints) + 1) :] = [
                    pick(EDGES)
                ] * rng.integers(1, 3)
        case 3 | 4 if graph.initializer:
            tensor = pick(graph.initializer)
            values = numpy_helper.to_array(tensor).copy()
            if rng.integers(3) and values.size:
                edge = np.array(pick(REALS if values.dtype.kind == "f" else EDGES))
                with np.errstate(all="ignore"):
                    values.flat[rng.integers(values.size)] = edge.astype(values.dtype)
            else:
                values = np.resize(values, rng.integers(0, 4, rng.integers(4)))
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        case 5 if graph.input:
            pick(graph.input).type.tensor_type.elem_type = rng.integers(1, 14)
        case 6:
            model.opset_import[0].version = rng.integers(6, 30)
        case _ if graph.input:
            dims = pick(graph.input).type.tensor_type.shape.dim
            del dims[rng.integers(len(dims) + 1) :]
            for length in rng.integers(1, 5, rng.integers(3)):
                dims.add(dim_value=length)
    return model.SerializeToString()


def outcome(data, compiles=False):
    try:
        graph = read(data, "model.onnx")
        if any(tensor.size > 10**4 for tensor in (*graph.sources, *graph.producers)):
            return "large"
        if compiles and len(graph.nodes) < 20:
            nnkiln.compile(nnkiln.Model(Path("model.onnx"), graph), "cortex-m4")
        for tensor, value in Interpreter(graph).trace(random_samples(graph, 1)[0]).items():
            assert (value.shape, value.dtype) == (tensor.shape, tensor.dtype)
    except nnkiln.InputError:
        return "refused"
    return "read"


def frozen_cases():
    """With all inputs but the first as constants, so that their values are damaged too."""
    cases = (case for case in node_cases() if case.in_scope and "expanded" not in case.name)
    return [case.with_constants(range(1, len(case.inputs))) for case in cases]


@pytest.mark.parametrize("damage", [damage_bytes, damage_structure])
@pytest.mark.parametrize(
    ("models", "count"),
    [
        (small_models, 120),
        pytest.param(frozen_cases, 600, marks=pytest.mark.sweep),
    ],
)
def test_mutations_never_give_a_traceback(models, damage, count, monkeypatch):
    monkeypatch.setattr("nnkiln.ir.ops.control.MOST_ROUNDS", 100)
    rng, originals = np.random.default_rng(count), list(models())
    damaged = (damage(rng, originals[n % len(originals)]) for n in range(count))
    outcomes = Counter(outcome(data, compiles=n % 8 == 0) for n, data in enumerate(damaged))
    assert outcomes["read"] and outcomes["refused"]


def test_every_truncation_is_refused():
    data = next(small_models()).SerializeToString()
    assert {outcome(data[:length]) for length in range(len(data))} == {"refused"}
