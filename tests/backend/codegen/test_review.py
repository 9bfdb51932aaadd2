"""What a firmware engineer looks for in the generated C before merging it."""

import hashlib
import io
import os
import re
import shlex
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile
from unicorn import UC_ARCH_ARM, UC_HOOK_CODE, UC_MODE_THUMB, Uc, arm_const

import nnkiln
from nnkiln.cli import main
from tests.execute.toolchains.installed import ARM_GCC, CLANG, toolchain
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.differential import OddDraws
from tests.support.programs import small_model
from tests.support.sweeps import quick
from tests.support.targets import TUNED

GOLDEN = Path(__file__).with_name("golden")
EXTRAS = {"user_inputs": True, "user_outputs": True, "weights_file": True, "self_test": True}
BUILDS = [
    *((target, "") for target in ("portable", *TUNED)),
    *(("cortex-m4", options) for options in ("extras", "groups", "iso")),
]
QUICK_BUILDS = [(target, "") for target in ("cortex-m55", "x86-64-avx2", "hexagon-v65", "hifi4")]
QUICK_BUILDS += [("c28x", ""), ("cortex-m4", "extras")]
OPTIONS = {"": {}, "extras": EXTRAS, "groups": {"groups": 2}, "iso": {"iso_c": True}}


@cache
def code_of(target, options):
    """Each C file, without its comments and strings."""
    draws = OddDraws(3)
    outputs = [draws.chain(), draws.depthwise(), draws.mean(), draws.add(), draws.softmax()]
    model = load_built(draws.builder, *outputs)
    files = nnkiln.compile(model, target, name="net", **OPTIONS[options]).files
    return {
        name: re.sub(r'/\*.*?\*/|"(?:\\.|[^"\\])*"', '""', text, flags=re.S)
        for name, text in files.items()
        if name.endswith((".c", ".h"))
    }


def unbraced(code):
    """The conditions and loops whose body does not start with a brace."""
    code = re.sub(r"^#\s*(?!define).*|\\$", "", code, flags=re.M)
    for match in re.finditer(r"(?<!\} )\b(?:if|for|while) \(|\belse\b(?! if)", code):
        end, depth = match.end(), int(match[0].endswith("("))
        while depth:
            depth += (code[end] == "(") - (code[end] == ")")
            end += 1
        if not code[end : end + 200].lstrip().startswith("{"):
            yield code[match.start() : end + 20]


def test_a_missing_brace_is_seen():
    code = "if (f(a)) b(); else { do { c(); } while (d); for (;;)\n{ } } if (e) { } else g();"
    assert [found.split()[0] for found in unbraced(code)] == ["if", "else"]


@pytest.mark.parametrize(("target", "options"), quick(BUILDS, *QUICK_BUILDS))
def test_bodies_have_braces_macros_the_prefix_and_pragmas_are_popped(target, options):
    for name, code in code_of(target, options).items():
        assert not list(unbraced(code)), name
        macros = re.findall(r"^#\s*define (\w+)", code, re.M)
        assert [each for each in macros if not re.match("NET_|net_|NNKILN_", each)] == [], name
        depth = 0
        for pragma in re.findall(r"^#\s*pragma (?:GCC|clang) (.*)", code, re.M):
            depth += ("push" in pragma) - ("pop" in pragma)
            assert depth > 0 or "pop" in pragma, (name, pragma)
        assert depth == 0, name
        assert not re.search(r"->arena \+ \d", code), name


