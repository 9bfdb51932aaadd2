"""`--npu neural-art`, against stand-ins for ST's compiler and for its LL_ATON."""

import json
import os
import sys
from dataclasses import replace
from itertools import pairwise

import pytest

import nnkiln
from nnkiln.cli import main
from nnkiln.execute.devices import DeviceError
from tests.support import stedgeai
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees, load_built

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a script")

N6 = {"target": "cortex-m55", "board": "stm32n6570-dk", "npu": "neural-art"}


def install(folder, monkeypatch, **settings):
    """Give a function that lists the stand-in's runs."""
    script, log = folder / "stedgeai", folder / "runs"
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{stedgeai.__file__}" "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN", json.dumps({"log": str(log), **settings}))
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


def small():
    b = Builder(seed=1)
    b.conv(b.input((1, 5, 5, 3)), 5)
    return b


def test_our_kernels_take_the_layers_between_jobs_and_no_memory_is_shared(tmp_path, monkeypatch):
    runs = install(tmp_path, monkeypatch, software=["DEPTHWISE_CONV_2D"])
    b = Builder(seed=2)
    x = b.conv(b.input((1, 12, 12, 3)), 40)
    skip = b.max_pool(x, 2)
    y = b.softmax(b.conv(b.add(b.depthwise(x, 3, stride=2), skip), 6, 1))
    build = assert_compiled_agrees(b, y, skip, name="Net", npu_flags="--Oauto", **N6)
    report = build.report()
    cpu, npu = "cortex-m55", "neural-art"
    assert [layer["device"] for layer in report["layers"]] == [npu, npu, cpu, npu, npu, cpu]
    assert report["layers"][2]["left_behind"]["reason"].endswith("in software, as Conv")
    assert report["layers"][2]["kernels"] != ["portable"]

    build.save(tmp_path / "out")
    image, address = (tmp_path / "out/Net_npu.bin").read_bytes(), 0x70380000
    assert report["board"]["npu_weights_address"] == address
    arena_end = 0x34100000 + report["arena_bytes"]
    flash = []
    for run in {run["name"]: run for run in runs()}.values():
        assert run["options"].endswith(" --Oauto")
        assert str(tmp_path.parent.parent) not in (tmp_path / f"out/{run['name']}.c").read_text()
        start, weights = run["pools"].pop("xSPI2")[0], bytes.fromhex(run["weights"])
        assert image[start - address :].startswith(weights)
        flash.append((start, start + len(weights)))
        assert run["pools"]["AXISRAM3"][:2] == [0x34200000, 0x34270000]
        assert min(run["pools"].values())[0] >= arena_end
    assert len(flash) == 2 and all(low[1] <= high[0] for low, high in pairwise(flash))


@pytest.mark.sweep
def test_one_of_several_like_layers_that_would_be_software_is_found(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, software=[["CONV_2D", 3]])
    b = Builder()
    x = b.conv(b.conv(b.input((1, 6, 6, 2)), 4), 4)
    b.conv(b.conv(b.conv(x, 3), 4), 4)
    report = nnkiln.compile(load_built(b), **N6).report()
    assert [layer["index"] for layer in report["layers"] if layer["left_behind"]] == [3]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "options",
    [{"groups": 2}, {"weights_file": True}, {"user_inputs": True, "user_outputs": True}],
    ids=str,
)
def test_other_options_hold(tmp_path, monkeypatch, options):
    runs = install(tmp_path, monkeypatch, software=["DEPTHWISE_CONV_2D"])
    b = Builder(seed=2)
    b.conv(b.depthwise(b.conv(b.input((1, 12, 12, 8)), 8), 5, stride=2), 30)
    assert assert_compiled_agrees(b, **N6, **options).verify(count=2).exact
    starts = {run["name"]: run["pools"]["xSPI2"][0] for run in runs()}
    assert len(set(starts.values())) == len(starts) > 1


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        install(tmp_path_factory.mktemp("tools"), monkeypatch)
        return nnkiln.compile(load_built(small()), **N6)


def test_verify_says_how_little_it_proves(build):
    assert "a stand-in took the NPU's place" in build.verify(count=1).warnings[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("LL_ATON_Cache_MCU_Clean_Invalidate_Range(inputs", "(void)(0 && inputs", "clean input 0"),
        *(
            pytest.param(*case, marks=pytest.mark.sweep)
            for case in [
                ("LL_ATON_RT_RuntimeInit();", "", "before LL_ATON_RT_RuntimeInit"),
                ("LL_ATON_Cache_NPU_Invalidate();", "", "invalidate the NPU's cache"),
                ("state == LL_ATON_RT_WFE", "1", "none was to come"),
                ("state != LL_ATON_RT_DONE", "state == LL_ATON_RT_WFE", "was not done"),
                ("(bytes + 31u) & ~31u", "bytes", "part of a line"),
                ("LL_ATON_Cache_MCU_Invalidate_Range(outputs", "(void)(0 && outputs", "differs"),
            ]
        ),
    ],
)
def test_the_stand_in_catches_a_wrong_call(build, old, new, message):
    assert old in build.files["model.c"]
    files = {**build.program.files, "model.c": build.files["model.c"].replace(old, new)}
    failure = replace(build, program=replace(build.program, files=files)).verify(count=1).failure
    assert message in str(failure)
    assert isinstance(failure, DeviceError) == (message != "differs")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("licence", "stedgeai failed\n  E103(CliRuntimeError): no licence"),
        pytest.param("summary", "_c_info.json that nnkiln can read", marks=pytest.mark.sweep),
        pytest.param("float output", "changed the outputs", marks=pytest.mark.sweep),
        pytest.param("weights in RAM", "nothing would load them", marks=pytest.mark.sweep),
    ],
)
def test_a_failure_is_named_and_leaves_earlier_output_whole(
    build, tmp_path, monkeypatch, capsys, fault, message
):
    install(tmp_path, monkeypatch, fault=fault)
    (tmp_path / "model.tflite").write_bytes(small().tflite())
    build.save(out := tmp_path / "out")
    before = {path: path.read_bytes() for path in out.iterdir()}
    options = ["--board", N6["board"], "--npu", "neural-art", "-o", str(out)]
    with pytest.raises(SystemExit, match="2"):
        main(["compile", str(tmp_path / "model.tflite"), *options])
    assert message in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in out.iterdir()}


def test_what_it_needs_is_named(tmp_path, monkeypatch):
    model = load_built(small())
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("STEDGEAI_CORE_DIR", str(tmp_path))
    with pytest.raises(nnkiln.InputError, match=r"stedgeai is not on your PATH(?s:.*)st\.com"):
        nnkiln.compile(model, **N6)
    (folder := tmp_path / "Utilities/linux").mkdir(parents=True)
    install(folder, monkeypatch)
    monkeypatch.setenv("PATH", os.defpath)
    with pytest.raises(nnkiln.InputError, match=r"needs --board(?s:.*)stm32n6570-dk"):
        nnkiln.compile(model, "cortex-m55", npu="neural-art")
    with pytest.raises(nnkiln.InputError, match="cannot be used with --compat ll_aton"):
        nnkiln.compile(model, compat="ll_aton", **N6)
    text = 'version = 1\ntarget = "cortex-m55"\n[memory.all]\nkind = "ram"\naddress = 0\n'
    (tmp_path / "own.toml").write_text(text + 'size = "1M"\nholds = ["code", "weights", "arena"]\n')
    with pytest.raises(nnkiln.InputError, match="leaves ST's compiler no flash"):
        nnkiln.compile(model, board=tmp_path / "own.toml", npu="neural-art")
