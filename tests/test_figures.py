"""The headline figures. Instruction counts and byte sizes are exact, so they can be held."""

import numpy as np
import pytest

import nnkiln
from benchmarks.mlperf import BASELINE
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.compiled import assert_close_enough
from tests.support.corpus import corpus_path
from tests.support.oracles import tflite_micro
from tests.support.sweeps import quick

KWS, RESNET, VWW = "mlperf/kws_dscnn_int8", "mlperf/resnet8_cifar10_int8", "mlperf/vww96_int8"
ANOMALY, WAKE_WORD = "mlperf/ad01_int8", "mlperf/streaming_wakeword_int8"
MOBILENET_V2 = "tflm/mobilenet_v2_quantized_1x3x224x224"

INSTRUCTIONS_AND_FLASH = {
    KWS: (2_700_000, 50_000),
    RESNET: (11_800_000, 106_000),
    VWW: (4_600_000, 94_000),
    ANOMALY: (270_000, 281_000),
    WAKE_WORD: (800_000, 78_000),
}
DEFAULT_AND_LEAST_RAM = {
    KWS: (10_000, 7_600),
    RESNET: (38_500, 19_700),
    VWW: (41_500, 31_000),
    WAKE_WORD: (5_000, 4_800),
    MOBILENET_V2: (1_300_000, 300_000),
}


OTHER_CORES = {
    ("cortex-m55", None): (720_000, 2_200_000, 1_600_000, 46_000, 190_000),
    ("cortex-m0", ARM_GCC): (10_700_000, 41_000_000, 20_000_000, 1_000_000, 3_000_000),
}
"""Instructions, in the order of the models above."""


def measured(model, target="cortex-m4", **options):
    """Profile a model, having checked it against TFLite Micro."""
    path = corpus_path(f"models/{model}.tflite")
    build = nnkiln.compile(nnkiln.load(path), target, **options)
    (tensor,), rng = build.model.inputs, np.random.default_rng(0)
    sample = rng.integers(-128, 128, tensor.shape).astype(tensor.dtype)
    with build.open() as device:
        assert_close_enough(device.run(sample), tflite_micro(path.read_bytes(), [sample]))
    profile = build.profile()
    assert profile.ram_bytes <= build.program.ram_bytes
    return profile


@pytest.mark.parametrize("cc", [ARM_GCC, pytest.param(None, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("model", INSTRUCTIONS_AND_FLASH)
def test_speed_and_flash(model, cc):
    profile = measured(model, cc=cc and need(cc))
    instructions, flash = INSTRUCTIONS_AND_FLASH[model]
    assert profile.instructions <= instructions
    assert profile.flash_bytes <= flash


@pytest.mark.parametrize("model", quick(DEFAULT_AND_LEAST_RAM, KWS, RESNET, VWW, WAKE_WORD))
def test_ram(model):
    default, least = (measured(model, cc=need(ARM_GCC), optimize=goal) for goal in ("speed", "ram"))
    assert default.ram_bytes <= DEFAULT_AND_LEAST_RAM[model][0]
    assert least.ram_bytes <= DEFAULT_AND_LEAST_RAM[model][1]
    assert least.instructions <= 1.15 * default.instructions


@pytest.mark.parametrize(
    "target", quick(["cortex-m0", "cortex-m3", "rv32imc", "cortex-m55"], "cortex-m3")
)
def test_row_fusion_saves_as_much_on_other_cores(target):
    model = nnkiln.load(corpus_path(f"models/{KWS}.tflite"))
    least = nnkiln.compile(model, target, optimize="ram").program.ram_bytes
    assert least <= DEFAULT_AND_LEAST_RAM[KWS][1]


@pytest.mark.parametrize("model", quick(INSTRUCTIONS_AND_FLASH, KWS))
def test_optimizing_for_flash_gives_less_of_it(model):
    default, small = (measured(model, cc=need(ARM_GCC), optimize=g) for g in ("speed", "flash"))
    assert small.flash_bytes < default.flash_bytes


@pytest.mark.parametrize("model", quick(INSTRUCTIONS_AND_FLASH, KWS, ANOMALY))
@pytest.mark.parametrize(("target", "cc"), OTHER_CORES)
def test_speed_and_flash_on_other_cores(target, cc, model):
    profile = measured(model, target, cc=cc and need(cc))
    limits = dict(zip(INSTRUCTIONS_AND_FLASH, OTHER_CORES[target, cc], strict=True))
    assert profile.instructions <= limits[model]
    assert profile.flash_bytes <= 1.05 * BASELINE[model.removeprefix("mlperf/")][target]["flash"]


@pytest.mark.sweep
@pytest.mark.parametrize("model", INSTRUCTIONS_AND_FLASH)
@pytest.mark.parametrize("target", ["cortex-m3", "rv32imc"])
def test_scalar_kernels_beat_portable_c(target, model):
    tuned, plain = (measured(model, target, iso_c=iso_c) for iso_c in (False, True))
    assert 1.5 * tuned.instructions <= plain.instructions


@pytest.mark.sweep
def test_the_stack_that_iso_c_is_allowed_covers_clang_s_unrolling():
    build = nnkiln.compile(
        nnkiln.load(corpus_path(f"models/{VWW}.tflite")), "cortex-m0", iso_c=True
    )
    assert build.profile().stack_bytes <= build.program.stack_bytes


@pytest.mark.parametrize("target", ["host", pytest.param("cortex-m4", marks=pytest.mark.sweep)])
def test_keyword_spotting_scores_as_under_tflite_micro(target):
    data = np.load(corpus_path("samples/kws/mlperf_kws_mfcc_1000.npz"))
    with nnkiln.compile(nnkiln.load(corpus_path(f"models/{KWS}.tflite")), target).open() as device:
        guesses = [device.run(features[None])[0].argmax() for features in data["x"]]
    assert np.sum(guesses == data["y"]) == 901


@pytest.mark.sweep
@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_yolo11n_speed_and_ram(optimize):
    model = nnkiln.load(corpus_path("models/agpl/yolo11n_256_person_int8.tflite"))
    profile = nnkiln.compile(model, "cortex-m4", optimize=optimize, cc=need(ARM_GCC)).profile()
    assert profile.instructions <= 479_000_000
    assert optimize == "speed" or profile.ram_bytes <= 270_000
