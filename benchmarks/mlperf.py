"""Instructions, flash and RAM on Cortex-M4, beside CMSIS-NN and TFLite Micro."""

import tomllib
from functools import cache
from pathlib import Path

import nnkiln
from benchmarks.tables import GCC, models_folder, print_table

BASELINE = tomllib.loads(Path(__file__).with_name("cmsis_nn.toml").read_text("utf-8"))
MOBILENET_V2 = "mobilenet_v2_quantized_1x3x224x224"


@cache
def measure(
    model: str,
    optimize: str = "speed",
    cc: str | None = GCC,
    target: str = "cortex-m4",
    iso_c: bool = False,
    flash_budget: str | None = None,
) -> nnkiln.Profile:
    (path,) = models_folder().glob(f"*/{model}.tflite")
    options = {"optimize": optimize, "cc": cc, "iso_c": iso_c, "flash_budget": flash_budget}
    return nnkiln.compile(nnkiln.load(path), target, **options).profile()


def speed(model: str) -> list[object]:
    ours, theirs = measure(model), BASELINE[model]["cortex-m4"]["instructions"]
    by_zig = measure(model, cc=None).instructions
    ratio = f"{theirs / ours.instructions:.2f}"
    return [model, theirs, ours.instructions, by_zig, ratio]


def flash(model: str) -> list[object]:
    ours, small = measure(model), measure(model, "flash")
    sizes = [ours.flash_bytes, measure(model, cc=None).flash_bytes, small.flash_bytes]
    return [model, BASELINE[model]["cortex-m4"]["flash"], *sizes, extra(small, ours)]


def ram(model: str) -> list[object]:
    ours, small = measure(model), measure(model, "ram")
    tensors = BASELINE.get(model, {}).get("tensors", "-")
    return [model, tensors, ours.ram_bytes, small.ram_bytes, extra(small, ours)]


def extra(other: nnkiln.Profile, default: nnkiln.Profile) -> str:
    return f"{other.estimated_cycles / default.estimated_cycles - 1:+.1%}"


if __name__ == "__main__":
    print_table(
        ["Instructions", "CMSIS-NN", "GCC", "zig", "Times fewer"],
        map(speed, BASELINE),
    )
    print_table(
        ["Flash bytes", "CMSIS-NN", "GCC", "zig", "`--optimize flash`", "Its cycles"],
        map(flash, BASELINE),
    )
    print_table(
        ["RAM bytes", "TFLite Micro's tensors", "Default", "`--optimize ram`", "Its cycles"],
        map(ram, [*BASELINE, MOBILENET_V2]),
    )
