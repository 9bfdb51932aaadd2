"""`type=hard`, against a stand-in for TI's compiler.

The stand-in takes the options of TI's guide, and writes a header of the form in C2000Ware.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from nnkiln.cli import main
from tests.support.onnx_models import Sketch

STAND_IN = r'''
import argparse, json, os, pathlib, shlex, sys
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("command", choices=["compile"])
parser.add_argument("FILE", type=argparse.FileType("rb"))
for option in ("target", "target-c-mcpu", "cross-compiler", "cross-compiler-options", "output"):
    parser.add_argument(f"--{option}", required=True)
for option, value in {"output-format": "a", "runtime": "crt", "executor": "aot",
                      "executor-aot-interface-api": "c", "executor-aot-unpacked-api": "1"}.items():
    parser.add_argument(f"--{option}", required=True, choices=[value])
parser.add_argument("--pass-config", action="append")
parser.add_argument("--opt-level", type=int)
parser.add_argument("--module-name")
given = parser.parse_args()
pathlib.Path("given.json").write_text(json.dumps(vars(given), default=str))
output, how = pathlib.Path(given.output), os.environ["STAND_IN"]
assert f"-I{output.parent}" in shlex.split(given.cross_compiler_options)
output.write_text("tvmgen_default, by TI")
if how == "fail":
    sys.exit("Traceback\n" + "  a frame\n" * 50 + "TVMError: no schedule for this layer")
if how != "silent":
    output.with_name("lib0.c").write_text("/* tvmgen_default */")
    output.with_name("tvmgen_default.h").write_text(f"""#define TVMGEN_DEFAULT_TI_NPU
/* The generated model library expects the following inputs/outputs:
 * Inputs:
 *    Tensor[(1, 3, 16, 1), int8]
 * Outputs:
 *    {how}
 */
""")
'''
RIGHT = "Tensor[(1, 3, 14, 1), float32]"
TARGET = "c, ti-npu type=hard skip_normalize=true"


def program(folder, text):
    folder.mkdir()
    (folder / "tvmc").write_text(f"#!{sys.executable}\n{text}")
    (folder / "tvmc").chmod(0o755)
    return folder


@pytest.fixture
def tvmc(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(program(tmp_path / "TI tools", STAND_IN)))
    s = Sketch()
    s.Tanh(s.Conv(s.input(1, 3, 16, 1), np.ones((3, 3, 3, 1), np.float32)))
    onnx.save(s.model(), "my model.onnx")

    def invoke(*more, how=RIGHT, status=0):
        monkeypatch.setenv("STAND_IN", how)
        options = '--cross-compiler-options=-O3 -I"a b" --obj_directory out'
        words = [f"--target={TARGET}", "--target-c-mcpu=c28", "--cross-compiler=cl2000", options]
        with pytest.raises(SystemExit) as stop:
            main(["tvmc", "compile", *words, "my model.onnx", "-o", "out/mod.a", *more])
        said = " ".join(capsys.readouterr().err.split())
        assert stop.value.code == status, said
        return said

    return invoke


def test_the_model_goes_to_ti_s_compiler_after_a_prediction(tvmc):
    said = tvmc("--pass-config", "tir.disable_vectorize=1")
    assert "would miss the NPU" in said
    given = json.loads(Path("given.json").read_text())
    assert (given["target"], given["pass_config"]) == (TARGET, ["tir.disable_vectorize=1"])
    assert ' -O3 "-Ia b" --obj_directory=' in given["cross_compiler_options"]
    assert Path("out/mod.a").read_text() == "tvmgen_default, by TI"
    assert Path("out/lib0.c").is_file() and RIGHT in Path("out/tvmgen_default.h").read_text()


@pytest.mark.parametrize(
    ("how", "status", "message"),
    [
        ("fail", 2, "TVMError: no schedule for this layer"),
        ("silent", 2, "reported no error but wrote no tvmgen_default.h"),
        (RIGHT.replace("14", "16"), 1, "output 0 is (1, 3, 16, 1) of float32, and should be"),
        (RIGHT.replace("float32", "int8"), 1, "of int8, and should be (1, 3, 14, 1) of float32"),
        (RIGHT * 2, 1, "It has 2 outputs, and the model has 1"),
    ],
)
def test_a_failure_shows_its_cause_and_leaves_earlier_output(tvmc, how, status, message):
    tvmc()
    earlier = {path: path.read_bytes() for path in Path("out").iterdir()}
    assert message in tvmc(how=how, status=status)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == earlier


@pytest.mark.sweep
def test_a_tvmc_that_is_nnkiln_is_passed_over(tvmc, tmp_path, monkeypatch):
    source = "import sys\nfrom nnkiln.cli import main\nmain(['tvmc', *sys.argv[1:]])"
    theirs, ours = os.environ["PATH"], str(program(tmp_path / "alias", source))
    monkeypatch.setenv("PATH", os.pathsep.join([ours, theirs]))
    tvmc()
    assert Path("out/mod.a").read_text() == "tvmgen_default, by TI"
    monkeypatch.setenv("PATH", "")
    assert "Install ti_mcu_nnc as https://" in tvmc(status=2)
    assert "not a program" in tvmc("--ti-tvmc", "nowhere", status=2)
    tvmc("--ti-tvmc", str(Path(theirs, "tvmc")))
