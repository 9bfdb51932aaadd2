"""The library as Arduino's own builder takes it, with a small core whose images QEMU runs."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import nnkiln
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.compiled import load_built
from tests.support.corpus import corpus_path
from tests.support.oracles import tflite_micro
from tests.support.programs import filled_answer, run, small_model

pytestmark = pytest.mark.sweep

MACHINES = {"m0": "mps2-an385", "m3": "mps2-an385", "m4": "mps2-an386", "m7": "mps2-an500"}
MACHINES |= {"m33": "mps2-an505", "m55": "mps3-an547"}

OLD_SKETCH = """
#include <TensorFlowLite.h>
#include "tensorflow/lite/micro/all_ops_resolver.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_log.h"
#include "tensorflow/lite/schema/schema_generated.h"

extern const unsigned char g_model[];
static uint8_t arena[20000];

void setup() {
  static tflite::AllOpsResolver resolver;
  static tflite::MicroInterpreter net(tflite::GetModel(g_model), resolver, arena, sizeof arena);
  if (net.AllocateTensors() != kTfLiteOk) return;
  for (size_t i = 0; i < net.input(0)->bytes; ++i) net.input(0)->data.int8[i] = (int8_t)(i * 7);
  if (net.Invoke() != kTfLiteOk) return;
  for (size_t i = 0; i < net.output(0)->bytes; ++i) MicroPrintf("%d", net.output(0)->data.int8[i]);
}

void loop() {}
"""


def install(folder, model, target=None, **options):
    """From the zip, as the IDE's "Add .ZIP Library" does."""
    nnkiln.compile(model, target, name="net", **options).save(folder / "out", package="arduino")
    with zipfile.ZipFile(folder / "out/net.zip") as archive:
        archive.extractall(folder / "my libraries")
    return folder / "my libraries"


def upload(folder, libraries, board, sketch=None):
    need(ARM_GCC)
    (folder / "build").mkdir()
    command = [need("arduino-builder"), "-compile", "-verbose", "-fqbn", f"test:qemu:{board}"]
    # Debian keeps the settings for ctags with the builder.
    for hardware in (Path(__file__).parent / "hardware", "/usr/share/arduino-builder"):
        command += ["-hardware", hardware]
    command += ["-tools", folder, "-libraries", libraries, "-build-path", folder / "build"]
    run([*command, sketch or libraries / "net/examples/SelfTest/SelfTest.ino"], folder)
    qemu = [need("qemu-system-arm"), "-M", MACHINES[board], "-nographic", "-semihosting"]
    return run([*qemu, "-kernel", "build/image.elf"], folder)


@pytest.fixture(scope="module")
def model():
    return load_built(*small_model())


@pytest.fixture(scope="module")
def libraries(tmp_path_factory, model):
    return install(tmp_path_factory.mktemp("arduino"), model)


@pytest.mark.parametrize("board", MACHINES)
def test_one_library_serves_every_board(tmp_path, libraries, model, board):
    printed = upload(tmp_path, libraries, board)
    (builder, output), port = small_model(), model.inputs[0]
    zeros = np.full(port.shape, port.zero_point, port.dtype)
    (expected,) = tflite_micro(builder.tflite(output), [zeros])
    assert "net: self-test passed" in printed
    assert f"output0: highest at {expected.argmax()}, with" in printed
    assert re.search(r"time: \d+ us", printed)


def test_the_sketch_notices_damaged_weights(tmp_path, libraries):
    damaged = shutil.copytree(libraries, tmp_path / "libraries")
    weights = damaged / "net/src/cortex-m4/net_weights.c.inc"
    weights.write_text(re.sub(r"= \{.*?\};", "= {0};", weights.read_text(), flags=re.DOTALL))
    assert "self-test FAILED" in upload(tmp_path, damaged, "m4")


@pytest.mark.parametrize(
    "options",
    [
        {"board": "nano-33-ble", "self_test": True},
        {"target": "portable", "user_inputs": True, "user_outputs": True},
        {"groups": 2},
        {"stream": 9},
    ],
    ids=str,
)
def test_the_sketch_follows_the_options(tmp_path, model, options):
    assert "self-test passed" in upload(tmp_path, install(tmp_path, model, **options), "m4")


def test_a_real_model_passes(tmp_path):
    model = nnkiln.load(corpus_path("models/mlperf/kws_dscnn_int8.tflite"))
    assert "self-test passed" in upload(tmp_path, install(tmp_path, model), "m4")


def test_a_sketch_for_tflite_micro_builds_and_logs_to_the_serial_port(tmp_path, model):
    libraries = install(tmp_path, model, compat="tflm", model_array="g_model")
    (tmp_path / "Old").mkdir()
    (tmp_path / "Old/Old.ino").write_text(OLD_SKETCH)
    printed = upload(tmp_path, libraries, "m4", tmp_path / "Old/Old.ino")
    assert list(map(int, printed.split())) == filled_answer(small_model(), 7)
