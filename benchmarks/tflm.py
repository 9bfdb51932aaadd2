"""An application for TFLite Micro on Cortex-M4, before and after `--compat tflm`."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

from elftools.elf.elffile import ELFFile

import nnkiln
from benchmarks.mlperf import BASELINE
from benchmarks.tables import GCC, models_folder, print_table

APPLICATION = """
#include "net_tflm.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
uint8_t arena[NET_TFLM_ARENA_BYTES];
extern "C" int start() {
    tflite::AllOpsResolver resolver;
    tflite::MicroInterpreter net(tflite::GetModel(g_net_model_data), resolver, arena, sizeof arena);
    return net.AllocateTensors() + net.Invoke() + net.output(0)->data.int8[0];
}"""
FLAGS = "-O2 -mcpu=cortex-m4 -mfloat-abi=hard -ffunction-sections -fdata-sections -nostartfiles"


def linked(build: nnkiln.Build) -> tuple[int, int]:
    """The flash of the whole application, and the size of its tensor arena."""
    with tempfile.TemporaryDirectory() as folder:
        sources = [path.name for path in build.save(folder) if path.suffix == ".c"]
        Path(folder, "main.cpp").write_text(APPLICATION)
        flags = [*FLAGS.split(), "-fno-exceptions", "-I.", "-Wl,--gc-sections,-estart"]
        subprocess.run([GCC, *flags, "main.cpp", *sources], cwd=folder, check=True)
        with Path(folder, "a.out").open("rb") as file:
            elf = ELFFile(file)
            stored = [s for s in elf.iter_sections("SHT_PROGBITS") if s["sh_flags"] & 2]
            (arena,) = elf.get_section_by_name(".symtab").get_symbol_by_name("arena")
            return sum(section["sh_size"] for section in stored), arena["st_size"]


def row(model: str) -> list[object]:
    (path,) = models_folder().glob(f"*/{model}.tflite")
    compiled = partial(nnkiln.compile, nnkiln.load(path), "cortex-m4", name="net", compat="tflm")
    build = compiled(cc=GCC)
    before, (flash, arena) = BASELINE[model], linked(build)
    instructions = [before["cortex-m4"]["instructions"], build.profile().instructions]
    arenas = [before["tensors"], arena, linked(compiled(optimize="ram"))[1]]
    return [model, *instructions, *arenas, before["cortex-m4"]["flash"], flash]


if __name__ == "__main__":
    heads = ["Instructions before", "After", "Arena before", "After", "`--optimize ram`"]
    print_table(["Model", *heads, "Flash before", "After"], map(row, BASELINE))
