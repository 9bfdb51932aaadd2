"""The Signal library's audio front end. Each routine is a file in `c/`."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.portable.routines import RoutineKernel
from nnkiln.backend.kernels.unit import Unit
from nnkiln.ir import Array
from nnkiln.ir.ops import filter_bank, spectrum


class SignalWindow(RoutineKernel[spectrum.SignalWindow]):
    computes = spectrum.SignalWindow
    stack_bytes = 64

    def cost(self, rows: int) -> Cost:
        return Cost(10 * self.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        function = unit.library("apply_window")
        return self.call(function, self.size, self.step.inputs[1].size, self.meaning.shift)


class AutoScale(RoutineKernel[spectrum.AutoScale]):
    computes = spectrum.AutoScale
    stack_bytes = 48

    def cost(self, rows: int) -> Cost:
        return Cost(16 * self.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        return self.call(unit.library("scale_to_peak"), self.size)


class RealFft(RoutineKernel[spectrum.RealFft]):
    computes = spectrum.RealFft
    stack_bytes = 232

    def cost(self, rows: int) -> Cost:
        return Cost(12 * self.step.output.size * self.meaning.length.bit_length())

    def write(self, unit: Unit, rows: int) -> list[str]:
        def table(stem: str, turns: Array) -> str:
            return unit.constant(stem, turns.view(np.float64).astype(np.int16))

        samples = self.step.node.inputs[0].shape[-1]
        return self.call(
            unit.library("real_fft_int16"),
            self.size // samples,
            samples,
            self.meaning.length // 2,
            table("twiddles", self.meaning.twiddles()),
            table("separators", self.meaning.separators()),
        )


class Energy(RoutineKernel[spectrum.Energy]):
    computes = spectrum.Energy
    stack_bytes = 48

    def cost(self, rows: int) -> Cost:
        return Cost(5 * self.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        bounds = (self.meaning.start, self.meaning.end)
        return self.call(unit.library("bin_energies"), self.size // 2, *bounds)


class FilterBank(RoutineKernel[filter_bank.FilterBank]):
    computes = filter_bank.FilterBank
    stack_bytes = 112

    def cost(self, rows: int) -> Cost:
        return Cost(8 * self.meaning.macs(self.step.node) + 24 * self.step.output.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        stems = ("bands", "rising", "falling")
        tables = (unit.constant(stem, getattr(self.meaning, stem)) for stem in stems)
        return self.call(unit.library("filter_bank"), self.step.output.size, *tables)


class SquareRoot(RoutineKernel[filter_bank.SquareRoot]):
    computes = filter_bank.SquareRoot
    stack_bytes = 96

    def cost(self, rows: int) -> Cost:
        return Cost(400 * self.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        return self.call(unit.library("nearest_roots"), self.size)


class SpectralSubtraction(RoutineKernel[filter_bank.SpectralSubtraction]):
    computes = filter_bank.SpectralSubtraction
    stack_bytes = 136

    def cost(self, rows: int) -> Cost:
        return Cost(50 * self.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        op = self.meaning
        shares = np.array([*op.smoothing, *op.memory, op.least_share], np.uint32)
        settings = (op.share_bits, op.estimate_bits, int(op.clamping))
        function = unit.library("subtract_noise")
        return self.call(function, self.size, unit.constant("shares", shares), *settings)


class GainControl(RoutineKernel[filter_bank.GainControl]):
    computes = filter_bank.GainControl
    stack_bytes = 96

    def cost(self, rows: int) -> Cost:
        return Cost(80 * self.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        return self.call(unit.library("control_gain"), self.size, self.meaning.shift)


class Logarithm(RoutineKernel[filter_bank.Logarithm]):
    computes = filter_bank.Logarithm
    stack_bytes = 96

    def cost(self, rows: int) -> Cost:
        return Cost(70 * self.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        op, function = self.meaning, unit.library("scaled_logarithms")
        table = unit.constant("corrections", op.corrections())
        return self.call(function, self.size, op.shift, op.scale, table)


KERNELS = (
    SignalWindow,
    AutoScale,
    RealFft,
    Energy,
    FilterBank,
    SquareRoot,
    SpectralSubtraction,
    GainControl,
    Logarithm,
)
