"""What Keil's and IAR's linkers need of a library, by Arm's ABI. Neither linker is at hand."""

import re

import pytest

import nnkiln
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.corpus import corpus_path
from tests.support.programs import run

SWEEP = pytest.mark.sweep

STANDARD = re.compile(
    r"""mem(cpy|move|set) | __aeabi_(
        mem(cpy|move|set|clr)[48]? | u?idiv(mod)? | u?ldivmod | l(mul|lsl|lsr|asr) | u?lcmp
        | [fd](add|sub|rsub|mul|div|cmp(eq|lt|le|ge|gt|un)|2u?[il]z) | u?[il]2[fd] | f2d | d2f
    )""",
    re.VERBOSE,
)
"""The C library's, and those of the Run-time ABI for the Arm Architecture."""
SECTIONS = {"NULL", "PROGBITS", "NOBITS", "REL", "SYMTAB", "STRTAB", "ARM_EXIDX", "ARM_ATTRIBUTES"}


def check(folder, model, target, abi, **options):
    build = nnkiln.compile(model, target, name="net", float_abi=abi, self_test=True, **options)
    build.save(folder, lib=True)

    def shown(tool, flag):
        return run([need(f"arm-none-eabi-{tool}"), flag, "libnet.a"], folder)

    needed = re.findall(r" U (?!net_)(\S+)", shown("nm", "-u"))
    assert not [symbol for symbol in needed if not STANDARD.fullmatch(symbol)]
    assert set(re.findall(r"(\S+) +[0-9a-f]{8} [0-9a-f]{6} ", shown("readelf", "-SW"))) <= SECTIONS
    members = shown("readelf", "-A").split("File: ")[1:]
    assert len(members) == 3
    for member in members:
        tags = dict(re.findall(r"Tag_(\w+): (.*)", member))
        assert tags.get("ABI_enum_size", "Unused") == "Unused"
        assert tags.get("ABI_PCS_wchar_t", "None") == "None"
        assert (tags.get("ABI_VFP_args") == "VFP registers") == (abi == "hard")
        assert tags["ABI_align_preserved"].startswith("8-byte")
        assert "compatibility" not in tags


def deep_model():
    """Enough steps that `net_step` could have a jump table."""
    b = Builder(0)
    x = b.input((1, 8))
    for _ in range(8):
        x = b.dense(x, 8)
    return load_built(b, x)


@pytest.mark.parametrize(
    ("target", "abi", "options"),
    [
        ("cortex-m4", "hard", {}),
        ("cortex-m0", "soft", {"cc": ARM_GCC, "cflags": "-Os"}),
        pytest.param("cortex-m4", "hard", {"cc": ARM_GCC}, marks=SWEEP),
        pytest.param("cortex-m33", "soft", {}, marks=SWEEP),
        pytest.param("cortex-m55", "softfp", {}, marks=SWEEP),
    ],
)
def test_the_library_is_of_arms_abi_alone_and_its_header_is_iso_c(tmp_path, target, abi, options):
    need(ARM_GCC)
    check(tmp_path, deep_model(), target, abi, **options)
    extensions = "#define __attribute__ @\n#define __asm__ @\n#undef __GNUC__\n"
    start = "#include <stddef.h>\n#include <stdint.h>\n" + extensions
    (tmp_path / "main.c").write_text(start + '#include "net.h"\nnet_arena arena;\n')
    plain = ["-ffreestanding", "-std=c11", "-pedantic-errors", "-fsyntax-only"]
    run([ARM_GCC, *plain, "main.c"], tmp_path)


@SWEEP
@pytest.mark.parametrize(("target", "abi"), [("cortex-m0", "soft"), ("cortex-m7", "hard")])
@pytest.mark.parametrize(
    "name",
    [
        "mlperf/kws_dscnn_int8",
        "tflm/audio_preprocessor_int8",
        "tflm/mnist_lstm",
        "tflm/mnist_lstm_int8",
        "int16/seanet_conv0",
    ],
)
def test_real_models_need_only_standard_helpers(tmp_path, name, target, abi):
    check(tmp_path, nnkiln.load(corpus_path(f"models/{name}.tflite")), target, abi)
