"""The C pipeline and TIDL's C++ classes, under ThreadSanitizer."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import nnkiln
from nnkiln.report.timeline import read_timeline
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.oracles import tflite_micro

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
FRAMES = 40
CONFIGURATION = (
    '\ufeff# Frames\r\nnumFrames=40\r\n\r\n  inData   =  "in put.bin" # raw\r\n'
    "outData = out.bin\r\nlayerIndex2LayerGroupId = { {2,2}, {3, 2} }\r\n"
)

pytestmark = pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the program, and what it should write. Two tensors cross the boundary."""
    folder, b = tmp_path_factory.mktemp("pipeline"), Builder()
    skip = b.conv(b.input((1, 9, 9, 3)), 5)
    b.dense(b.add(skip, b.conv(skip, 5)), 7)
    nnkiln.compile(load_built(b), "portable", name="net", groups="2-=2").save(folder)
    frames = [b.random_inputs() for _ in range(FRAMES)]
    (folder / "in put.bin").write_bytes(np.array(frames).tobytes())
    (folder / "net.cfg").write_bytes(CONFIGURATION.encode())
    sanitized = [*STRICT, "-fsanitize=thread", "-pthread", "-Ipipeline"]
    sources = [*folder.glob("*.c"), *folder.glob("pipeline/*.c")]
    subprocess.run([need("gcc"), "-std=c99", *sanitized, "-c", *sources], cwd=folder, check=True)
    program = [Path(__file__).with_name("tidl_style.cpp"), *folder.glob("*.o"), "-o", "app"]
    subprocess.run([need("g++"), "-std=c++11", *sanitized, *program], cwd=folder, check=True)
    return folder, np.array([tflite_micro(b.tflite(), frame) for frame in frames]).tobytes()


def run(folder, *arguments):
    # ThreadSanitizer's fixed address map does not suit every kernel's random one.
    command = [need("setarch"), "-R", folder / "app", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)


def test_programs_in_tidl_s_style_are_exact_race_free_and_told_of_mistakes(built):
    folder, expected = built
    for style in ("one", "two"):
        done = run(folder, style, "net.cfg")
        assert (done.returncode, done.stderr) == (0, "")
        assert (folder / "out.bin").read_bytes() == expected
        (folder / "out.bin").unlink()
    lanes = read_timeline(folder / "stamps.log")
    assert [[bar.frame for bar in lanes[core]] for core in ("CPU0", "CPU1")] == [[0, 1, 2, 3]] * 2

    told = run(folder, "mistakes", "net.cfg").stdout.splitlines()
    causes = ["consecutive", "must have 243", "SetInputOutput", "EVE", "only", "--layer-groups"]
    assert [cause in line for cause, line in zip(causes, told, strict=True)] == [True] * 6

    (folder / "bad.cfg").write_text("numFrames = 1\nnumFrame = 2\n")
    assert "line 2" in run(folder, "one", "bad.cfg").stderr


def test_the_pipeline_needs_no_heap_and_no_library(tmp_path):
    b = Builder()
    b.conv(b.conv(b.input((1, 5, 5, 3)), 4), 4)
    nnkiln.compile(load_built(b), "cortex-m4", name="net", groups=2).save(tmp_path)
    sources = [*tmp_path.glob("*.c"), "pipeline/nnkiln_pipeline.c", "pipeline/net_network.c"]
    flags = ["-O2", "-mcpu=cortex-m4", "-Wall", "-Wextra", "-Werror", "-nostdlib", "-r"]
    subprocess.run([need(ARM_GCC), *flags, *sources, "-o", "all.o"], cwd=tmp_path, check=True)
    needed = subprocess.check_output(
        [need("arm-none-eabi-nm"), "-uj", tmp_path / "all.o"], text=True
    )
    assert set(needed.split()) <= {"memcpy", "memmove", "memset"}
