"""`--lib` for the HiFi DSPs, with a program of ours in place of Cadence's compiler."""

import json
import sys

import pytest

import nnkiln
from nnkiln.support.errors import InputError
from tests.support.builder import Builder
from tests.support.compiled import load_built

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a script")

CORE = "rt700_hifi4_RI23_11_nlib"
XT_CLANG = f"""#!{sys.executable} -S
import json, pathlib, sys
if "--xtensa-core=unknown" in sys.argv:
    sys.exit("there is no Xtensa core registered as 'unknown'")
assert pathlib.Path(sys.argv[-3]).with_name("model.h").exists()
pathlib.Path(sys.argv[-1]).write_text(json.dumps(sys.argv[1:-3]))
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    path = tmp_path / "Xtensa Tools" / "bin" / "xt-clang"
    path.parent.mkdir(parents=True)
    path.write_text(XT_CLANG)
    path.chmod(0o755)
    monkeypatch.setenv("XCC_DIR", f'"{path.parents[1]}" ')
    monkeypatch.setenv("XTENSA_CORE", CORE)
    return path


def library(folder, **options):
    b = Builder()
    b.dense(b.input((1, 4)), 2)
    nnkiln.compile(load_built(b), "hifi4", **options).save(folder / "out", lib=True)
    return (folder / "out" / "libmodel.a").read_bytes()


@pytest.mark.parametrize("named", [False, True])
def test_each_source_is_built_for_the_core_with_the_user_s_options(
    program, tmp_path, monkeypatch, named
):
    if named:
        monkeypatch.delenv("XCC_DIR")
    archive = library(tmp_path, cc=program if named else None, cflags=r'-I"C:\my sdk\inc" -Os')
    ours = ["-O2", "-mlongcalls", "-ffunction-sections", "-fdata-sections"]
    expected = [f"--xtensa-core={CORE}", *ours, r"-IC:\my sdk\inc", "-Os", "-c"]
    assert archive.startswith(b"!<arch>")
    assert archive.count(json.dumps(expected).encode()) == 2


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("XCC_DIR", "", "XCC_DIR is not set"),
        ("XTENSA_CORE", " ", "XTENSA_CORE is not set"),
        ("XCC_DIR", "nowhere", "there is no xt-clang in .*nowhere"),
        ("XTENSA_CORE", "unknown", "no Xtensa core registered as 'unknown'"),
    ],
)
def test_a_compiler_that_is_missing_or_fails_is_explained(
    program, tmp_path, monkeypatch, variable, value, message
):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=message):
        library(tmp_path)
    assert not (tmp_path / "out").exists()
