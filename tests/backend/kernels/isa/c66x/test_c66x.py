"""The C66x's C runs on this machine, with the hints for TI's compiler made into checks."""

import pytest

import nnkiln
from nnkiln.cli import main
from nnkiln.targets import find_target
from tests.execute.toolchains.installed import need
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees

AS_TI = (
    *("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas", "-O3"),
    *("-D__TI_COMPILER_VERSION__=1", "-D_nassert(x)=((x) ? (void)0 : __builtin_trap())"),
)


@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_layers_are_exact_and_their_alignment_hints_are_true(optimize):
    b = Builder()
    x = b.depthwise(b.conv(b.input((1, 11, 9, 3)), 5, stride=2))
    x = b.depthwise(b.conv(x, 13, 1), (1, 5), stride=(1, 2))
    b.dense(b.depthwise(b.conv(x, 7, (3, 1)), 2, padding="valid"), 3)
    options = {"cc": need("gcc"), "cflags": AS_TI, "optimize": optimize}
    build = assert_compiled_agrees(b, target="c66x", **options)
    kernels = {step.kernel for step in build.program.steps if step.macs}
    assert kernels == {"c66x conv", "c66x depthwise"}
    code = build.files["model.c"]
    assert all(hint in code for hint in ("*restrict sums", "_nassert(", "MUST_ITERATE(13, 13, 13)"))
    assert "__attribute__" not in "".join(build.files.values())


def test_verify_says_that_this_machine_stood_in(capsys, tmp_path):
    b = Builder()
    b.dense(b.input((1, 20)), 3)
    (tmp_path / "net.tflite").write_bytes(b.tflite())
    with pytest.raises(SystemExit) as stop:
        main(["verify", str(tmp_path / "net.tflite"), "--target", "c66x", "--count", "2"])
    assert stop.value.code == 0
    assert "checked against a stand-in" in " ".join(capsys.readouterr().out.split())


def test_eve_is_refused_with_the_reason():
    with pytest.raises(nnkiln.InputError, match="EVE has no public toolchain"):
        find_target("EVE")
