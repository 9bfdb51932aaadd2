"""Weights get fewer bits until the compiled model fits."""

import json

import numpy as np
import pytest

import nnkiln
from benchmarks import flash_budgets
from nnkiln.cli import main
from nnkiln.formats import network as net
from nnkiln.formats import tflite
from nnkiln.ir.ops import Axis
from tests.quantizer.models import (
    as_model,
    conv,
    dense,
    draw,
    error,
    float_graph,
    run,
    run_float,
    stored,
)
from tests.support.corpus import need_labelled_sets
from tests.support.oracles import tflite_micro
from tests.support.stateful import add_lstm, sequence
from tests.support.stored import StoredModel, load, micro_sequence

SHAPE = (1, 4, 4, 16)
SAMPLES = (draw(60, 16, 3) @ draw(3, 16) / 2 + draw(60, 16, 16) / 20).reshape(60, *SHAPE)
CALIBRATION, UNSEEN = SAMPLES[:50], SAMPLES[50:]


def network(x):
    """Layers 1 and 2 are of one size, but the output hardly depends on the second."""
    x.network.position = 1
    strong = conv(x, 32, seed=1)
    x.network.position = 2
    weak = conv(x, 32, seed=2) / 50
    x.network.position = 3
    pooled = net.max_pool(net.apply("RELU", strong + weak), [Axis(4)] * 2)
    x.network.position = 4
    return dense(pooled.reshape((1, -1)))


GRAPH = float_graph(network, SHAPE)


def loaded(result):
    return as_model(tflite.read(result.content, ""))


def bits(result):
    return {layer["index"]: layer["bits"] for layer in result.report()["weights"]}


@pytest.fixture(scope="module")
def int8():
    return nnkiln.quantize(as_model(GRAPH), CALIBRATION)


@pytest.fixture(scope="module")
def full_size(int8):
    return nnkiln.compile(loaded(int8), "cortex-m4", optimize="flash").report()["flash_bytes"]


@pytest.mark.parametrize("kind", ["int8", pytest.param("float", marks=pytest.mark.sweep)])
def test_the_layer_that_matters_least_gives_up_most_and_the_model_fits(kind, int8, full_size):
    model, budget = as_model(GRAPH) if kind == "float" else loaded(int8), full_size - 4000
    result = nnkiln.quantize(model, CALIBRATION, std=1, flash_budget=budget, target="cortex-m4")
    strong, weak, _ = bits(result).values()
    assert weak <= 3 and strong >= 5
    build = nnkiln.compile(loaded(result), "cortex-m4", flash_budget=budget)
    assert build.report()["flash_bytes"] == result.report()["flash"]["flash_bytes"] <= budget
    assert build.verify(count=1).passed
    # An unseen sample may pass the output's range, whatever the widths.
    (output,) = build.model.outputs
    ends = (np.array([-128, 127]) - output.zero_point) * output.scale
    expected = np.clip(*run_float(GRAPH, UNSEEN), *ends)
    assert error(*run(result.content, UNSEEN, tflite_micro), expected) < 0.04
    held = result.report()["held_out"]
    assert (held["samples"], held["agreement"] > 0.7) == (10, True)


def test_refitting_beats_plain_rounding_and_a_kept_width_needs_no_budget():
    """Plain rounding of normal weights to 3 bits is at best a 19% error (Max, 1960)."""
    result = nnkiln.quantize(as_model(GRAPH), CALIBRATION, keep="1=int3,4=5")
    assert bits(result) == {1: 3, 2: 8, 4: 5}
    first = tflite.read(result.content, "").nodes[0].inputs[1].data
    assert (first.dtype, first.min(), first.max()) == (np.int8, -4, 3)
    assert error(*run(result.content, UNSEEN, tflite_micro), *run_float(GRAPH, UNSEEN)) < 0.1


@pytest.mark.sweep
def test_held_out_samples_set_no_range():
    samples = CALIBRATION[:20].copy()
    samples[:, 0, 0, 0, 0] = 10 + np.arange(20) / 100

    def scale(outlier):
        changed = samples.copy()
        changed[outlier, 0, 0, 0, 0] = 12
        result = nnkiln.quantize(as_model(float_graph(dense, SHAPE)), changed, keep="0=int6")
        return result.report()["inputs"][0]["scale"]

    scales = np.array([scale(n) for n in range(20)])
    assert np.sum(scales < 0.95 * scales.max()) == 4


