"""NPUs on boards: which one a board has, what it reaches, and the caches between."""

import subprocess

import pytest
from elftools.elf.elffile import ELFFile

import nnkiln
from nnkiln.execute.toolchains.commands import ZIG
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.corpus import corpus_path
from tests.support.npus import as_neutron, load
from tests.support.programs import run
from tests.support.sweeps import quick

SINCE_3_0 = "Converted with eIQ neutron-{}\nVersion: 3.2.2+0Xab\nTarget: {}\nTFLite: 2\n"


def neutron(target="imxrt700", program="compiler"):
    b = Builder()
    b.conv(b.input((1, 5, 5, 3)), 5)
    return load(as_neutron(b.tflite(), stamp=SINCE_3_0.format(program, target)))


def homes(build):
    memories = build.report()["board"]["memories"]
    return {part: each["name"] for each in memories for part in each["holds"]}


@pytest.mark.parametrize(
    ("model", "board", "arena", "weights"),
    [
        ("tflm/person_detect_vela", "mps3-an547", "sram", "ddr"),
        ("nxp/rt700_ds_cnn_s_npu", "mimxrt700-evk-hifi4", "sram", "sram"),
        ("nxp/rt700_ds_cnn_s_npu", "mimxrt700-evk", "uncached", "model"),
    ],
)
def test_a_converted_file_goes_where_its_npu_can_reach(model, board, arena, weights):
    found = homes(nnkiln.compile(nnkiln.load(corpus_path(f"models/{model}.tflite")), board=board))
    assert (found["arena"], found["weights"]) == (arena, weights)


@pytest.mark.parametrize(
    ("board", "has"),
    [("frdm-mcxn947", "neutron-mcxn"), ("mps3-an547", "ethos-u55"), ("pico2", "no NPU")],
)
def test_a_board_refuses_the_jobs_of_another_npu(board, has):
    with pytest.raises(nnkiln.InputError, match=f"needs neutron-rt700, and {board} has {has}"):
        nnkiln.compile(neutron(), board=board)
    with pytest.raises(nnkiln.InputError, match=f"needs ethos-u65-256, and {board} has {has}"):
        nnkiln.compile(neutron(), board=board, npu="ethos-u65-256")


def test_a_users_board_need_not_name_its_npu(tmp_path):
    text = 'version = 1\ntarget = "cortex-m33"\n%s[memory.all]\nkind = "ram"\naddress = 0\n'
    text += 'size = "1M"\nholds = ["code", "data", "weights", "arena"]\n'
    for named in ("", 'npu = "Neutron"\n', 'npu = "our-own"\n'):
        (tmp_path / "own.toml").write_text(text % named)
        assert homes(nnkiln.compile(neutron(), board=tmp_path / "own.toml"))["arena"] == "all"


@pytest.mark.parametrize("program", ["converter", "compiler"])
def test_the_stamp_of_nxps_later_converters_names_the_chip_and_the_version(program):
    build = nnkiln.compile(neutron("mcxn94x", program), "cortex-m33")
    assert build.report()["npu"]["name"] == "neutron-mcxn"
    assert "3.2.2+0Xab" in build.files["model.h"]
    with pytest.raises(nnkiln.InputError, match="for neutron-mcxn, and cannot run on neutron-rt"):
        nnkiln.compile(neutron("mcxn94x", program), "cortex-m33", npu="neutron-rt700")
    with pytest.raises(nnkiln.InputError, match="for imx95"):
        neutron("imx95", program)


