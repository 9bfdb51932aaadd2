import subprocess

import pytest

from nnkiln.execute.toolchains import build_library
from nnkiln.execute.toolchains.commands import ZIG
from tests.execute.devices.handwritten import toy
from tests.execute.toolchains.installed import ARM_GCC, CLANG, need, toolchain

FIRMWARE = """
#include "toy.h"
static enum { idle, busy } state;
static int32_t arena[8];
int main(void)
{
    toy_context net;
    toy_memory memory = {arena};
    state = busy;
    return toy_init_with(&net, &memory) + toy_run(&net) + (int)state;
}
"""


def link(folder, compiler, command):
    files = toy("__builtin_memset(arena, 0, (unsigned)(toy_offset[arena[0]] * 0.5f));").files
    (folder / "libtoy.a").write_bytes(build_library("toy", files, compiler))
    (folder / "toy.h").write_text(files["toy.h"])
    (folder / "main.c").write_text(FIRMWARE)
    command = [*command, "main.c", "libtoy.a", "-o", "firmware"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return (folder / "firmware").read_bytes()


@pytest.mark.parametrize("abi", ["hard", "softfp", "soft"])
@pytest.mark.parametrize("cc", [None, ARM_GCC, CLANG], ids=["zig", "gcc", "clang"])
def test_the_library_links_silently_into_gcc_firmware(tmp_path, cc, abi):
    (tmp_path / "exit.c").write_text("void _exit(int status) { for (;;) (void)status; }")
    gcc = [need(ARM_GCC), "-mcpu=cortex-m4", f"-mfloat-abi={abi}", "-Wl,--fatal-warnings", "exit.c"]
    firmware = link(tmp_path, toolchain("cortex-m4", cc, abi), gcc)
    assert b"toy_run" in firmware
    assert b"_Unwind" not in firmware


@pytest.mark.parametrize("cc", [None, ARM_GCC])
def test_the_library_links_silently_into_clang_firmware(tmp_path, cc):
    machine = ["-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp"]
    clang = [*ZIG, "cc", "-O2", "-g", *machine, "-Wl,-e,main"]
    assert b"toy_run" in link(tmp_path, toolchain("cortex-m4", cc), clang)


def test_a_host_library_links_into_a_native_program(tmp_path):
    assert b"toy_run" in link(tmp_path, toolchain("host"), [need("gcc")])


@pytest.mark.parametrize("cc", [None, ARM_GCC], ids=["zig", "gcc"])
@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m55", "cortex-m85"])
def test_each_cortex_ms_library_links_silently(tmp_path, target, cc):
    (tmp_path / "exit.c").write_text("void _exit(int status) { for (;;) (void)status; }")
    core = "-mcpu=cortex-m0plus" if target == "cortex-m0" else "-mcpu=cortex-m55 -mfloat-abi=hard"
    gcc = [need(ARM_GCC), *core.split(), "-Wl,--fatal-warnings", "exit.c"]
    assert b"toy_run" in link(tmp_path, toolchain(target, cc), gcc)


def test_an_x86_library_links_into_a_position_independent_program(tmp_path):
    assert b"toy_run" in link(
        tmp_path, toolchain("x86-64-avx2"), [need("x86_64-linux-gnu-gcc"), "-pie"]
    )
