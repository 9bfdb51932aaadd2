import os
import sys
from pathlib import Path

import pytest

import nnkiln
from nnkiln.support.errors import InputError
from tests.support.builder import Builder
from tests.support.compiled import load_built

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a script")

STAND_IN = f"""
sys.path.insert(0, {str(Path(__file__).resolve().parents[3])!r})
from tests.support.npus import as_neutron
assert given["--target"] == "imxrt700"
Path(given["--output"]).write_bytes(as_neutron(Path(given["--input"]).read_bytes(), stamp=""))
"""


@pytest.fixture
def compile_with(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")
    b = Builder()
    x = b.conv(b.conv(b.input((1, 8, 8, 2)), 4), 4)
    b.dequantize(b.softmax(b.conv(b.max_pool(x), 6, 1)))

    def attempt(converter, program="neutron-converter"):
        if converter:
            script = tmp_path / program
            head = (
                "import sys\nfrom pathlib import Path\ngiven = dict(zip(*[iter(sys.argv[1:])] * 2))"
            )
            script.write_text(f"#!{sys.executable}\n{head}\n{converter}")
            script.chmod(0o755)
        return nnkiln.compile(load_built(b), "cortex-m33", npu="neutron-rt700")

    return attempt


def test_the_users_converter_decides_and_each_layer_is_accounted_for(compile_with):
    build = compile_with(STAND_IN)
    report = build.report(build.profile())
    assert [(group["device"], group["layers"], group["macs"]) for group in report["groups"]] == [
        ("neutron-rt700", [0, 1], 64 * 4 * (18 + 36)),
        ("cortex-m33", [2], 0),
        ("neutron-rt700", [3], 16 * 6 * 4),
        ("cortex-m33", [4, 5], 0),
    ]
    assert report["layers"][2]["left_behind"]["reason"] == "neutron-converter left it on the CPU"
    assert report["npu"]["estimated_cycles"] is None


@pytest.mark.parametrize("program", ["neutron-compiler", "neutron_compiler", "neutron_converter"])
def test_the_converter_is_found_under_each_of_its_names(compile_with, program):
    with pytest.raises(InputError, match=f"{program} failed"):
        compile_with("sys.exit(1)", program)


@pytest.mark.parametrize(
    ("converter", "message"),
    [
        (None, "not on your PATH(.|\n)*nxp.com"),
        ("sys.exit('no licence')", "neutron-converter failed\n  no licence"),
        ("pass", "wrote no model"),
        ("Path(given['--output']).write_text('hello there')", "output of neutron-converter is not"),
    ],
)
def test_a_converter_that_is_missing_or_fails_is_a_clear_error(compile_with, converter, message):
    with pytest.raises(InputError, match=message):
        compile_with(converter)
