"""The figures that docs/npu.md promises, on the corpus."""

import json

import numpy as np
import pytest
from PIL import Image

import nnkiln
from benchmarks.npu import DETECTOR, MODELS, PAIRS, measure
from nnkiln.cli import main
from nnkiln.execute.stimuli import random_samples
from tests.support.compiled import assert_close_enough
from tests.support.corpus import corpus_path
from tests.support.oracles import litert_reference, tflite_micro

QUICK = ("kws_dscnn_int8", *PAIRS[0])
CASES = [
    pytest.param(name, *pair, marks=[pytest.mark.sweep] * ((name, *pair) != QUICK))
    for name in MODELS
    for pair in PAIRS
]


def find(name):
    (path,) = corpus_path("models").glob(f"*/{name}.tflite")
    return path


@pytest.mark.parametrize(("name", "target", "npu"), CASES)
def test_a_model_is_offloaded_exactly_and_we_add_little(name, target, npu):
    model = nnkiln.load(find(name))
    with nnkiln.compile(model, target, npu=npu).open() as device:
        for sample in random_samples(model.graph, 3):
            assert_close_enough(device.run(*sample), tflite_micro(model.path.read_bytes(), sample))
    figures = measure(name, target, npu)
    assert figures["Offloaded, %"] >= 99
    assert figures["RAM"] <= figures["Vela's RAM"] + 1024
    assert figures["Other flash"] < 2048
    assert figures["CPU instructions"] < 2000


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "npu"), PAIRS)
def test_yolo_gives_litert_s_outputs_on_photographs(target, npu):
    model = nnkiln.load(find(DETECTOR))
    build = nnkiln.compile(model, target, npu=npu)
    assert build.report()["npu"]["macs"] >= 0.95 * build.report()["macs"]
    with build.open() as device:
        for path in sorted(corpus_path("samples/coco/images").iterdir())[:2]:
            image = np.asarray(Image.open(path).convert("RGB").resize((256, 256)))[None]
            expected = litert_reference(model.path.read_bytes(), [image])
            assert_close_enough(device.run(image), expected)


@pytest.mark.sweep
def test_convolutions_whose_weights_have_a_zero_point_are_exact():
    model = nnkiln.load(corpus_path("models/derived/resnet8_cifar10_qoperator_u8.onnx"))
    build = nnkiln.compile(model, "cortex-m33", npu="ethos-u55-128")
    assert build.report()["npu"]["macs"] > 0
    assert build.verify(count=2).passed


@pytest.mark.sweep
def test_a_quantized_onnx_model_is_offloaded():
    model = nnkiln.load(corpus_path("models/derived/resnet8_cifar10_qdq_s8.onnx"))
    build = nnkiln.compile(model, "cortex-m33", npu="ethos-u55-128")
    assert build.report()["npu"]["macs"] == build.report()["macs"]
    assert build.verify(count=2).passed


def compare(capsys, *options):
    targets = ("-t", "cortex-m33", "-t", "cortex-m4")
    with pytest.raises(SystemExit, match="0"):
        main(["profile", str(find("cifarnet_quant_int8")), *targets, *options, "--json"])
    profiles = json.loads(capsys.readouterr().out)["profiles"]
    return {each["label"]: each["totals"] for each in profiles}


def bases(columns, key):
    return [totals[key]["basis"] for totals in columns.values()]


def test_profile_sets_four_ways_side_by_side(capsys):
    columns = compare(capsys, "--npu", "ethos-u55-128")
    assert list(columns)[1:3] == ["cortex-m4", "cortex-m33 + ethos-u55-128"]
    assert bases(columns, "instructions") == ["counted"] * 4
    assert bases(columns, "npu_cycles")[2:] == ["estimated"] * 2
    assert [totals["npu_macs"]["value"] for totals in columns.values()][1:3] == [0, 12_298_240]


@pytest.mark.sweep
def test_what_only_nxps_tools_could_tell_is_unavailable(capsys, monkeypatch):
    columns = compare(capsys, "--converted", str(find("cifarnet_quant_int8_npu")))
    assert bases(columns, "instructions") == ["counted"] * 4
    assert bases(columns, "npu_cycles")[2:] == ["unavailable"] * 2
    monkeypatch.setattr("nnkiln.npus.neutron.converter._PROGRAMS", ["no-such-converter"])
    columns = compare(capsys, "--npu", "neutron-rt700")
    assert bases(columns, "instructions") == ["counted"] * 2 + ["unavailable"] * 2
