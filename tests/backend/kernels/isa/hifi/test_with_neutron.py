"""A HiFi 4 as the core that drives NXP's NPU."""

import json

import pytest

import nnkiln
from nnkiln.cli import main
from tests.execute.toolchains.installed import need
from tests.support.corpus import corpus_path


@pytest.fixture(autouse=True)
def _tools():
    need("xtensa-lx106-elf-gcc")
    need("qemu-xtensa")


@pytest.mark.parametrize("name", ["mcxn947_kws", "rt700_ds_cnn_s"])
def test_nxps_files_leave_their_other_layers_to_the_dsp(name):
    model = nnkiln.load(corpus_path(f"models/nxp/{name}_npu.tflite"))
    build = nnkiln.compile(model, "hifi4", cflags="-Wall -Wextra -Werror")
    *_, npu, dsp = (each["device"] for each in build.report(build.profile())["groups"])
    assert (npu.partition("-")[0], dsp) == ("neutron", "hifi4")


def test_one_command_sets_nxps_four_ways_side_by_side(capsys):
    plain, converted = (
        str(corpus_path(f"models/nxp/cifarnet_quant_int8{suffix}.tflite"))
        for suffix in ("", "_npu")
    )
    targets = ["-t", "cortex-m33", "-t", "hifi4"]
    with pytest.raises(SystemExit, match="0"):
        main(["profile", plain, *targets, "--converted", converted, "--json"])
    profiles = json.loads(capsys.readouterr().out)["profiles"]
    ways = [(each["target"], bool(each.get("npu"))) for each in profiles]
    assert ways == [("cortex-m33", False), ("hifi4", False), ("cortex-m33", True), ("hifi4", True)]
    bases = [each["totals"]["instructions"]["basis"] for each in profiles]
    assert bases == ["counted", "unavailable"] * 2
    assert [each["totals"]["flash_bytes"]["basis"] for each in profiles] == [
        "counted",
        "estimated",
    ] * 2
