"""Recurrences that were written out compile to loops, with the results of other runtimes."""

import numpy as np
import pytest

import nnkiln
from nnkiln.ir.ops import Interpreter
from nnkiln.ir.ops.scan import Scan, Strided
from nnkiln.passes import canonicalize, with_loops
from tests.quantizer.models import error, real, stored
from tests.support.agreement import assert_same_arrays
from tests.support.corpus import corpus_path
from tests.support.onnx_models import Sketch, assert_same_outputs, load, onnxruntime_outputs
from tests.support.oracles import tflite_micro
from tests.support.sweeps import quick

STEPS, UNITS = 7, 4


def cell(s, depth):
    weights, recurrent = s.random(depth, UNITS, scale=0.5), s.random(UNITS, UNITS, scale=0.5)
    return lambda x, h: s.Tanh(s.Add(s.MatMul(x, weights), s.MatMul(h, recurrent)))


def written_out(s, order=range(STEPS), layers=1, batches=1, head=False, context=False, time=1):
    """Each step has constants of its own, and the layers take turns."""
    x = s.input(batches, *(STEPS, 3)[:: 1 if time == 1 else -1])
    cells = [cell(s, UNITS if n else 3) for n in range(layers)]
    states, rows = [s.input(batches, UNITS)] * layers, []
    extra, last = s.input(batches, UNITS) if context else None, s.random(UNITS, 2)
    for step in order:
        value = s.Gather(x, step, axis=time)
        for n, each in enumerate(cells):
            value = states[n] = each(value, s.Mul(states[n], extra) if context else states[n])
        rows.append(s.Unsqueeze(s.MatMul(value, last) if head else value, [1]))
    return s.Concat(*rows, axis=1), states[0]


def as_nodes(s, operator, gates, **attributes):
    """Two layers, each in both directions."""
    x = s.input(STEPS, 1, 3)
    for depth in (3, 2 * UNITS):
        shapes = ((gates * UNITS, depth), (gates * UNITS, UNITS), (2 * gates * UNITS,))
        weights = (s.random(2, *shape, scale=0.4) for shape in shapes)
        both = s.node(
            operator, x, *weights, hidden_size=UNITS, direction="bidirectional", **attributes
        )
        x = s.Reshape(both, [STEPS, 1, 2 * UNITS])
    return (x,)


WRITTEN_OUT = {
    "plain": {},
    "backwards": {"order": range(STEPS - 1, -1, -1), "batches": 2},
    "stacked": {"layers": 2},
    "heads": {"head": True, "context": True, "time": 2},
}


def rounds(graph):
    return [n.op.rounds for n in with_loops(canonicalize(graph)).nodes if isinstance(n.op, Scan)]


@pytest.mark.parametrize("name", WRITTEN_OUT)
def test_written_out_steps_become_one_loop(name):
    s = Sketch()
    model = s.model(*written_out(s, **WRITTEN_OUT[name]))
    graph = load(model).graph
    # Two layers that start from one tensor make the first step differ.
    assert rounds(graph) == [STEPS - (name == "stacked")]
    actual = Interpreter(with_loops(graph)).run(s.sample)
    assert_same_outputs(actual, onnxruntime_outputs(model, s.sample))
    assert_same_arrays(actual, Interpreter(graph).run(s.sample))


@pytest.mark.parametrize("target", quick(["portable", "cortex-m4", "cortex-m55"], "portable"))
@pytest.mark.parametrize("name", quick(list(WRITTEN_OUT), "backwards", "heads"))
def test_a_loop_s_code_agrees_with_onnxruntime(name, target):
    s = Sketch()
    model = s.model(*written_out(s, **WRITTEN_OUT[name]))
    with nnkiln.compile(load(model), target, cflags="-Wall -Wextra -Werror").open() as device:
        assert_same_outputs(device.run(*s.sample), onnxruntime_outputs(model, s.sample))


