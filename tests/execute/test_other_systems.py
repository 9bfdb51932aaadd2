"""The host's harness, built by zig for Windows and macOS. Wine runs the one for Windows."""

import os
import platform
import subprocess
from importlib import resources

import pytest

import nnkiln
from nnkiln.execute.devices import DeviceError, open_device, process
from nnkiln.execute.devices.harness import Harness, packaged, port_source
from nnkiln.targets import find_target
from tests.execute.devices.handwritten import SAMPLE, toy
from tests.execute.toolchains.installed import need, toolchain
from tests.support.compiled import load_built
from tests.support.corpus import corpus_path
from tests.support.programs import small_model

pytestmark = pytest.mark.sweep

WINDOWS = f"-target x86_64-windows-gnu -mcpu={find_target('host').zig.cpu}"
"""One processor for all, since zig takes minutes to build its C library for each."""
MINGW = "x86_64-w64-mingw32-gcc"


@pytest.fixture(scope="module")
def wine_settings(tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 machine")
    settings = {"WINEPREFIX": str(tmp_path_factory.mktemp("wine")), "WINEDEBUG": "-all"}
    # Wine would otherwise offer to download .NET and a browser.
    settings["WINEDLLOVERRIDES"] = "mscoree,mshtml,winemenubuilder.exe="
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run([need("wine"), "wineboot"], env=os.environ | settings, check=True, **quiet)
    return settings


@pytest.fixture
def on_windows(monkeypatch, wine_settings):
    for name, value in wine_settings.items():
        monkeypatch.setenv(name, value)
    monitor = process.Monitor
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    monkeypatch.setattr(process, "_GRACE_SECONDS", 120)
    monkeypatch.setattr(
        process, "Monitor", lambda command, *a, **k: monitor(["wine", *command], *a, **k)
    )


@pytest.mark.parametrize("target", ["host", "portable"])
@pytest.mark.parametrize("name", [None, "mnist_lstm_int8", "mnist_lstm", "audio_preprocessor_int8"])
def test_verify_and_profile_work_on_windows(on_windows, target, name):
    if name:
        model = nnkiln.load(corpus_path(f"models/tflm/{name}.tflite"))
    else:
        model = load_built(*small_model())
    build = nnkiln.compile(model, target, cc="zig", cflags=WINDOWS)
    assert build.verify(count=4).passed
    assert build.profile().seconds > 0


@pytest.mark.parametrize("optimization", ["-O0", "-O2"])
@pytest.mark.parametrize("name", ["kws_dscnn_int8", "resnet8_cifar10_f32"])
def test_mingws_gcc_builds_the_vector_kernels(on_windows, name, optimization):
    model = nnkiln.load(corpus_path(f"models/mlperf/{name}.tflite"))
    assert nnkiln.compile(model, cc=need(MINGW), cflags=optimization).verify(count=2).passed


@pytest.mark.parametrize(
    ("planted", "message"),
    [("arena[1 << 17] = 1;", "arena"), ("__builtin_trap();", "Illegal instruction")],
)
def test_a_fault_is_explained_on_windows(on_windows, planted, message):
    compiler = toolchain("host", cflags=WINDOWS)
    with pytest.raises(DeviceError, match=message), open_device(toy(planted), compiler) as device:
        device.run(SAMPLE)


@pytest.mark.parametrize(
    ("system", "triple", "target", "magic"),
    [
        ("Darwin", "aarch64-macos", "aarch64", b"\xcf\xfa\xed\xfe"),
        ("Windows", "x86_64-windows-gnu", "host", b"MZ"),
    ],
)
def test_the_harness_and_a_shared_library_link(monkeypatch, system, triple, target, magic):
    program = nnkiln.compile(load_built(*small_model()), target).program
    monkeypatch.setattr(platform, "system", lambda: system)
    cpu = program.target.zig.cpu
    compiler = toolchain("portable", cflags=f"-target {triple} -mcpu={cpu}")
    objects = compiler.compile(Harness(program, compiler, traced=True).sources())
    objects += compiler.compile(port_source("monitor.c", "port_process.c"))
    assert compiler.link_program(objects).read_bytes().startswith(magic)
    resize = resources.files("nnkiln.apps.vision").joinpath("resize.c").read_text("utf-8")
    files = {**program.files, "resize.c": "#define WEIGHT_BITS 14\n#define ROWS 4\n" + resize}
    files["counter.c"] = packaged("counter.c")
    assert compiler.link_shared(files).read_bytes().startswith(magic)


@pytest.mark.parametrize("system", ["Windows", "Darwin"])
@pytest.mark.parametrize("target", ["cortex-m4", "rv32imc", "aarch64", "armv7-neon"])
def test_an_emulated_core_is_built_for_alike_on_every_system(monkeypatch, system, target):
    here = toolchain(target).flags
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: "arm64" if system == "Darwin" else "AMD64")
    assert toolchain(target).flags == here