def test_the_header_says_how_to_make_it_again(tmp_path):
    builder, output = small_model()
    path = tmp_path / "models" / "é @NAME@ 'a'.tflite"
    path.parent.mkdir(parents=True)
    path.write_bytes(builder.tflite(output))
    model = nnkiln.load(path, cut_outputs=[builder.nodes[1].output.name])
    build = nnkiln.compile(model, "cortex-m0", name="net", optimize="ram", cflags=f"-I{tmp_path}")
    strings = re.findall(r'^#define NET_(\w+) "(.*)"$', build.files["net.h"], re.M)
    stamp = {k: v.encode().decode("unicode_escape").encode("latin-1").decode() for k, v in strings}
    assert stamp["NNKILN_VERSION"] == nnkiln.__version__
    assert stamp["MODEL_FILE"] == path.name
    assert stamp["MODEL_SHA256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert not any(tmp_path.name in text for text in build.files.values())
    with pytest.raises(SystemExit, match="0"):
        main(["compile", str(path), *shlex.split(stamp["OPTIONS"]), "-o", f"{tmp_path}/out"])
    assert {name: (tmp_path / "out" / name).read_text() for name in build.files} == build.files


def test_the_map_of_the_arena_says_where_each_result_lies():
    build = nnkiln.compile(load_built(*small_model()), "portable", name="net")
    found = re.findall(r"#define NET_(\w+)_OFFSET +(\d+) /\* +(\d+) bytes", build.files["net.c"])
    sizes = {name: int(size) for name, _, size in found}
    tensors = {"INPUT0": 9 * 7 * 3, "LAYER0": 9 * 7 * 8, "LAYER1": 9 * 7 * 8, "OUTPUT0": 5}
    assert tensors.items() <= sizes.items()
    end = max(int(offset) + int(size) for _, offset, size in found)
    assert build.program.arena_bytes - 8 < end <= build.program.arena_bytes
    constants = re.findall(r"^const \w+ (\w+)\[", build.files["net_weights.c"], re.M)
    assert {"net_layer0_weights", "net_layer1_weights", "net_layer2_weights"} <= set(constants)


@pytest.mark.parametrize("target", ["portable", "c28x"])
def test_a_tiny_model_gives_the_golden_source(target):
    """A change here is for review. NNKILN_GOLDEN=write accepts it."""
    b = Builder()
    x = b.input((1, 5, 4, 2), scale=0.5, zero_point=1, name="image")
    y = b.max_pool(x, (4, 2), stride=(1, 2), padding="same", name="pooled")
    b.add(y, y, scale=1.0, zero_point=0, name="doubled")
    source = nnkiln.compile(load_built(b), target, name="tiny").files["tiny.c"]
    if os.environ.get("NNKILN_GOLDEN") == "write":
        (GOLDEN / f"{target}.c").write_text(source, newline="\n")
    assert source == (GOLDEN / f"{target}.c").read_text()


@cache
def small_source(target):
    files = nnkiln.compile(load_built(*small_model()), target, name="net").files
    return {name: files[name] for name in ("net.h", "net.c")}


UNWOUND = ["-g0", "-g0 -funwind-tables", "-g -funwind-tables", "-g -O0", "-g -flto"]
UNWINDING = [
    (target, cc, flags)
    for target, gcc in (("cortex-m55", ARM_GCC), ("rv32imc", "riscv64-unknown-elf-gcc"))
    for cc in (gcc, None)
    for flags in UNWOUND
]


@pytest.mark.parametrize(
    ("target", "cc", "flags"), quick(UNWINDING, ("cortex-m55", None, "-g0 -funwind-tables"))
)
def test_unwind_information_is_accepted_with_and_without_g(target, cc, flags):
    tools = toolchain(target, cc, cflags=f"{flags} -Wall -Wextra -Werror")
    assert len(tools.compile(small_source(target))) == 1


_FIRMWARE = """
#include "net.h"
void nnkiln_entry(void)
{
    net_context net;
    net_init(&net, (net_arena *)0x80000);
    net_run(&net);
}
"""
_SCRIPT = """ENTRY(nnkiln_entry)
SECTIONS { .text 0x1000 : { *(.text .text.* .rodata .rodata.*) } /DISCARD/ : { *(.ARM.exidx*) } }
"""
_KEPT = {n: getattr(arm_const, f"UC_ARM_REG_R{n}") for n in (*range(4, 12), 14)}


@pytest.mark.parametrize(("target", "cc"), [("cortex-m0", ARM_GCC), ("cortex-m4", CLANG)])
def test_the_frame_tables_give_the_caller_s_registers_at_every_instruction(target, cc):
    """It unwinds by the tables as a debugger would, and compares with the state at the call."""
    tools, linker = (toolchain(target, each, "soft", "-g") for each in (cc, ARM_GCC))
    files = nnkiln.compile(load_built(*small_model()), target, name="net").files
    image = linker.link_image(tools.compile({**files, "firmware.c": _FIRMWARE}), _SCRIPT)
    elf = ELFFile(io.BytesIO(image.read_bytes()))
    symbols = elf.get_section_by_name(".symtab").iter_symbols()
    names = re.findall(r"NET_ASSEMBLY\((\w+_\d+)\)", files["net.c"])
    starts = {each["st_value"] & ~1 for each in symbols if each.name in names}
    tables = {
        entry["initial_location"]: entry
        for entry in elf.get_dwarf_info().CFI_entries()
        if isinstance(entry, FDE) and entry["address_range"]
    }
    core = Uc(UC_ARCH_ARM, UC_MODE_THUMB)
    core.mem_map(0, 0x100000)
    core.mem_write(0x1000, elf.get_section_by_name(".text").data())
    at_call, checked = {}, set()

    def check(_core, address, _size, rows):
        sp, now = core.reg_read(arm_const.UC_ARM_REG_SP), {}
        if address in starts:
            at_call.update({n: core.reg_read(r) for n, r in _KEPT.items()}, sp=sp)
        if address in checked:
            return
        checked.add(address)
        row = [each for each in rows if each["pc"] <= address][-1]
        now["sp"] = sp + row["cfa"].offset
        for number, register in _KEPT.items():
            slot = row[number].arg if number in row else None
            stored = None if slot is None else core.mem_read(now["sp"] + slot, 4)
            now[number] = np.frombuffer(stored, "<u4")[0] if stored else core.reg_read(register)
        assert now == at_call, hex(address)

    for start in starts:
        end, rows = start + tables[start]["address_range"], tables[start].get_decoded().table
        core.hook_add(UC_HOOK_CODE, check, rows, start, end - 1)
    core.reg_write(arm_const.UC_ARM_REG_SP, 0x100000)
    core.reg_write(arm_const.UC_ARM_REG_LR, 0x801)
    core.emu_start(elf["e_entry"] | 1, 0x800)
    assert len(starts) >= 3 and starts < checked
