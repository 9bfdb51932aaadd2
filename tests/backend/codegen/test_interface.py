"""The generated C, as a firmware engineer builds and calls it."""

import re
import subprocess

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import nnkiln
from tests.execute.toolchains.installed import ARM_GCC, CLANG, need, toolchain
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees, load_built
from tests.support.draws import KINDS, Draws
from tests.support.oracles import tflite_micro
from tests.support.sweeps import quick

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wshadow", "-Wvla", "-Wcast-align", "-Werror")


def every_kernel():
    draws = Draws(7)
    outputs = [getattr(draws, kind)() for kind in KINDS for _ in range(3)]
    return draws.builder, [*outputs, *draws.graph(layers=5)]


def classifier(seed=0, name=None):
    b = Builder(seed)
    x = b.conv(b.input((1, 9, 7, 3), name=name), 8, activation="relu", name=name)
    return b, b.softmax(b.dense(b.mean(b.depthwise(x)), 5), name=name)


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


BUILDS = [
    ("cortex-m4", ARM_GCC, "-O0", "hard", "speed"),
    ("cortex-m4", ARM_GCC, "-Os", "soft", "ram"),
    ("cortex-m4", ARM_GCC, "-O3", "hard", "ram"),
    ("cortex-m4", CLANG, "-O0", "soft", "flash"),
    ("cortex-m4", None, "-Os", "hard", "speed"),
    ("cortex-m7", ARM_GCC, "-O2", "softfp", "flash"),
    ("cortex-m7", None, "-O2", "hard", "speed"),
    ("cortex-m33", ARM_GCC, "-O2", "hard", "speed"),
    ("cortex-m33", None, "-O2", "soft", "ram"),
    ("portable", "gcc", "-O2", None, "ram"),
    ("host", None, "-O2", None, "speed"),
]


@pytest.mark.parametrize(("target", "cc", "level", "abi", "optimize"), quick(BUILDS, *BUILDS[::4]))
def test_the_code_is_silent_and_exact_however_it_is_built(target, cc, level, abi, optimize):
    b, outputs = every_kernel()
    strict = toolchain(target, cc, abi, (*STRICT, level))
    options = {"cc": cc, "float_abi": abi, "cflags": level, "optimize": optimize}
    build = assert_compiled_agrees(b, *outputs, target=target, **options)
    assert len(strict.compile(build.files)) == 2


def test_iso_c_has_no_extensions_and_runs_on_the_core():
    b, outputs = every_kernel()
    build = assert_compiled_agrees(b, *outputs, iso_c=True, cc=need(ARM_GCC))
    assert not re.search(r"__\w+__|#pragma", "".join(build.files.values()))
    assert toolchain("cortex-m4", ARM_GCC, cflags=(*STRICT, "-pedantic")).compile(build.files)


@pytest.mark.parametrize("iso_c", [False, True])
def test_integer_layers_need_no_library_float_or_writable_data(iso_c):
    build = nnkiln.compile(load_built(*classifier()), "cortex-m4", iso_c=iso_c)
    assert set(re.findall(r"#include <(.*)>", "".join(build.files.values()))) == {
        "stddef.h",
        "stdint.h",
    }
    needed, defined = set(), set()
    for path in toolchain("cortex-m4", ARM_GCC, "soft").compile(build.files):
        with path.open("rb") as file:
            elf = ELFFile(file)
            assert not [s.name for s in elf.iter_sections() if s["sh_flags"] & 1 and s["sh_size"]]
            for symbol in elf.get_section_by_name(".symtab").iter_symbols():
                if symbol["st_info"]["bind"] == "STB_GLOBAL":
                    (needed if symbol["st_shndx"] == "SHN_UNDEF" else defined).add(symbol.name)
    assert needed - defined <= {"memcpy", "memset", "memmove"}
    assert all(name.startswith("model_") for name in defined)


@pytest.mark.parametrize("flag", ["-fstack-protector-all", "-finstrument-functions"])
def test_gcc_adds_nothing_to_the_assembly_routines(tmp_path, flag):
    nnkiln.compile(load_built(*classifier()), "cortex-m4").save(tmp_path)
    run([need(ARM_GCC), "-mcpu=cortex-m4", "-O2", flag, "-S", "model.c"], tmp_path)
    listing = (tmp_path / "model.s").read_text()
    openings = re.findall(r"@ Naked Function.*?\.req", listing, re.DOTALL)
    assert len(openings) > 3
    assert not any(re.search(r"^\t(mov|ldr|str|bl)", text, re.MULTILINE) for text in openings)


def test_the_same_model_gives_the_same_files():
    first, second = (
        nnkiln.compile(load_built(b, *outputs), "cortex-m4", optimize="ram").files
        for b, outputs in (every_kernel(), every_kernel())
    )
    assert first == second


