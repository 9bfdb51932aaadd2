"""Float models, elementary functions and classical models on the FPU, in modelled cycles."""

from pathlib import Path

import numpy as np

import nnkiln
from benchmarks.audio import graph_of, measure, without_stalls
from benchmarks.tables import GCC, models_folder, print_table
from nnkiln.formats import network as net

CMSIS_NN = {
    "ad01_f32.tflite": (1_639_102, 1_985_491, 1_723_573),
    "resnet8_cifar10_f32.tflite": (81_932_886, 98_284_617, 76_426_380),
}
"""Its cycles on the same three parts. docs/benchmarks.md has the method."""
TRAINED = models_folder().parent / "cases" / "trained"
ELEMENTS = 2048


def network_rows():
    paths = [next(models_folder().rglob(name)) for name in CMSIS_NN]
    for path in (TRAINED / "gru.onnx", TRAINED / "lstm.onnx", *paths):
        model = nnkiln.load(path)
        m4, m7 = measure(model), measure(model, "cortex-m7")
        yield path.name, without_stalls(m4), m4.estimated_cycles, m7.estimated_cycles
        if path.name in CMSIS_NN:
            yield "The same by CMSIS-NN", *CMSIS_NN[path.name]


def function_rows():
    rng = np.random.default_rng(0)
    for name in ("EXP", "LOG", "SQRT", "LOGISTIC", "TANH", "GELU"):
        graph = graph_of((1, ELEMENTS), lambda x, name=name: net.apply(name, x))
        values = rng.uniform(0 if name in ("LOG", "SQRT") else -5, 5, (1, ELEMENTS))
        row = [name]
        for iso_c in (True, False):
            build = nnkiln.compile(
                nnkiln.Model(Path(name), graph), "cortex-m4", cc=GCC, iso_c=iso_c
            )
            profile = build.profile(values.astype(np.float32))
            row += [round(n / ELEMENTS) for n in (profile.instructions, without_stalls(profile))]
        yield row


def classical_rows():
    for path in sorted(TRAINED.glob("sk_*.onnx")):
        profile = measure(nnkiln.load(path))
        yield path.name, without_stalls(profile), profile.flash_bytes, profile.ram_bytes


if __name__ == "__main__":
    print_table(["Cycles", "M4", "STM32L4R5", "STM32H7A3"], network_rows())
    heads = ["An element", "Instructions, ISO C", "Cycles, ISO C", "Instructions", "Cycles"]
    print_table(heads, function_rows())
    print_table(["Model", "M4 cycles", "Flash", "RAM"], classical_rows())
