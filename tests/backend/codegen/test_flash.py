"""The flash that `compile` states is never below what is linked, nor far above it."""

from dataclasses import replace
from itertools import product

import pytest

import nnkiln
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.compiled import load_built
from tests.support.corpus import corpus_path
from tests.support.differential import OddDraws, compilers
from tests.support.linked import linked_flash
from tests.support.programs import small_model
from tests.support.sweeps import quick

CORES = ("cortex-m0", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55", "rv32imc")
CORES += ("rv32-vector",)
FLOATS = "timeseries/point_history_f32.tflite"
MODELS = (
    FLOATS,
    "int16/seanet_transpose_conv3.tflite",
    "mlperf/kws_dscnn_hybrid.tflite",
    "mlperf/kws_dscnn_int8.tflite",
    "onnx/mnist_cntk_f32.onnx",
    "tflm/audio_preprocessor_int8.tflite",
    "tflm/hello_world_float.tflite",
    "tflm/keyword_scrambled.tflite",
    "tflm/mnist_lstm_int8.tflite",
    "ti/tinpu_dwsep_w8a8.onnx",
    "vision/dilated_conv_f32.tflite",
)


def most_linked(build):
    ways = product(compilers(build.toolchain.target.name), ("-O2", "-Os"))
    return max(linked_flash(build, cc, level) for cc, level in ways)


@pytest.mark.parametrize(("path", "target"), quick(product(MODELS, CORES), (FLOATS, "cortex-m0")))
def test_the_corpus_is_within_15_percent_or_2_kib(path, target):
    build = nnkiln.compile(nnkiln.load(corpus_path(f"models/{path}")), target, name="net")
    linked = most_linked(build)
    assert linked <= build.program.flash_bytes
    if len(compilers(target)) > 1:  # Either may be the larger.
        assert build.program.flash_bytes <= linked + max(0.15 * linked, 2048)


@pytest.mark.sweep
@pytest.mark.parametrize("target", CORES)
@pytest.mark.parametrize(
    ("seed", "options"), [(21, {}), (22, {"optimize": "ram"}), (23, {"iso_c": True})]
)
def test_odd_models_never_link_to_more(seed, options, target):
    draws = OddDraws(seed)
    model = load_built(draws.builder, *draws.model())
    build = nnkiln.compile(model, target, name="net", **options)
    assert most_linked(build) <= build.program.flash_bytes


def test_an_unused_fpu_adds_the_float_helpers():
    model = nnkiln.load(corpus_path(f"models/{FLOATS}"))
    hard, soft = (
        nnkiln.compile(model, "cortex-m4", name="net", float_abi=a) for a in ("hard", "soft")
    )
    assert hard.program.flash_bytes < soft.program.flash_bytes
    assert linked_flash(soft, need(ARM_GCC), "-O2") <= soft.program.flash_bytes


def test_a_float_model_that_would_link_past_the_flash_does_not_fit():
    model = nnkiln.load(corpus_path(f"models/{FLOATS}"))
    with pytest.raises(nnkiln.CheckError, match=r"does not fit .*flash is .* too small"):
        nnkiln.compile(model, board=str(corpus_path("cases/faults/tiny_m0.toml")))


def test_a_measured_size_decides_whether_it_fits(tmp_path):
    model = load_built(*small_model())
    stated = nnkiln.compile(model, "cortex-m0", iso_c=True).program.flash_bytes
    board = tmp_path / "part.toml"
    board.write_text(
        f'version = 1\ntarget = "cortex-m0"\n[memory.flash]\nkind = "flash"\naddress = 0\n'
        f'size = {stated + 8}\n[memory.sram]\nkind = "ram"\naddress = 0x20000000\nsize = "16K"\n'
    )
    build = nnkiln.compile(model, board=str(board), iso_c=True, cc=need(ARM_GCC))
    measured = build.profile()
    flash, _ = build.report(measured)["board"]["memories"]
    assert flash["used"] == measured.flash_bytes < stated
    padded = replace(build.toolchain, cflags=("-fpatchable-function-entry=600",))
    with pytest.raises(nnkiln.CheckError, match=r"(?s)does not fit.*was linked by"):
        replace(build, toolchain=padded).profile()