@pytest.mark.parametrize(
    "name",
    ['*/ #error "out" /*', "a\n#error out\n", "ends in \\", "??/\n", "é\u202e\x00", "{{ 7*7 }}"],
)
def test_a_tensor_name_stays_text(name):
    build = nnkiln.compile(load_built(*classifier(name=name)), "portable")
    text = "".join(build.files.values())
    assert text.isascii() and not re.search(r"^\s*#error", text, re.MULTILINE)
    assert "49" not in re.search(r"input0, (.*):", text)[1]
    assert toolchain("portable", "gcc", cflags=STRICT).compile(build.files)


PROGRAM = r"""
#include <cstdio>
#include <cstring>
#include "first.h"
#include "second.h"

static first_arena arenas[2];
static first_context nets[2], never_initialised;
alignas(SECOND_FAST_ALIGNMENT) static unsigned char fast[SECOND_FAST_BYTES];
alignas(SECOND_SLOW_ALIGNMENT) static unsigned char slow[SECOND_SLOW_BYTES];
static_assert(sizeof(first_arena) == FIRST_ARENA_BYTES, "");
static_assert(FIRST_INPUT0_AT(2, 3, 1) == (2 * 7 + 3) * 3 + 1 && FIRST_OUTPUT0_AT(4) == 4, "");
static_assert(FIRST_INPUT_COUNT == 1 && FIRST_OUTPUT0_ZERO_POINT == -128, "");

static void show(const int8_t *scores)
{
    for (int i = 0; i < FIRST_OUTPUT0_ELEMENTS; ++i) std::printf("%d ", scores[i]);
}

int main()
{
    second_context other;
    second_memory memory = {fast, slow}, misaligned = {fast + 1, slow}, missing = {fast, nullptr};
    if (first_run(&never_initialised) != FIRST_ERROR_MEMORY) return 1;
    if (!second_init_with(&other, &misaligned) || !second_init_with(&other, &missing)) return 2;
    if (!second_run(&other) || second_init_with(&other, &memory)) return 3;
    for (int n = 0; n < 2; ++n) {
        if (first_init(&nets[n], &arenas[n])) return 4;
        first_input0_t *pixels = first_input0(&nets[n]);
        for (int i = 0; i < FIRST_INPUT0_ELEMENTS; ++i) pixels[i] = (int8_t)(i * (n + 3));
    }
    if (first_input(&nets[0], 1) || first_output(&nets[0], 1)) return 5;
    std::memcpy(second_input(&other, 0), first_input(&nets[0], 0), SECOND_INPUT0_BYTES);
    if (first_run(&nets[0]) || second_run(&other) || first_run(&nets[1])) return 6;
    show(first_output0(&nets[0]));
    show(first_output0(&nets[1]));
    show(static_cast<const int8_t *>(second_output(&other, 0)));
}
"""


def test_two_models_and_two_contexts_work_from_one_cxx_program(tmp_path):
    first, second = classifier(1), classifier(2)
    nnkiln.compile(load_built(*first), "portable", name="first").save(tmp_path)
    memories = {"fast": 64, "slow": "64K"}
    nnkiln.compile(load_built(*second), "portable", name="second", memories=memories).save(tmp_path)
    (tmp_path / "main.cpp").write_text(PROGRAM)
    run([need("gcc"), *STRICT, "-c", *tmp_path.glob("*.c")], tmp_path)
    run([need("g++"), *STRICT[1:], "main.cpp", *tmp_path.glob("*.o"), "-o", "main"], tmp_path)

    def expected(model, factor):
        pixels = (np.arange(189) * factor).astype(np.int8).reshape(1, 9, 7, 3)
        return tflite_micro(model[0].tflite(model[1]), [pixels])[0].ravel().tolist()

    printed = [int(word) for word in run([tmp_path / "main"], tmp_path).split()]
    assert printed == expected(first, 3) + expected(first, 4) + expected(second, 3)


def test_reading_a_float_output_as_bytes_draws_a_diagnostic(tmp_path):
    b = Builder()
    nnkiln.compile(load_built(b, b.dequantize(b.input((1, 4)))), "portable").save(tmp_path)
    source = '#include "model.h"\nconst int8_t *f(model_context *n) { return model_output0(n); }\n'
    (tmp_path / "user.c").write_text(source)
    with pytest.raises(AssertionError, match="incompatible"):
        run([need("gcc"), *STRICT, "-c", "user.c"], tmp_path)


def test_the_header_says_when_an_output_shares_an_input_s_memory():
    b = Builder()
    x = b.input((1, 64))
    header = nnkiln.compile(load_built(b, b.reshape(x, (8, 8))), "portable").files["model.h"]
    assert "It shares memory with output0." in header


def test_tuned_code_names_the_remedy_when_it_is_built_for_the_wrong_core(tmp_path):
    nnkiln.compile(load_built(*classifier()), "cortex-m4").save(tmp_path)
    with pytest.raises(AssertionError, match="--iso-c"):
        run([need(ARM_GCC), "-mcpu=cortex-m3", "-mthumb", "-c", "model.c"], tmp_path)
