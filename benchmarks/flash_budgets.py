"""What `quantize --flash-budget` costs in accuracy and in cycles, on a Cortex-M4.

Files are scored under LiteRT, on samples that `quantize` never saw.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import nnkiln
from benchmarks import quantization
from benchmarks.quantization import Data, photos, under_litert
from benchmarks.tables import models_folder, print_table
from nnkiln.formats import tflite
from nnkiln.quantizer.preparation import is_quantized

_TARGET = "cortex-m4"


@dataclass(frozen=True)
class Case:
    path: str
    budget: int
    data: Callable[[], Data]


def _keywords() -> Data:
    data = quantization.CASES["mlperf/kws_dscnn_hybrid.tflite"]()
    return Data(data.samples[200:], data.labels[200:], data.samples[:200])


def _people(size: int, low: float) -> Data:
    """Calibrated on ImageNet's photographs, and scored without labels on COCO's."""
    scored, calibration = (photos(name, size)[0] * (1 - low) + low for name in ("coco", "imagenet"))
    return Data(scored, np.zeros(0), calibration)


_RESNET = "mlperf/resnet8_cifar10_f32.tflite"
CASES = {
    "resnet8": Case(_RESNET, 64_000, quantization.CASES[_RESNET]),
    "kws": Case("mlperf/kws_dscnn_int8.tflite", 26_000, _keywords),
    "vww": Case("mlperf/vww96_f32.tflite", 46_000, lambda: _people(96, 0)),
    "mcunet_vww": Case("../cases/mcunet/mcunet_vww.tflite", 325_000, lambda: _people(80, -1)),
}


@dataclass(frozen=True)
class Fit:
    """Accuracies and the agreement are percentages."""

    full_bytes: int
    flash_bytes: int
    before: float | None
    after: float | None
    agreement: float
    seconds: float
    cycles: int
    full_cycles: int
    """With 8-bit weights, and likewise the smallest code."""


def fit(name: str) -> Fit:
    case, data = CASES[name], CASES[name].data()
    model = nnkiln.load(models_folder() / case.path)
    samples, calibration = (
        each.reshape(-1, *model.inputs[0].shape) for each in (data.samples, data.calibration)
    )
    start = time.process_time()
    result = nnkiln.quantize(model, calibration, std=1, flash_budget=case.budget, target=_TARGET)
    seconds, flash = time.process_time() - start, result.report()["flash"]
    theirs, ours = (
        under_litert(c, samples).argmax(1) for c in (model.path.read_bytes(), result.content)
    )
    scores = [100 * np.mean(c == data.labels) if data.labels.size else None for c in (theirs, ours)]
    if not is_quantized(model.graph):
        content = nnkiln.quantize(model, calibration, std=1).content
        model = nnkiln.Model(model.path, tflite.read(content, ""))
    full = nnkiln.compile(model, _TARGET, optimize="flash").report()
    return Fit(
        flash["full_flash_bytes"],
        flash["flash_bytes"],
        *scores,
        100 * np.mean(theirs == ours),
        seconds,
        flash["estimated_cycles"],
        full["estimated_cycles"],
    )


def _row(name: str) -> list[object]:
    found = fit(name)
    shares = (
        "-" if x is None else f"{x:.1f}" for x in (found.before, found.after, found.agreement)
    )
    slower = f"{found.cycles / found.full_cycles - 1:+z.0%}"
    sizes = found.full_bytes, CASES[name].budget, found.flash_bytes
    return [name, *sizes, *shares, slower, round(found.seconds)]


if __name__ == "__main__":
    heads = ["Model", "In 8 bits", "Budget", "Flash", "Before", "After", "Agreement", "Cycles"]
    print_table([*heads, "Seconds"], map(_row, sys.argv[1:] or CASES))
