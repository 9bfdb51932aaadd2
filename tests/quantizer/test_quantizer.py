import json
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

import nnkiln
from nnkiln import InputError
from nnkiln.cli import main
from nnkiln.formats import network as net
from nnkiln.formats import tflite
from nnkiln.formats.streaming import carry_state
from nnkiln.ir import ops
from nnkiln.ir.ops import Axis
from tests.quantizer.models import (
    IMAGE,
    as_model,
    conv,
    dense,
    draw,
    error,
    float_graph,
    layer_names,
    real,
    run,
    run_float,
    stored,
    unpacked,
)
from tests.support.builder import Builder
from tests.support.oracles import litert_reference, tflite_micro

SAMPLES = draw(16, *IMAGE)
TYPES = schema.TensorType


def classifier(x):
    features = net.apply("RELU", conv(net.apply("RELU", conv(x, 8)), 8, groups=8) + 0.1)
    return net.softmax(dense(net.max_pool(features, [Axis(2, 2)] * 2).reshape((1, -1))), -1)


GRAPH = float_graph(classifier)
MODEL = as_model(GRAPH)


def weights_of(content):
    graph = unpacked(content)
    weighted = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
    return [graph.tensors[each.inputs[1]] for each in graph.operators if each.name in weighted]


@pytest.mark.parametrize(
    ("activations", "edges", "stored_type"),
    [("int8", None, TYPES.INT8), ("int8", "uint8", TYPES.UINT8), ("int8", "float", TYPES.FLOAT32),
     ("int16", None, TYPES.INT16), ("int16", "int8", TYPES.INT8), ("int16", "uint8", TYPES.UINT8),
     ("int16", "float", TYPES.FLOAT32)],
)  # fmt: skip
def test_the_edges_keep_their_names_and_take_the_chosen_type(activations, edges, stored_type):
    content = nnkiln.quantize(MODEL, SAMPLES, activations=activations, edges=edges).content
    graph = unpacked(content)
    found = [graph.tensors[index] for index in (*graph.inputs, *graph.outputs)]
    assert [(each.name, each.type) for each in found] == [(b"x", stored_type), (b"y0", stored_type)]
    for oracle in (litert_reference, tflite_micro):
        assert error(*run(content, SAMPLES[:4], oracle), *run_float(GRAPH, SAMPLES[:4])) < 0.05


def test_weights_have_a_scale_for_each_channel_and_the_same_input_gives_the_same_file():
    content = nnkiln.quantize(MODEL, SAMPLES).content
    found = [
        (w.type, len(w.quantization.scale), w.quantization.zeroPoint.any())
        for w in weights_of(content)
    ]
    assert found == [(TYPES.INT8, 8, False), (TYPES.INT8, 8, False), (TYPES.INT8, 5, False)]
    assert nnkiln.quantize(MODEL, SAMPLES).content == content


def test_4_bit_weights_are_packed_and_make_up_for_each_other_s_rounding():
    """The inputs vary together, so plain rounding's error of about 10% can mostly be cancelled."""
    graph = float_graph(lambda x: dense(conv(x, 3, 1).reshape((1, -1)), 7), (1, 3, 3, 63))
    samples = (draw(64, 9, 4) @ draw(4, 63)).reshape(64, 1, 3, 3, 63)
    content = nnkiln.quantize(as_model(graph), samples, weights="int4").content
    assert [each.type for each in weights_of(content)] == [TYPES.INT4] * 2
    graph = float_graph(lambda x: conv(x, 3, 1), (1, 3, 3, 63))
    narrow = nnkiln.quantize(as_model(graph), samples, weights="int4").content
    assert error(*run(narrow, samples[:4]), *run_float(graph, samples[:4])) < 0.04
    for each in (content, narrow):
        theirs = run(each, samples[:2], tflite_micro)
        assert error(*theirs, *run(each, samples[:2])) < 0.02


def test_bias_correction_cancels_the_mean_error_of_rounded_weights():
    """In a sum this long each weight rounds alone: beside 127, every 0.4 becomes 0."""
    weights = np.float32([[127], *[[0.4]] * 1000])
    model = as_model(float_graph(lambda x: net.matmul(x, x.constant(weights)), (1, 1001)))
    samples = np.float32([[[n / 50, *[0.1] * 1000]] for n in range(-5, 6)])
    for corrected, offset in ((True, 0), (False, -40)):
        content = nnkiln.quantize(
            model, samples, bias_correction=corrected, keep="*=int16", edges="float", max_error=9
        ).content
        assert np.abs(run(content, samples)[0] - samples @ weights - offset).max() < 0.01


def test_dead_channels_and_vast_biases_do_not_overflow():
    weights, bias = np.float32([[0, 1e-9, 1], [0, -1e-9, 1]]), np.float32([0.5, 3, 0])
    model = as_model(float_graph(lambda x: net.matmul(x, x.constant(weights)) + bias, (1, 2)))
    samples = draw(8, 1, 2)
    (actual,) = run(nnkiln.quantize(model, samples).content, samples, tflite_micro)
    assert error(actual, samples @ weights + bias) < 0.02


