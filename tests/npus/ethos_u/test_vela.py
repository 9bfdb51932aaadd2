import sys
from dataclasses import replace

import numpy as np
import pytest

import nnkiln
from nnkiln.backend.partition import offload
from nnkiln.support.errors import InputError
from nnkiln.support.options import Options
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees, load_built

U55, U65 = "ethos-u55-128", "ethos-u65-256"

CONFIG = """\ufeff; A board of one's own.\r
[System_Config.Slow]\r
core_clock=100e6\r
axi0_port=Sram\r
axi1_port=OffChipFlash\r
Sram_clock_scale=1.0\r
OffChipFlash_clock_scale=0.001\r
"""


def chain():
    b = Builder(seed=1)
    b.conv(b.conv(b.conv(b.input((1, 24, 24, 3)), 32), 32), 4)
    return b


def interrupted():
    """A stride that the NPU lacks, with a skip connection and an output across it."""
    b = Builder(seed=2)
    x = b.conv(b.quantize(b.input((1, 16, 16, 3), dtype=np.uint8)), 8)
    skip = b.max_pool(x, 4)
    y = b.conv(b.depthwise(x, 5, stride=4), 8, padding=((2, 0), (0, 2)))
    return b, (b.dequantize(b.add(y, skip)), skip, b.inputs[0])


def test_a_layer_in_the_middle_stays_on_the_cpu_with_its_reason():
    b, outputs = interrupted()
    report = assert_compiled_agrees(b, *outputs, target="cortex-m33", npu=U65).report()
    first, between, second = 16 * 16 * 8 * 27, 4 * 4 * 8 * 25, 4 * 4 * 8 * 72
    assert [(group["device"], group["macs"]) for group in report["groups"]] == [
        (U65, first),
        ("cortex-m33", between),
        (U65, second),
        ("cortex-m33", 0),
    ]
    assert report["npu"]["macs"] == first + second
    left = {each["operator"]: each for each in report["layers"] if each["device"] != U65}
    assert set(left) == {"DEPTHWISE_CONV_2D", "DEQUANTIZE"}
    depthwise = left["DEPTHWISE_CONV_2D"]
    assert "stride: 4, 4" in depthwise["left_behind"]["reason"]
    assert "at most 3" in depthwise["left_behind"]["remedy"]
    assert depthwise["kernels"] != ["portable"]


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"user_inputs": True, "user_outputs": True}, marks=pytest.mark.sweep),
        pytest.param({"separate_io": True}, marks=pytest.mark.sweep),
        {"optimize": "ram", "vela_memory_mode": "dedicated_sram_256kb"},
    ],
    ids=str,
)
def test_other_options_hold_with_an_npu(options):
    b, outputs = interrupted()
    assert_compiled_agrees(b, *outputs, target="cortex-m33", npu=U65, **options)


def test_verify_compares_each_job_and_says_that_it_was_simulated():
    b, outputs = interrupted()
    result = nnkiln.compile(load_built(b, *outputs), "cortex-m33", npu=U55).verify(count=2)
    assert result.exact
    assert any("simulated" in warning for warning in result.warnings)


def test_a_stream_is_offloaded_a_push_at_a_time():
    b = Builder(seed=3)
    b.conv(b.conv(b.input((1, 12, 1, 8)), 8, (3, 1), padding="valid"), 4, (10, 1), padding="valid")
    build = nnkiln.compile(load_built(b), "cortex-m33", npu=U55, stream=1)
    assert build.report()["npu"]["macs"] == build.report()["macs"]
    assert build.verify(count=14).exact


def test_the_goal_and_the_budget_reach_vela():
    model = load_built(chain())
    fast = nnkiln.compile(model, "cortex-m33", npu=U55).program.ram_bytes
    assert nnkiln.compile(model, "cortex-m33", npu=U55, optimize="ram").program.ram_bytes < fast / 2
    budget = fast * 2 // 3
    assert (
        nnkiln.compile(model, "cortex-m33", npu=U55, ram_budget=budget).program.ram_bytes <= budget
    )


@pytest.mark.sweep
def test_a_budget_leaves_room_for_what_the_cpu_keeps():
    b = chain()
    model = load_built(b, b.nodes[-1].output, b.input((1, 20_000)))
    assert (
        nnkiln.compile(model, "cortex-m33", npu=U55, ram_budget="40K").program.ram_bytes <= 40_960
    )


def test_arithmetic_that_tflite_would_lose_keeps_its_layer_on_the_cpu():
    graph = load_built(chain()).graph
    first, middle, last = graph.nodes
    scaling = middle.op.requantization
    halved = replace(scaling, shifts=tuple(shift - 1 for shift in scaling.shifts))
    nodes = (first, replace(middle, op=replace(middle.op, requantization=halved)), last)
    assert list(offload(replace(graph, nodes=nodes), Options(npu=U55)).refusals) == [1]


