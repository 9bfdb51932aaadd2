"""The headline figures. Instructions, modelled cycles and sizes are exact, so they can be held."""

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
MODELS = (KWS, RESNET, VWW, ANOMALY, WAKE_WORD)

CYCLES = {
    "cortex-m4": (3_420_000, 12_050_000, 5_550_000, 444_000, 1_090_000),
    "cortex-m33": (2_940_000, 10_400_000, 5_080_000, 394_000, 908_000),
    "cortex-m7": (1_740_000, 6_010_000, 3_010_000, 270_000, 537_000),
}
"""On each core's typical part, in the order of `MODELS`."""
M4_FLASH = (40_700, 138_000, 64_600, 281_000, 70_300)
LEAST_M4_FLASH = (33_000, 91_000, 52_600, 276_000, 57_400)
DEFAULT_AND_LEAST_RAM = {
    KWS: (11_400, 5_850),
    RESNET: (37_800, 17_900),
    VWW: (38_500, 28_900),
    WAKE_WORD: (5_100, 3_960),
    MOBILENET_V2: (1_235_000, 227_000),
}
OTHER_CORES = {
    ("cortex-m55", None): (643_000, 1_830_000, 1_385_000, 42_200, 163_200),
    ("cortex-m0", ARM_GCC): (7_510_000, 32_300_000, 13_660_000, 951_000, 2_202_000),
}
"""Instructions, in the order of `MODELS`."""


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


@pytest.mark.parametrize("cc", quick([ARM_GCC, None], ARM_GCC))
@pytest.mark.parametrize("model", MODELS)
def test_speed_and_flash(model, cc):
    profile = measured(model, cc=cc and need(cc))
    assert profile.estimated_cycles <= CYCLES["cortex-m4"][MODELS.index(model)]
    assert profile.flash_bytes <= M4_FLASH[MODELS.index(model)]


@pytest.mark.parametrize("model", quick(MODELS, KWS, ANOMALY))
@pytest.mark.parametrize("target", ["cortex-m33", "cortex-m7"])
def test_cycles_on_the_pipelined_cores(target, model):
    profile = measured(model, target, cc=need(ARM_GCC))
    assert profile.estimated_cycles <= CYCLES[target][MODELS.index(model)]


@pytest.mark.parametrize("model", quick(DEFAULT_AND_LEAST_RAM, KWS, WAKE_WORD))
def test_ram(model):
    default, least = (measured(model, cc=need(ARM_GCC), optimize=goal) for goal in ("speed", "ram"))
    assert default.ram_bytes <= DEFAULT_AND_LEAST_RAM[model][0]
    assert least.ram_bytes <= DEFAULT_AND_LEAST_RAM[model][1]
    assert least.estimated_cycles <= 1.3 * default.estimated_cycles


@pytest.mark.parametrize(
    "target", quick(["cortex-m0", "cortex-m3", "rv32imc", "cortex-m55"], "cortex-m3")
)
def test_row_fusion_saves_as_much_on_other_cores(target):
    model = nnkiln.load(corpus_path(f"models/{KWS}.tflite"))
    least = nnkiln.compile(model, target, optimize="ram").program.ram_bytes
    assert least <= 7_600


@pytest.mark.parametrize("model", quick(MODELS, KWS))
def test_the_least_flash(model):
    small = measured(model, cc=need(ARM_GCC), optimize="flash")
    assert small.flash_bytes <= LEAST_M4_FLASH[MODELS.index(model)]


@pytest.mark.parametrize("model", quick(MODELS, KWS, ANOMALY))
@pytest.mark.parametrize(("target", "cc"), OTHER_CORES)
def test_speed_and_flash_on_other_cores(target, cc, model):
    profile = measured(model, target, cc=cc and need(cc))
    assert profile.instructions <= OTHER_CORES[target, cc][MODELS.index(model)]
    assert profile.flash_bytes <= 1.05 * BASELINE[model.removeprefix("mlperf/")][target]["flash"]


@pytest.mark.sweep
@pytest.mark.parametrize("model", MODELS)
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