def test_state_stays_inside_the_file_and_carries_from_run_to_run():
    graph = net.Network()
    x, total = (net.placeholder(graph, name, (1, 3), np.float32) for name in ("x", "total"))
    kept = total * 0.5 + x
    whole = net.finish(graph, [x, total], [("y", kept * 2), ("next", kept)])
    samples = draw(12, 1, 3)
    result = nnkiln.quantize(as_model(carry_state(whole, {"next": "total"}, "")), samples)
    expected = [2 * sum(samples[k] / 2 ** (n - k) for k in range(n + 1)) for n in range(12)]
    theirs = litert.Interpreter(model_content=result.content)
    theirs.allocate_tensors()
    micro = pytest.importorskip("tflite_micro.python.tflite_micro.runtime").Interpreter
    micro = micro.from_bytes(result.content, arena_size=2**16)
    ours, results = ops.Interpreter(tflite.read(result.content, "")), []
    for sample in samples:
        (value,) = stored(result.content, [sample])
        theirs.set_tensor(theirs.get_input_details()[0]["index"], value)
        theirs.invoke()
        micro.set_input(value, 0)
        micro.invoke()
        assert np.array_equal(ours.run([value])[0], micro.get_output(0))
        results += real(
            result.content, [theirs.get_tensor(theirs.get_output_details()[0]["index"])]
        )
    assert error(np.array(results), np.array(expected)) < 0.03


def test_the_worst_layer_comes_first_and_the_output_s_error_is_litert_s():
    """Layer 1 subtracts two values that are nearly equal, which rounding then swamps."""

    def function(x):
        sums = net.matmul(x, x.constant([[1, 1], [1, 1.02]]))
        x.network.position, x.network.name = 1, "difference"
        difference = net.matmul(sums, x.constant([[1], [-1]]))
        x.network.position = 2
        return net.apply("TANH", difference * 20)

    graph, samples = float_graph(function, (1, 2)), draw(16, 1, 2)
    result = nnkiln.quantize(as_model(graph), samples, keep="0-=int8", edges="int8", max_error=9)
    report = result.report()
    errors = [layer["error"] for layer in report["layers"]]
    assert (report["layers"][0]["index"], len(errors)) == (1, 3)
    assert errors == sorted(errors, reverse=True)
    measured = error(*run(result.content, samples, tflite_micro), *run_float(graph, samples))
    assert report["outputs"][0]["error"] == pytest.approx(measured, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": []}, "no samples"),
        ({"data": SAMPLES[:, :, 1:]}, r"sample 0 of the data has the shape \(1, 5, 6, 4\)"),
        ({"data": SAMPLES * 3e37, "std": 0.3}, "(has|gives) an infinity"),
        ({"labels": [0, 1]}, "2 labels for 16 samples"),
        ({"labels": range(16)}, "sample 15 has the label 15, but the first output has 5"),
        ({"ranges": "best"}, "Choose one of mse, minmax, percentile"),
        ({"activations": "int16", "weights": "int4"}, "need int8 activations"),
    ],
)
def test_bad_input_is_refused_with_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        nnkiln.quantize(MODEL, **{"data": SAMPLES} | options)


def test_a_quantized_model_and_a_layer_that_cannot_be_written_are_refused():
    b = Builder()
    b.dense(b.input((1, 4)), 2)
    with pytest.raises(InputError, match="quantized already"):
        nnkiln.quantize(as_model(b.graph()), [b.random_inputs()])
    *others, last = GRAPH.nodes
    custom = replace(last, op=ops.control.Custom("Mine", b"", (last.output.shape,), "mine"))
    with pytest.raises(InputError, match=r"(?s)layer 0 .* It is CUSTOM"):
        nnkiln.quantize(as_model(replace(GRAPH, nodes=(*others, custom))), SAMPLES)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "float.tflite").write_bytes(tflite.write(GRAPH))

    def call(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["quantize", "float.tflite", *arguments])
        return stopped.value.code, *capsys.readouterr()

    return call


def test_the_command_reports_the_accuracy_before_and_after(command, tmp_path):
    labels = run_float(GRAPH, SAMPLES)[0].argmax(-1).ravel()
    labels[:4] = (labels[:4] + 1) % 5
    np.savez("set.npz", x=SAMPLES * 2 + 1, y=labels)
    arguments = ("--data", "set.npz", "--labels", "set.npz", "--mean", "1", "--std", "2")
    status, printed, _ = command(*arguments, "-o", "out/q.tflite", "--json")
    content = (tmp_path / "out/q.tflite").read_bytes()
    after = np.mean(run(content, SAMPLES, tflite_micro)[0].argmax(-1).ravel() == labels)
    assert (status, json.loads(printed)["accuracy"]) == (0, {"before": 0.75, "after": after})
    assert "DEQUANTIZE" not in layer_names(content)
    assert "75.0% before" in command(*arguments, "-o", "out/q.tflite")[1]


def test_a_failed_command_names_the_sample_and_leaves_earlier_files_whole(command, tmp_path):
    samples = SAMPLES.copy()
    samples[7, 0, 1, 2, 3] = np.nan
    np.save("x.npy", samples)
    earlier = tflite.write(GRAPH)
    (tmp_path / "q.tflite").write_bytes(earlier)
    for name, message in (("q", "sample 7 of x.npy has a NaN"), ("float", "would replace")):
        status, _, errors = command("--data", "x.npy", "-o", f"{name}.tflite")
        assert (status, message in errors) == (2, True)
    assert (tmp_path / "q.tflite").read_bytes() == earlier
