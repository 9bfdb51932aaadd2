"""`verify` checks the build by the target's GCC as well as zig's."""

import json
from dataclasses import replace

import pytest

import nnkiln
from nnkiln.cli import main
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.compiled import load_built
from tests.support.programs import small_model


@pytest.fixture
def one_build_for_verify():
    need(ARM_GCC)


def build_with(planted="", **options):
    """A model whose run also does `planted`, but only where GCC builds it."""
    build = nnkiln.compile(load_built(*small_model()), "cortex-m4", name="net", **options)
    before, end, after = build.files["net.c"].rpartition("    return NET_OK;")
    source = f"{before}#ifndef __clang__\n{planted}\n#endif\n{end}{after}"
    files = {**build.program.files, "net.c": source}
    return replace(build, program=replace(build.program, files=files))


def test_both_builds_are_named(tmp_path, capsys):
    builder, output = small_model()
    (tmp_path / "net.tflite").write_bytes(builder.tflite(output))
    printed = []
    for more in (["--json"], []):
        with pytest.raises(SystemExit, match="0"):
            main(["verify", f"{tmp_path}/net.tflite", "-t", "cortex-m4", "--count", "1", *more])
        printed.append(capsys.readouterr().out)
    zig, gcc = json.loads(printed[0])["toolchains"]
    assert zig.startswith("zig") and gcc.startswith(ARM_GCC)
    assert zig in printed[1] and gcc in printed[1]


@pytest.mark.parametrize(
    ("planted", "said"),
    [("((int8_t *)net_output0(net))[2] ^= 1;", "differs"), ("#error no", "could not compile")],
)
def test_what_only_gcc_gets_wrong_fails(planted, said):
    result = build_with(planted).verify(count=1)
    assert isinstance(result.failure, nnkiln.CheckError)
    assert said in str(result.failure) and ARM_GCC in str(result.failure)


def test_a_named_compiler_is_the_only_one():
    assert len(build_with("#error no", cc="zig").verify(count=1).toolchains) == 1


def test_flags_that_only_clang_takes_leave_gcc_out_with_a_warning():
    result = build_with(cflags="-fno-slp-vectorize").verify(count=1)
    assert result.passed and len(result.toolchains) == 1
    assert any(f"{ARM_GCC} was not checked" in warning for warning in result.warnings)
