"""The estimate of cycles, held against an independent model that is calibrated on silicon."""

import re
import subprocess
import sys

import pytest

import nnkiln
from nnkiln.execute.devices.counting import Cache
from nnkiln.targets.timing import Flash
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.corpus import corpus_path

PARTS = {
    "cortex-m0": "m0+",
    "cortex-m4": "stm32l4r5",
    "cortex-m33": "stm32u575",
    "cortex-m7": "stm32h7a3",
    "cortex-m55": "m55",
}
SMALL = ("mlperf/ad01_int8", "mlperf/streaming_wakeword_int8", "mlperf/kws_dscnn_int8")
OTHERS = ("nxp/ds_cnn_s", "tflm/micro_speech_quantized", "tflm/mnist_lstm_int8")
QUICK = ("mlperf/streaming_wakeword_int8", "cortex-m7")


def test_a_loop_one_line_longer_than_the_cache_misses_on_every_round():
    def misses(lines):
        cache = Cache(Flash(5, read_bytes=16, line_bytes=32), 128)
        return sum(cache.misses(read) for _ in range(3) for read in range(2 * lines))

    assert (misses(4), misses(5)) == (8, 30)


def test_each_read_of_the_longest_line_misses_once():
    cache = Cache(Flash(5, read_bytes=2, line_bytes=256), 256)
    assert [cache.misses(read % 128) for read in range(256)] == [True] * 128 + [False] * 128


@pytest.mark.parametrize(
    ("model", "target"),
    [
        pytest.param(model, target, marks=[] if (model, target) == QUICK else pytest.mark.sweep)
        for model in (*SMALL, *OTHERS)
        for target in PARTS
    ],
)
def test_the_estimate_is_within_5_percent_of_the_outside_model(model, target, tmp_path):
    tool, gcc = corpus_path("../tools/cycles.py"), need(ARM_GCC)
    loaded = nnkiln.load(corpus_path(f"models/{model}.tflite"))
    build = nnkiln.compile(loaded, target, name="m", cc=None if target == "cortex-m55" else gcc)
    build.save(tmp_path)
    said = subprocess.check_output(
        [sys.executable, tool, tmp_path / "m.json", PARTS[target]], text=True
    )
    expected = int(re.search(r"([\d,]+) cycles", said)[1].replace(",", ""))
    assert build.profile().estimated_cycles == pytest.approx(expected, rel=0.05)
    if model in SMALL:
        assert build.report()["estimated_cycles"] == pytest.approx(expected, rel=0.05)
