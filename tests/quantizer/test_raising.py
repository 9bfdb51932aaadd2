"""Precision rises in the layers that cause a large error, and nowhere else."""

import json

import numpy as np
import pytest

import nnkiln
from benchmarks.quantization import under_litert
from nnkiln.cli import main
from nnkiln.quantizer.settings import parse_error
from tests.quantizer.models import (
    draw,
    error,
    layer_names,
    onnx_model,
    run,
    run_all,
    under_onnxruntime,
)
from tests.support.corpus import corpus_path
from tests.support.oracles import litert_reference, tflite_micro
from tests.support.sweeps import quick

CLASSIFIER = """(float[1, 6] x) => (float[1, 4] y) {
    centred = Sub(x, mean)  scaled = Div(centred, deviation)
    first = MatMul(scaled, w1)  hidden = Relu(first)  logits = MatMul(hidden, w2)
    y = Softmax(logits)
}"""
WEIGHTS = {"w1": draw(6, 16) / 2, "w2": draw(16, 4) / 2}


def with_units(folder, ratio):
    """Features whose sizes differ by up to `ratio`."""
    units = np.geomspace(1, ratio, 6).astype(np.float32)
    model = onnx_model(folder, CLASSIFIER, mean=units, deviation=units, **WEIGHTS)
    return *model, (draw(48, 1, 6) + 1) * units


def precisions(result):
    return {each["operator"]: each["precision"] for each in result.report()["layers"]}


@pytest.mark.parametrize(
    ("ratio", "precision"), quick([(200, "int16"), (1e6, "float")], (200, "int16"))
)
def test_features_of_different_units_raise_the_input_and_its_scaling(ratio, precision, tmp_path):
    model, oracle, samples = with_units(tmp_path, ratio)
    result = nnkiln.quantize(model, samples)
    report = result.report()
    assert [(each["kind"], each["index"], each["precision"]) for each in report["raised"]] == [
        ("input", 0, precision),
        ("SUB", 0, precision),
        ("MUL", 1, precision),
    ]
    assert report["warnings"][0].startswith(f"raised to {precision}")
    assert (precisions(result)["FULLY_CONNECTED"], report["outputs"][0]["type"]) == ("int8", "int8")
    for runtime in (litert_reference, tflite_micro):
        assert error(*run(result.content, samples, runtime), oracle(samples[:, None])) < 0.05
    build = nnkiln.compile(saved(result, tmp_path), "portable")
    assert build.verify(samples[:2], std=1).passed


def saved(result, folder):
    result.save(folder / "quantized.tflite")
    return nnkiln.load(folder / "quantized.tflite")


def test_units_that_the_first_weights_absorb_raise_that_layer(tmp_path):
    units = np.geomspace(1e-3, 1e3, 6).astype(np.float32)
    text = CLASSIFIER.replace("centred = Sub(x, mean)  scaled = Div(centred, deviation)", "")
    weights = WEIGHTS | {"w1": WEIGHTS["w1"] / units[:, None]}
    model, oracle = onnx_model(tmp_path, text.replace("scaled", "x"), **weights)
    samples = draw(48, 1, 6) * units
    content = nnkiln.quantize(model, samples).content
    assert layer_names(content) == ["FULLY_CONNECTED", "QUANTIZE", "FULLY_CONNECTED", "SOFTMAX"]
    assert error(*run(content, samples, tflite_micro), oracle(samples[:, None])) < 0.05


def test_a_model_that_is_fine_stays_in_8_bits(tmp_path):
    model, _, samples = with_units(tmp_path, 2)
    result = nnkiln.quantize(model, samples)
    assert (result.report()["raised"], set(precisions(result).values())) == ([], {"int8"})


@pytest.mark.parametrize("size", [1e-3, 1e-8])
def test_tiny_logits_are_quantized_and_keep_their_order_if_floats_do(size, tmp_path):
    text = "(float[1, 6] x) => (float[1, 4] y) { t = MatMul(x, w)  y = Softmax(t) }"
    model, oracle = onnx_model(tmp_path, text, w=draw(6, 4) * size)
    samples = draw(48, 1, 6)
    result = nnkiln.quantize(model, samples)
    (actual,), expected = run(result.content, samples, tflite_micro), oracle(samples[:, None])
    assert error(actual, expected) < 0.01
    assert precisions(result)["FULLY_CONNECTED"] == "int8"
    assert size < 1e-6 or np.mean(actual.argmax(-1) == expected.argmax(-1)) > 0.9


def test_a_small_change_on_a_large_offset_survives(tmp_path):
    text = "(float[1, 6] x) => (float[1, 1] y) { y = Gemm(x, w, b) }"
    model, oracle = onnx_model(tmp_path, text, w=draw(6, 1) / 2, b=[1013.0])
    samples = draw(48, 1, 6)
    (actual,) = run(nnkiln.quantize(model, samples).content, samples, tflite_micro)
    assert error(actual - 1013, oracle(samples[:, None]) - 1013) < 0.05