def test_a_model_that_fits_keeps_its_weights_and_few_samples_are_said_to_be_so(int8):
    inputs = [stored(int8.content, [x]) for x in CALIBRATION[:4]]
    result = nnkiln.quantize(loaded(int8), inputs, board="mps3-an547")
    assert np.array_equal(run(result.content, UNSEEN[:2]), run(int8.content, UNSEEN[:2]))
    assert result.report()["held_out"] is None
    assert "too few to keep some out" in result.report()["warnings"][0]


@pytest.mark.sweep
def test_a_budget_below_the_least_names_the_least_and_the_limit_on_error_applies(int8):
    def fit(budget, **options):
        return nnkiln.quantize(
            loaded(int8), CALIBRATION, std=1, flash_budget=budget, target="cortex-m4", **options
        )

    with pytest.raises(nnkiln.CheckError, match="least that is possible is") as refused:
        fit("1K")
    least = int(refused.value.details[0].split()[6].replace(",", ""))
    assert fit(least, max_error=1).report()["flash"]["flash_bytes"] <= least
    with pytest.raises(nnkiln.CheckError, match="few bits"):
        fit(least, max_error="1%")
    assert bits(fit(least + 4500, keep={1: "int8"}, max_error=1))[1] == 8


def test_the_steps_of_a_loop_share_their_narrow_weights():
    built = StoredModel()
    add_lstm(built.subgraph(), np.random.default_rng(0), "float32", (1, 3, 5), 6)
    model = load(built.tflite())
    samples = sequence(model)
    result = nnkiln.quantize(model, samples, keep="0=int6")
    graph = tflite.read(result.content, "")
    matrices = {node.inputs[1] for node in graph.nodes if node.op.name == "FULLY_CONNECTED"}
    assert len(matrices) == len(result.report()["weights"]) <= 5
    assert {each["bits"] for each in result.report()["weights"]} == {6}
    outputs = micro_sequence(result.content, [stored(result.content, x) for x in samples])
    actual = (np.float32(outputs) - graph.outputs[0].zero_point) * graph.outputs[0].scale
    assert error(actual, np.array(micro_sequence(built.tflite(), samples))) < 0.08


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flash_budget": "9K"}, "Add --target or --board"),
        ({"flash_budget": "lots", "target": "cortex-m4"}, "cannot read 'lots' as a size"),
        ({"target": "cortex-m4", "activations": "int16"}, "so --activations cannot apply"),
        ({"target": "cortex-m4", "keep": "0=float"}, "so --keep 0=float cannot apply"),
        ({"keep": "0=int7"}, "cannot be kept in 'int7'"),
        ({}, "give --flash-budget and --target"),
    ],
)
def test_bad_input_is_refused_with_the_cause(options, message, int8):
    with pytest.raises(nnkiln.InputError, match=message):
        nnkiln.quantize(loaded(int8), CALIBRATION, std=1, **options)


def test_the_command_lists_trade_offs_and_charts_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    graph = float_graph(lambda x: dense(x.reshape((1, -1)), 8), SHAPE)
    (tmp_path / "a<b>.tflite").write_bytes(tflite.write(graph))
    np.savez("set.npz", x=CALIBRATION, y=run_float(graph, CALIBRATION)[0].argmax(-1).ravel())
    command = "quantize a<b>.tflite --data set.npz --labels set.npz -o q.tflite -t cortex-m4"
    with pytest.raises(SystemExit) as stopped:
        main([*command.split(), "--trade-offs", "--html", "q.html", "--json"])
    report = json.loads(capsys.readouterr().out)
    first, *_, last = points = report["trade_offs"]
    assert (stopped.value.code, report["held_out"]["accuracy"]["before"]) == (0, 1)
    assert (first["mean_bits"], last["mean_bits"]) == (8, 2)
    assert first["flash_bytes"] - last["flash_bytes"] > 1000 and first["error"] < last["error"]
    page = (tmp_path / "q.html").read_text(encoding="utf-8")
    assert page.count('class="point"') == len(points) and "a&lt;b&gt;" in page


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "accuracy", "agreement"),
    [("resnet8", 74.5, 0), ("kws", 89, 0), ("vww", 0, 97), ("mcunet_vww", 0, 96)],
)
def test_trained_models_fit_their_budgets(name, accuracy, agreement):
    need_labelled_sets()
    found = flash_budgets.fit(name)
    assert found.flash_bytes <= flash_budgets.CASES[name].budget
    assert (found.after or 0) >= accuracy and found.agreement >= agreement
