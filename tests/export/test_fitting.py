"""Fitting a board, and the linker fragments that follow from it."""

import pytest
from elftools.elf.elffile import ELFFile

import nnkiln
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.programs import run, small_model


def board_file(folder, linker="gnu", **memories):
    """Each memory is its kind, its size and more keys. They lie 16 MiB apart."""
    text = f'version = 1\ntarget = "cortex-m4"\nlinker = "{linker}"\n'
    for number, (name, (kind, size, *more)) in enumerate(memories.items()):
        keys = [f'kind = "{kind}"', f"address = {number << 24}", f'size = "{size}"', *more]
        text += "\n".join([f"[memory.{name}]", *keys, ""])
    (folder / "my board.toml").write_text(text)
    return folder / "my board.toml"


def wide_model():
    """It takes 3 KiB in and 32 KiB in the middle, unless its layers are fused."""
    b = Builder()
    return load_built(b, b.mean(b.conv(b.conv(b.input((1, 32, 32, 3)), 32), 8, 1)))


def holdings(build):
    return {each["name"]: each["holds"] for each in build.report()["board"]["memories"]}


def test_the_target_is_the_board_s_unless_another_can_run_there():
    model = load_built(*small_model())
    assert nnkiln.compile(model, board="pico2").report()["target"] == "cortex-m33"
    assert nnkiln.compile(model, "cortex-m0", board="pico2").report()["target"] == "cortex-m0"
    with pytest.raises(nnkiln.InputError, match="does not run on pico2"):
        nnkiln.compile(model, "cortex-m55", board="pico2")
    with pytest.raises(nnkiln.InputError, match="no memory 'dtcm'"):
        nnkiln.compile(model, board="pico2", memories={"dtcm": "4K"})


def test_a_fused_plan_is_preferred_to_slow_memory_and_leaves_room_for_the_stack(tmp_path):
    slow = ("ram", "1M", 'speed = "slow"')
    board = board_file(tmp_path, flash=("flash", "1M"), sram=("ram", "12K"), sdram=slow)
    build = nnkiln.compile(wide_model(), board=board)
    assert holdings(build)["sdram"] == [] and build.report()["ram_bytes"] <= 12 << 10
    exact = ("ram", build.report()["arena_bytes"])
    board = board_file(tmp_path, flash=("flash", "1M"), sram=exact, sdram=slow)
    memories = nnkiln.compile(wide_model(), board=board).report()["board"]["memories"]
    assert all(each["used"] <= each["size"] for each in memories)


def test_a_model_that_does_not_fit_says_by_how_much_and_what_would_help(tmp_path):
    model = wide_model()
    least = nnkiln.compile(model, "cortex-m4", optimize="ram").report()["ram_bytes"]
    board = board_file(tmp_path, flash=("flash", "1M"), sram=("ram", least - 500))
    with pytest.raises(nnkiln.CheckError, match=r"sram is 500 B too small(?s:.*)--user-inputs"):
        nnkiln.compile(model, board=board)
    assert nnkiln.compile(model, board=board, user_inputs=True)
    assert nnkiln.compile(model, board=board_file(tmp_path, f=("flash", "1M"), s=("ram", least)))

    flash = nnkiln.compile(model, "cortex-m4", optimize="flash").report()["flash_bytes"]
    board = board_file(tmp_path, flash=("flash", flash - 300), sram=("ram", "1M"))
    with pytest.raises(nnkiln.CheckError, match=r"flash is 300 B too small(?s:.*)--weights-file"):
        nnkiln.compile(model, board=board)


SCRIPTS = {
    "gnu": """
        MEMORY { ROM : ORIGIN = 0, LENGTH = 1M  RAM : ORIGIN = 0x1000000, LENGTH = 1M
                 tcm_seg : ORIGIN = %s, LENGTH = 1M }
        SECTIONS { INCLUDE model.ld
            .text : { *(.text*) *(.rodata*) } > ROM  .bss : { *(.bss*) } > RAM }""",
    # The shape of Xtensa's scripts, for GNU ld, from which its linker descends.
    "xtensa": """
        MEMORY { ROM : ORIGIN = 0, LENGTH = 1M  RAM : ORIGIN = 0x1000000, LENGTH = 1M
                 tcm_seg : ORIGIN = %s, LENGTH = 1M  far_seg : ORIGIN = 0x3000000, LENGTH = 1M }
        PHDRS { rom PT_LOAD; ram PT_LOAD; tcm_bss_phdr PT_LOAD; far_phdr PT_LOAD; }
        SECTIONS { INCLUDE model.x
            .rodata : { *(.text*) *(.rodata*) } > ROM :rom  .bss : { *(.bss*) } > RAM :ram }""",
}


@pytest.mark.parametrize("linker", SCRIPTS)
def test_the_fragment_places_arena_and_weights_in_the_user_s_own_script(tmp_path, linker):
    board = board_file(
        tmp_path,
        linker,
        rom=("flash", "1M", 'holds = ["code"]'),
        ram=("ram", "1M"),
        tcm=("ram", "1M", 'speed = "fast"', 'region = "tcm_seg"'),
        far=("flash", "1M", *['region = "far_seg"'] * (linker == "xtensa")),
    )
    nnkiln.compile(load_built(*small_model()), board=board).save(tmp_path)
    gcc = [need(ARM_GCC), "-mcpu=cortex-m4", "-ffunction-sections", "-fdata-sections"]
    run([*gcc, "-c", *tmp_path.glob("*.c")], tmp_path)

    def link(origin, *flags, script=SCRIPTS[linker], status=0):
        (tmp_path / "user.ld").write_text(script % origin)
        flags = ["-nostartfiles", "-Tuser.ld", "-Wl,--fatal-warnings,-e,model_run", *flags]
        return run([*gcc, *flags, *tmp_path.glob("*.o"), "-o", "image"], tmp_path, status)

    link("0x2000000", "-Wl,--gc-sections")  # Firmware need not use the static storage.
    link("0x2000000")
    with (tmp_path / "image").open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".symtab")
        names = ("model_run", "model_static_tcm", "model_layer0_weights")
        assert [symbols.get_symbol_by_name(n)[0]["st_value"] >> 24 for n in names] == [0, 2, 3]
    link("0x5000000")  # The script has the last word on where a region lies.
    late = SCRIPTS[linker].replace("SECTIONS {", "SECTIONS { .early : { *(.bss*) } > RAM")
    assert "model_static_tcm is not in tcm" in link("0x2000000", script=late, status=1)


def test_ti_s_fragment_names_the_regions_of_ti_s_command_file():
    model = load_built(*small_model())
    fragment = nnkiln.compile(model, board="f2837xd").files["model.cmd"]
    assert ".bss:model_static_ramgs6 : > RAMGS6, PAGE = 1" in fragment
    assert "{ model_weights.obj(.const) } > FLASHG, PAGE = 0" in fragment