def test_a_list_that_is_cut_and_joined_at_each_step_is_joined_once():
    s = Sketch()
    x, h, step = s.input(STEPS, 3), s.input(1, UNITS), cell(s, 3)
    results = s.constant(s.random(STEPS + 2, UNITS))
    for n in range(STEPS):
        h = step(s.Slice(x, [n], [n + 1]), h)
        results = s.Concat(
            s.Slice(results, [0], [n + 1]), h, s.Slice(results, [n + 2], [99]), axis=0
        )
    model = s.model(results)
    graph = with_loops(load(model).graph)
    assert [node.op.name for node in graph.nodes].count("CONCATENATION") == 1
    assert_same_outputs(Interpreter(graph).run(s.sample), onnxruntime_outputs(model, s.sample))


def test_steps_that_read_irregularly_stay_written_out():
    s = Sketch()
    assert rounds(load(s.model(*written_out(s, order=[0, 1, 3, 2, 6, 4, 5]))).graph) == []


def test_steps_with_other_weights_stay_written_out():
    s = Sketch()
    x, h = s.input(1, STEPS, 3), s.input(1, UNITS)
    shared = s.random(3, UNITS)
    for step in range(STEPS):
        fresh = s.MatMul(s.Gather(x, step, axis=1), shared)
        h = s.Tanh(s.Add(fresh, s.MatMul(h, s.random(UNITS, UNITS))))
    assert rounds(load(s.model(h)).graph) == []


@pytest.mark.parametrize("addresses", [[5], [3, 2, 1], [0, 1, 4, 5], [2, 2, 2], [6, 8, 1, 3]])
def test_regular_addresses_are_strided(addresses):
    assert Strided.taking(np.array(addresses)).addresses().ravel().tolist() == addresses
    assert Strided.taking(np.array([*addresses, 20, 50])) is None


QUANTIZED = {
    "stacked": (lambda s: written_out(s, layers=2), 1),
    "lstm": (lambda s: as_nodes(s, "LSTM", 4), 4),
    "gru": (lambda s: as_nodes(s, "GRU", 3, linear_before_reset=1), 4),
    "gru_reset_first": (lambda s: as_nodes(s, "GRU", 3), 4),
}


@pytest.mark.parametrize("activations", quick(["int8", "int16"], "int8"))
@pytest.mark.parametrize("name", quick(list(QUANTIZED), "stacked"))
def test_quantized_steps_are_loops_that_agree_with_tflite_micro(name, activations, tmp_path):
    s, (build, loops) = Sketch(), QUANTIZED[name]
    model = s.model(*build(s))
    samples = [tuple(s.random(*x.shape) for x in s.sample) for _ in range(12)]
    content = nnkiln.quantize(load(model), samples, activations=activations).content
    (tmp_path / "q.tflite").write_bytes(content)
    quantized, inputs = nnkiln.load(tmp_path / "q.tflite"), stored(content, samples[0])
    found, expected = rounds(quantized.graph), tflite_micro(content, inputs)
    assert len(found) == loops and min(found) >= STEPS - 2
    assert error(real(content, expected)[0], onnxruntime_outputs(model, samples[0])[0]) < 0.1
    with nnkiln.compile(quantized, "portable").open() as device:
        assert_same_arrays(device.run(*inputs), expected)


PARAMETERS = {
    "gru.onnx": 7_978,
    "lstm.onnx": 13_642,
    "keras_gru.tflite": 3_978,
    "keras_lstm.tflite": 4_810,
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", PARAMETERS)
def test_trained_models_take_little_more_flash_than_their_parameters(name, tmp_path):
    path = corpus_path(f"cases/trained/{name}")
    data = np.load(path.with_suffix(".npz"))
    content = nnkiln.quantize(nnkiln.load(path), data["calibration"]).content
    (tmp_path / "q.tflite").write_bytes(content)
    build = nnkiln.compile(nnkiln.load(tmp_path / "q.tflite"), "cortex-m4")
    assert build.profile().flash_bytes <= PARAMETERS[name] + 16_000
    inputs = stored(content, [data["x"][0]])
    with build.open() as device:
        assert_same_arrays(device.run(*inputs), tflite_micro(content, inputs))
