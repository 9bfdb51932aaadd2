"""Weights in a file, and large weights in C."""

import struct
import zlib

import pytest

import nnkiln
from nnkiln.backend.codegen import arrays
from tests.execute.toolchains.installed import ARM_GCC, need, toolchain
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees, load_built
from tests.support.programs import STRICT, filled_answer, printed_by, small_model

LOADING = r"""
#include "model.h"
static uint32_t file[MODEL_WEIGHTS_BYTES / 4 + 1];
static model_arena arena;
static model_context net;

static int start(const char *path, int flipped)
{
    FILE *stream = fopen(path, "rb");
    const model_memory memory = {&arena, file};
    if (fread(file, 1, sizeof file, stream) != MODEL_WEIGHTS_BYTES || fclose(stream)) return -1;
    if (flipped >= 0) ((unsigned char *)file)[flipped] ^= 4;
    return model_init_with(&net, &memory);
}
int main(void)
{
    const model_memory missing = {&arena, NULL}, odd = {&arena, (char *)file + 1};
    CHECK(model_init_with(&net, &missing) == MODEL_ERROR_MEMORY);
    CHECK(model_init_with(&net, &odd) == MODEL_ERROR_MEMORY);
    CHECK(start("other/model_weights.bin", -1) == MODEL_ERROR_WEIGHTS);
    for (int i = 0; i < MODEL_WEIGHTS_BYTES; ++i) {
        CHECK(start("model_weights.bin", i) == MODEL_ERROR_WEIGHTS && model_run(&net) != MODEL_OK);
    }
    CHECK(start("model_weights.bin", -1) == MODEL_OK);
    fill(model_input0(&net), 189, 3);
    CHECK(model_run(&net) == MODEL_OK);
    show(model_output0(&net), 5);
    return 0;
}
"""


def test_a_weights_file_that_is_damaged_anywhere_or_from_another_build_is_rejected(tmp_path):
    model = small_model(1)
    build = nnkiln.compile(load_built(*model), "portable", weights_file=True)
    build.save(tmp_path)
    other = nnkiln.compile(load_built(*small_model(2)), "portable", weights_file=True)
    other.save(tmp_path / "other")
    assert printed_by(LOADING, tmp_path, "-O1") == [filled_answer(model, 3)]

    content = (tmp_path / "model_weights.bin").read_bytes()
    header = (b"NNKW", 1, build.program.build_id, len(content), zlib.crc32(content[20:]))
    assert struct.unpack_from("<4s4I", content) == header
    assert "const" not in build.files["model_weights.c"]
    assert build.report()["weights_file_bytes"] == len(content)


@pytest.mark.parametrize(("target", "cc"), [("cortex-m4", ARM_GCC), ("portable", "gcc")])
def test_weights_spelled_as_strings_give_the_same_answers(target, cc, monkeypatch):
    monkeypatch.setattr(arrays, "_MOST_LISTED_BYTES", 0)
    monkeypatch.setattr(arrays, "_LEAST_STRING", 0)
    build = assert_compiled_agrees(*small_model(), target=target, cc=need(cc))
    assert "char text[" in build.files["model_weights.c"]


def test_large_weights_are_strings_unless_the_c_must_be_iso():
    b = Builder()
    model = load_built(b, b.dense(b.input((1, 1024)), 520))
    build = nnkiln.compile(model, "portable")
    assert "char text[" in build.files["model_weights.c"]
    assert toolchain("portable", "gcc", cflags=(*STRICT, "-pedantic")).compile(build.files)
    assert '"\\' not in nnkiln.compile(model, "portable", iso_c=True).files["model_weights.c"]