def test_a_sum_whose_scales_no_runtime_takes_is_left_in_floats(tmp_path):
    text = """(float[1, 6] x, float[1, 6] z) => (float[1, 4] y) {
        gap = Sub(x, z)  y = MatMul(gap, w)
    }"""
    model, oracle = onnx_model(tmp_path, text, w=draw(6, 4))
    samples = [(x, x + x[:, ::-1] * np.float32(2e-6)) for x in draw(16, 1, 6)]
    content = nnkiln.quantize(model, samples, activations="int16").content
    assert error(run_all(content, samples, tflite_micro), oracle(samples)) < 0.02


@pytest.mark.parametrize(
    "keep", ["2,3=int16", ["2-3=int16"], {"hid*": "int16"}, "fully_connected=int16,4-=int8"]
)
def test_the_user_may_hold_layers_by_number_name_or_operator(keep, tmp_path):
    model, oracle, samples = with_units(tmp_path, 2)
    result = nnkiln.quantize(model, samples, keep=keep)
    wide = [each["name"] for each in result.report()["layers"] if each["precision"] == "int16"]
    assert wide == ["hidden"]
    assert error(*run(result.content, samples, tflite_micro), oracle(samples[:, None])) < 0.05


def test_a_layer_kept_in_floats_has_its_own_weights(tmp_path):
    model, _, samples = with_units(tmp_path, 2)
    content = nnkiln.quantize(model, samples, keep={4: "float"}).content
    assert layer_names(content)[3:6] == ["DEQUANTIZE", "FULLY_CONNECTED", "QUANTIZE"]
    assert WEIGHTS["w2"].T.tobytes() in content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "3"}, "cannot read --keep '3'"),
        ({"keep": "3=double"}, "cannot be kept in 'double'"),
        ({"keep": "77=float"}, "names '77', and the model has no such layer"),
        ({"keep": "decoder*=float"}, "no such layer"),
        ({"max_error": "lots"}, "--max-error cannot be 'lots'"),
        ({"max_error": -1}, "above 0"),
    ],
)
def test_bad_choices_name_themselves(options, message, tmp_path):
    model, _, samples = with_units(tmp_path, 2)
    with pytest.raises(nnkiln.InputError, match=message):
        nnkiln.quantize(model, samples, **options)


def test_a_limit_is_a_percentage_or_a_fraction():
    assert {*map(parse_error, ("25%", " 25 % ", "25", "0.25", 0.25))} == {0.25}


def test_a_tight_limit_raises_more_but_never_leaves_the_model_all_float(tmp_path):
    model, oracle, samples = with_units(tmp_path, 2)
    content = nnkiln.quantize(model, samples, max_error="1%").content
    assert error(*run(content, samples, tflite_micro), oracle(samples[:, None])) < 0.01
    with pytest.raises(nnkiln.CheckError, match="every layer would have to be float"):
        nnkiln.quantize(model, samples, max_error=1e-7)


def test_edges_that_ruin_the_model_fail_the_command_and_spare_earlier_output(tmp_path, capsys):
    np.save(tmp_path / "x.npy", with_units(tmp_path, 1e6)[2])

    def command(*more):
        files = [tmp_path / "model.onnx", "--data", tmp_path / "x.npy", "-o", tmp_path / "q.tflite"]
        with pytest.raises(SystemExit) as stopped:
            main(["quantize", *map(str, files), *more])
        return stopped.value.code, *capsys.readouterr()

    assert "Error it caused" in command()[1]
    earlier = (tmp_path / "q.tflite").read_bytes()
    status, _, errors = command("--edges", "int8")
    assert (status, (tmp_path / "q.tflite").read_bytes()) == (1, earlier)
    assert "--max-error is 25%" in errors and "In int8, input 0 ('x') alone" in errors
    assert command("--edges", "int8", "--max-error", "200%")[0] == 0
    status, printed, _ = command("--keep", "0,1=float", "--edges", "float", "--json")
    assert (status, json.loads(printed)["raised"]) == (0, [])


TRAINED = ["units.tflite", "causal.onnx", "transformer.onnx", "gru.onnx", "lstm.onnx"]


@pytest.mark.parametrize(
    "name", quick([*TRAINED, "keras_gru.tflite", "keras_lstm.tflite"], *TRAINED[:2])
)
def test_trained_models_stay_within_two_points(name, tmp_path):
    path = corpus_path(f"cases/trained/{name}")
    data = np.load(path.with_suffix(".npz"))
    result = nnkiln.quantize(nnkiln.load(path), data["calibration"])
    scores = data["expected"], under_litert(result.content, data["x"])
    before, after = (np.mean(each.argmax(1) == data["y"]) for each in scores)
    assert after >= before - 0.02
    assert bool(result.report()["raised"]) == (name == "units.tflite")
    run(result.content, data["x"][:1], tflite_micro)


@pytest.mark.parametrize(
    ("name", "activations"),
    [("int16_add", "int16"), ("erf", "int8"), ("tiny_logits", "int8"), ("abs_int64", "int8")],
)
def test_files_that_were_refused_run_in_both_runtimes(name, activations):
    path = corpus_path(f"cases/faults/{name}.onnx")
    model = nnkiln.load(path)
    samples = draw(20, *model.inputs[0].shape)
    content = nnkiln.quantize(model, samples, activations=activations).content
    for runtime in (litert_reference, tflite_micro):
        assert (
            error(*run(content, samples, runtime), under_onnxruntime(path, samples[:, None])) < 0.1
        )
