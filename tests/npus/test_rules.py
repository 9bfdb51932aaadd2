import json

import pytest

import nnkiln
from nnkiln.backend.partition import survey
from nnkiln.cli import main
from nnkiln.formats.tflite.operators import IMPORTERS
from nnkiln.npus.rules import quantities, rules_of
from nnkiln.targets.npus import all_npus
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.corpus import corpus_path


def reasons(builder, npu):
    partition = survey(load_built(builder).graph, npu)
    assert partition.predicted
    return {layer: refusal.reason for layer, refusal in partition.refusals.items()}


@pytest.mark.parametrize("npu", all_npus(), ids=lambda npu: npu.name)
def test_the_limits_name_real_operators_and_quantities(npu):
    b, rules = Builder(), rules_of(npu)
    b.conv(b.input((1, 4, 4, 1)), 1)
    named = [name for each in (*rules.limits, *rules.remedies) for name in each.operators]
    assert {*named, *(rules.operators or ())} <= set(IMPORTERS)
    for limit in rules.limits:
        assert {*limit.quantities, *limit.where} <= set(quantities(b.nodes[0]))


def test_tis_limits_are_those_of_its_guidelines():
    b = Builder()
    x = b.conv(b.conv(b.input((1, 16, 16, 1)), 4, (1, 8)), 6)
    x = b.conv(b.conv(b.conv(x, 8), 8, (8, 1)), 8, 1, stride=2)
    b.dense(b.dense(b.dense(b.average_pool(b.max_pool(x, 4), 2), 16), 16), 2)
    assert reasons(b, "ti-npu") == {
        1: "output channels: 6, and the NPU takes a multiple of 4",
        2: "input channels: 6, and the NPU takes a multiple of 4",
        3: "kernel height: 8, and the NPU takes at most 7",
        4: "vertical stride: 2, and the NPU takes at most 1",
        7: "input channels: 8, and the NPU takes at least 16",
    }


def test_the_prediction_for_neutron_is_what_nxps_converter_did():
    source, converted = (
        nnkiln.load(corpus_path(f"models/nxp/cifarnet_quant_int8{suffix}.tflite")).graph
        for suffix in ("", "_npu")
    )
    left = survey(source, "neutron-mcxn").refusals
    predicted = [node.op.name for node in source.nodes if node.layers[-1] in left]
    assert [name for name in predicted if name != "RESHAPE"] == [
        node.op.name for node in converted.nodes[1:]
    ]


def test_inspect_says_that_it_predicts(tmp_path, capsys):
    b = Builder()
    b.softmax(b.dense(b.input((1, 8)), 4))
    (tmp_path / "m.tflite").write_bytes(b.tflite())
    printed = []
    for more in (["--html", str(tmp_path / "m.html")], ["--json"]):
        with pytest.raises(SystemExit, match="0"):
            main(["inspect", str(tmp_path / "m.tflite"), "--npu", "Neural_ART", *more])
        printed.append(capsys.readouterr().out)
    assert "A prediction for neural-art" in printed[0]
    assert "cut it off" in printed[0]
    report = json.loads(printed[1])
    assert report["npu"]["predicted"]
    assert [layer["device"] for layer in report["layers"]] == ["neural-art", "cortex-m4"]