# A stand-in, with the declarations of the SDK's fsl_cache.h and NeutronDriver.h.
CACHE_HEADER = """#include <stdint.h>
void XCACHE_CleanCacheByRange(uint32_t address, uint32_t size_byte);
void XCACHE_InvalidateCacheByRange(uint32_t address, uint32_t size_byte);
"""
FIRMWARE = """#include "fsl_cache.h"
#include "model_static.h"
static int cleaned, invalidated;
void XCACHE_CleanCacheByRange(uint32_t address, uint32_t size) { cleaned += address && size; }
void XCACHE_InvalidateCacheByRange(uint32_t address, uint32_t size) { invalidated += size > 0; }
int32_t neutronInit(void) { return 0; }
size_t neutronGetModelContextSize(void) { return 100; }
int32_t neutronModelPrepare(const char **model, void **handle) { return *model[0] != 'n'; }
int32_t neutronRunBlocking(void *handle, const void *data) { return 0; }
int32_t neutronModelUnprepare(void *handle) { return 0; }
int main(void)
{
    static model_context net;
    return model_init_static(&net) || cleaned != COPIES || model_run(&net) || !invalidated;
}
"""
SCRIPT = """
MEMORY { m_text : ORIGIN = 0x28004300, LENGTH = 0x1FBD00  m_data : ORIGIN = 0x20080000, LENGTH = 1M
         m_ncache : ORIGIN = %#x, LENGTH = 384K }
SECTIONS { INCLUDE model.ld
    .text : { *(.text*) *(.rodata*) } > m_text  .bss : { *(.bss*) } > m_data }"""


@pytest.fixture
def firmware(tmp_path):
    nnkiln.compile(neutron(), board="mimxrt700-evk", iso_c=True).save(tmp_path / "iso")
    nnkiln.compile(neutron(), board="mimxrt700-evk").save(tmp_path)
    (tmp_path / "fsl_cache.h").write_text(CACHE_HEADER)
    (tmp_path / "main.c").write_text(FIRMWARE)
    return tmp_path


@pytest.mark.sweep
def test_static_storage_sets_the_sdks_cache_hooks_and_links_without_the_fragment(firmware):
    sources = ["main.c", *map(str, firmware.glob("iso/*.c"))]
    run([*ZIG, "cc", "-DCOPIES=0", "-I.", "-Iiso", *sources, "-o", "main.exe"], firmware)
    assert subprocess.run([firmware / "main.exe"]).returncode == 0


@pytest.mark.parametrize(
    "uncached", quick([0x20000000, 0x20200000], 0x20000000), ids=["eiq", "sdk"]
)
def test_on_the_rt700_the_weights_boot_from_flash_into_sram(firmware, uncached):
    from unicorn import UC_ARCH_ARM, UC_MODE_THUMB, Uc, arm_const

    (firmware / "user.ld").write_text(SCRIPT % uncached)
    flags = ["-mcpu=cortex-m33", "-O1", "-DCOPIES=1", "-nostartfiles", "-Tuser.ld", "-Wl,-e,main"]
    run([need(ARM_GCC), *flags, "-c", *firmware.glob("*.c")], firmware)
    run([need(ARM_GCC), *flags, *firmware.glob("*.o"), "-o", "image"], firmware)
    core = Uc(UC_ARCH_ARM, UC_MODE_THUMB)
    core.mem_map(0x20000000, 0x600000)
    core.mem_map(0x28000000, 0x200000)
    with (firmware / "image").open("rb") as file:
        image = ELFFile(file)
        symbols = {
            s.name: s["st_value"] for s in image.get_section_by_name(".symtab").iter_symbols()
        }
        for segment in image.iter_segments("PT_LOAD"):
            if segment["p_paddr"] >= 0x28000000:  # Only the flash is programmed.
                core.mem_write(segment["p_paddr"], segment.data())
    assert (symbols["model_static_uncached"], symbols["model_weights_start"]) == (
        uncached,
        0x20400000,
    )
    core.reg_write(arm_const.UC_ARM_REG_SP, 0x20180000)
    core.reg_write(arm_const.UC_ARM_REG_LR, 0x28000001)
    core.emu_start(symbols["main"], 0x28000000)
    assert core.reg_read(arm_const.UC_ARM_REG_R0) == 0
