"""A machine that lacks an emulator, or some instructions."""

import platform

import numpy as np
import pytest

import nnkiln
from nnkiln import InputError, targets
from nnkiln.apps.demo import model_path
from nnkiln.cli import about
from nnkiln.execute.devices import open_device
from tests.execute.devices.handwritten import EXPECTED, SAMPLE, toy
from tests.execute.toolchains.installed import ARM_GCC, need, toolchain


@pytest.mark.parametrize(
    ("system", "advice"),
    [("Linux", "apt install qemu-system-arm"), ("Darwin", "brew install"), ("Windows", "winget")],
)
def test_without_qemu_compiling_works_and_verifying_says_what_to_install(
    monkeypatch, tmp_path, system, advice
):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path))
    build = nnkiln.compile(nnkiln.load(model_path()), "cortex-m85", name="m", iso_c=True)
    assert tmp_path / "m.c" in build.save(tmp_path)
    monkeypatch.setattr(platform, "system", lambda: system)
    with pytest.raises(InputError, match=advice):
        build.verify()


def test_doctor_passes_without_qemu_and_explains_it_for_each_system(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path))
    monkeypatch.setattr(about, "_try_target", str)
    about.doctor()
    printed = capsys.readouterr().out
    for words in ("running cortex-m55, cortex-m85 needs it", "apt install", "brew", "winget"):
        assert words in printed


def test_a_qemu_without_the_board_is_quoted(monkeypatch, tmp_path):
    compiler = toolchain("cortex-m55", ARM_GCC)
    old = tmp_path / "qemu-system-arm"
    old.write_text(f"#!{need('sh')}\necho unsupported machine type >&2; exit 1\n")
    old.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(InputError, match=r"(?s)did not start.*unsupported machine.*7\.2 or newer"):
        open_device(toy(), compiler)


def test_instructions_that_the_machine_lacks_are_emulated_or_refused(monkeypatch):
    need("qemu-x86_64")
    avx2, vnni = toolchain("x86-64-avx2"), toolchain("x86-64-vnni")
    monkeypatch.setattr(targets, "machine_features", set)
    assert (avx2.target.proof, vnni.target.proof) == ("emulated", "compiled only")
    program = toy('__asm__ volatile("vpaddb %%ymm0, %%ymm0, %%ymm0" : : : "xmm0");')
    with open_device(program, avx2) as device:
        assert np.array_equal(device.run(SAMPLE)[0], EXPECTED)
        assert device.measure(SAMPLE).seconds is None
    with pytest.raises(InputError, match="cannot run code for x86-64-vnni"):
        open_device(program, vnni)
