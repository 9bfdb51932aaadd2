"""A damaged file is refused with an InputError, or compiles, and runs as it declares."""

import struct
from collections import Counter

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import nnkiln
from nnkiln.execute.stimuli import random_samples
from nnkiln.formats.tflite.control import CONTROLS
from nnkiln.formats.tflite.operators import IMPORTERS
from nnkiln.ir.ops import Interpreter
from nnkiln.support.errors import InputError
from tests.support.editing import pack, set_operator, unpack
from tests.support.front_end import every_custom_operator
from tests.support.sampler import every_operator
from tests.support.stateful import every_kind_of_state
from tests.support.stored import load

EDGES = [0, 1, 2, 3, 4, -1, -2, 127, 128, 255, 2**15, 2**16, 2**31 - 1, -(2**31), 0x7F800000]
TYPES = [0, 1, 2, 3, 4, 6, 7, 9, 12, 13, 15, 17]

pytestmark = pytest.mark.filterwarnings("error")


def damage_bytes(rng, original):
    data = bytearray(original)
    for _ in range(rng.integers(1, 4)):
        position = int(rng.integers(len(data) - 4))
        match rng.integers(3):
            case 0:
                data[position] ^= 1 << rng.integers(8)
            case 1:
                data[position] = rng.integers(256)
            case 2:
                struct.pack_into("<i", data, position & ~3, rng.choice(EDGES))
    return bytes(data)


def damage_structure(rng, original):
    """Keep the flatbuffer sound, so as to reach the importers."""
    model = unpack(original)
    number = rng.integers(len(model.subgraphs)) * rng.integers(2)
    graph = model.subgraphs[number]
    position = rng.integers(len(graph.operators))
    layer, tensor = graph.operators[position], rng.choice(graph.tensors)
    match rng.integers(9):
        case 0:
            name = rng.choice(sorted({*IMPORTERS, *CONTROLS}))
            built_in = (name,) if name.isupper() else ("CUSTOM", name.split("'")[1])
            set_operator(model, position, *built_in, subgraph=number)
        case 1:
            inputs = [*layer.inputs, *rng.integers(-1, len(graph.tensors), 2)]
            layer.inputs = rng.choice(inputs, rng.integers(5)).astype(np.int32)
        case 2:
            tensor.shape = rng.integers(0, 5, rng.integers(6)).tolist()
        case 3:
            tensor.shape = [*rng.permutation(tensor.shape).tolist(), *[1] * rng.integers(2)]
        case 4:
            tensor.type, tensor.buffer = int(rng.choice(TYPES)), int(rng.integers(12))
        case 5:
            tensor.type = int(rng.choice(TYPES))
        case 6:
            owner, side = rng.choice([layer, graph]), rng.choice(["inputs", "outputs"])
            indices = list(getattr(owner, side))
            start = rng.integers(len(indices) + 1)
            indices[start : start + 1] = [rng.integers(len(graph.tensors))]
            setattr(owner, side, indices)
        case 7:
            damage_options(rng, layer)
        case 8:
            scale = 10.0 ** rng.uniform(-12, 6)
            tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[3])
    return pack(model)


def damage_options(rng, layer):
    if layer.customOptions is not None:
        options = flexbuffers.Loads(bytes(layer.customOptions))
        options[str(rng.choice(sorted(options)))] = int(rng.choice(EDGES))
        layer.customOptions = list(flexbuffers.Dumps(options))
    elif layer.builtinOptions:
        fields = vars(layer.builtinOptions)
        numbers = [name for name, value in fields.items() if isinstance(value, int | float)]
        for name in rng.permutation(numbers)[:1]:
            fields[name] = type(fields[name])(rng.integers(7))


def outcome(rng, data):
    try:
        model = load(data)
        graph = model.graph
        if any(tensor.size > 10**5 for tensor in (*graph.sources, *graph.producers)):
            return "large"
        nnkiln.compile(model, rng.choice(["portable", "cortex-m4"]))
        for tensor, value in Interpreter(graph).trace(random_samples(graph, 1)[0]).items():
            assert (value.shape, value.dtype) == (tensor.shape, tensor.dtype)
    except InputError:
        return "refused"
    return "compiled"


@pytest.mark.parametrize("model", [every_operator, every_kind_of_state, every_custom_operator])
@pytest.mark.parametrize("damage", [damage_bytes, damage_structure])
@pytest.mark.parametrize("count", [60, pytest.param(3000, marks=pytest.mark.sweep)])
def test_mutations_never_give_a_traceback(model, damage, count, monkeypatch):
    monkeypatch.setattr("nnkiln.ir.ops.control.MOST_ROUNDS", 100)
    rng, original = np.random.default_rng(count), model().tflite()
    outcomes = Counter(outcome(rng, damage(rng, original)) for _ in range(count))
    assert outcomes["compiled"] and outcomes["refused"]


def test_every_truncation_is_refused():
    original = every_operator().tflite()
    rng = np.random.default_rng(0)
    # The last bytes are a string's terminator and padding.
    lengths = range(0, len(original) - 8, 23)
    assert {outcome(rng, original[:length]) for length in lengths} == {"refused"}