@pytest.mark.sweep
def test_the_users_configuration_reaches_vela(tmp_path):
    path = tmp_path / "my böard.cfg"
    path.write_bytes(CONFIG.encode())
    usual, slow = (
        nnkiln.compile(load_built(chain()), "cortex-m33", npu=U55, vela_config=config).report()
        for config in (None, path)
    )
    assert slow["npu"]["estimated_cycles"] > 2 * usual["npu"]["estimated_cycles"]


@pytest.mark.parametrize(
    ("mode", "settings"),
    [
        (None, (2, 3, 0)),
        pytest.param("Sram_Only", (1, 1, 0), marks=pytest.mark.sweep),
        pytest.param("Dedicated_Sram_256KB", (2, 3, 3), marks=pytest.mark.sweep),
    ],
)
def test_the_header_says_how_to_build_the_driver_for_the_memory_mode(mode, settings):
    """Arm's driver sends 0 and 1 to the SRAM's port. The first row is its own default."""
    b = Builder()
    b.max_pool(b.input((1, 4, 4, 2)))
    build = nnkiln.compile(load_built(b), "cortex-m33", npu=U65, vela_memory_mode=mode)
    wanted = "NPU_QCONFIG={}, NPU_REGIONCFG_0={}, NPU_REGIONCFG_1={}, NPU_REGIONCFG_2=1"
    assert wanted.format(*settings) in " ".join(build.files["model.h"].replace("*", "").split())


def test_a_model_with_nothing_to_offload_is_compiled_for_the_cpu():
    b = Builder()
    b.reshape(b.depthwise(b.input((1, 16, 16, 4)), 5, stride=4), (1, -1))
    build = assert_compiled_agrees(b, target="cortex-m33", npu=U55)
    assert "ethosu" not in build.files["model.c"]
    assert [group["device"] for group in build.report()["groups"]] == ["cortex-m33"]
    assert "no layer can run on ethos-u55-128" in build.report()["warnings"][0]


def test_a_float_model_is_told_to_quantize():
    b = Builder()
    b.function("RELU", b.input((1, 4), dtype=np.float32))
    with pytest.raises(InputError, match=r"float model(.|\n)*nnkiln quantize"):
        nnkiln.compile(load_built(b), npu=U55)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"npu": "ethos-u55"}, "Did you mean ethos-u55-32 or"),
        ({"npu": "ti-npu"}, "inspect --npu ti-npu"),
        ({"npu": None, "vela_memory_mode": "Sram_Only"}, "no effect"),
        ({"npu": None, "npu_flags": "--verbose-all"}, "no effect"),
        ({"vela_memory_mode": "Shared"}, "no memory mode 'Shared'(.|\n)*Shared_Sram"),
        ({"vela_config": "missing.ini"}, "cannot read missing.ini"),
        ({"vela_config": __file__}, "is not a Vela configuration"),
        ({"npu_flags": "--no-such-flag"}, "Vela failed(.|\n)*--no-such-flag"),
        ({"npu_flags": "--output-format raw"}, "Vela failed(.|\n)*wrote no model"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        nnkiln.compile(load_built(chain()), "cortex-m33", **{"npu": U55} | options)


@pytest.mark.sweep
def test_operands_wider_than_a_byte_are_found_in_the_workspace():
    b = Builder(seed=3)
    y = b.conv(b.quantize(b.input((1, 4, 4, 3), dtype="int16", scale=1e-4, zero_point=0)), 4)
    wide = [b.quantize(y, dtype="int16", scale=y.scale / n, zero_point=0) for n in (50, 90)]
    assert_compiled_agrees(b, *wide, target="cortex-m33", npu=U55)


def test_a_missing_vela_names_the_install_command(monkeypatch):
    monkeypatch.setattr("nnkiln.npus.ethos_u.installed._PACKAGE", "not-installed")
    with pytest.raises(InputError, match=r'pip install "nnkiln\[npu\]"'):
        nnkiln.compile(load_built(chain()), "cortex-m33", npu=U55)


@pytest.mark.skipif(sys.platform == "win32", reason="an abort opens a dialog")
def test_a_vela_that_crashes_on_everything_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "ethosu").mkdir()
    (tmp_path / "ethosu" / "__init__.py").write_text("print('at layer 3', flush=True)")
    (tmp_path / "ethosu" / "vela.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="Vela failed\n  at layer 3"):
        nnkiln.compile(load_built(chain()), "cortex-m33", npu=U55, npu_flags="--timing")
