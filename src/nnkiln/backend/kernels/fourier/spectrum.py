"""The kernel for a frame's spectrum: its window, transform, magnitudes and bands.

A real frame of N samples is transformed as N/2 complex points, and the two halves are then
untangled. With vectors, lane `l` does so for every fourth sample from `l`, and the lanes' results
are summed for each bin.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.fourier.butterflies import Arithmetic, Complex, Real
from nnkiln.backend.kernels.fourier.passes import first_pass, later_pass, pairs, radices, twiddles
from nnkiln.backend.kernels.syntax import (
    OUT_OF_LINE,
    block,
    counter,
    function,
    linear,
    loop,
    loop_if_many,
    names_in,
    rolled,
)
from nnkiln.backend.kernels.unit import SELF, Unit
from nnkiln.backend.lowering import spectra
from nnkiln.backend.lowering.core import Step
from nnkiln.ir import Array
from nnkiln.targets import Target

_BAND_STEP = 4
"""A band's weights are padded to a multiple of this, which one round of its loop takes."""

_BinLoop = tuple[range, Arithmetic, list[tuple[tuple[int, int], Complex]]]
"""A loop over `k`: its statements, and the values that they give for the bins `a * k + b`."""

_UNFUSED = """\
#if defined(__GNUC__) && !defined(__clang__)
__attribute__((optimize("fp-contract=off"))) /* On this core VFMA is slower than VMUL and VADD. */
#endif
"""
_VECTOR_TYPES = """\
/* Four lanes, which need no more alignment than one does. */
typedef float float4 __attribute__((vector_size(16), aligned(4), may_alias));
typedef int16_t short4 __attribute__((vector_size(8), aligned(2), may_alias));"""


class Spectrum(Kernel[spectra.Spectrum]):
    name = "portable"
    operator = spectra.Spectrum
    scratch_type = "float"
    lanes: ClassVar[int] = 1
    widest_radix: ClassVar[int] = 8

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self._meaning = op = self.op.meaning
        if self.lanes > 1 and op.length % (4 * self.lanes):
            raise Declined(f"its length is no multiple of {4 * self.lanes}")
        self._paired = op.length % 2 == 0
        self._point = self.lanes * (1 + self._paired)
        """The samples in a complex point."""
        self._points = op.length // self._point
        self._radices = radices(self._points, self.widest_radix)
        self._buffer = 2 * self.lanes * (self._points + 1) + _BAND_STEP
        """Floats in each of the two. The point after the last repeats the first."""
        self._kind = "float4" if self.lanes > 1 else "float"
        # Untangling gives twice each bin. A window that only scales joins that step.
        self._window = op.window / (1 + self._paired)
        uniform = (op.window == op.window[0]).all() and len(op.window) % self._point == 0
        self._scale = (
            float(self._window[0]) if uniform and self._paired and op.window[0] > 0 else None
        )
        fused = target.timing.pipeline.rules.get("float_multiply_add") if target.timing else None
        self._fusing_is_slow = bool(fused and fused.pipe and fused.holds.get(fused.pipe, 0) > 2)
        self.scratch_bytes = 4 * 2 * self._buffer
        self.stack_bytes = 96 + 160 * self.lanes

    def cost(self, rows: int) -> Cost:
        op, sums = self._meaning, self._bands()[1].size if self._meaning.bands is not None else 0
        passes = self._points * (9 * len(self._radices) + 3 * math.log2(self._points) + 4)
        untangled = 30 * min(len(op.bins), self._points // 2 + 1)
        each = 8 * bool(op.power) + 20 * (self.lanes > 1)
        return Cost(rows * round(passes + untangled + each * len(op.bins) + 5 * sums))

    def write(self, unit: Unit, rows: int) -> list[str]:
        op, (frames, *divisors) = self._meaning, self.step.inputs
        if self.lanes > 1:
            unit.function("vector_types", _VECTOR_TYPES, 0)
        frame = counter("frame", rows)
        source = linear("input", (frame, frames.strides[1]))
        output = linear("output", (frame, self.step.output.strides[1]))
        here, there = "scratch", linear("scratch", self._buffer)
        lines = []
        for number, call in enumerate(self._passes(unit)):
            lines.append(f"{call}({there if number else source}, {here});")
            here, there = there, here
        if self._paired:
            copy = f"({there})[{2 * self.lanes * self._points} + part] = ({there})[part];"
            lines += loop("part", 2 * self.lanes, [copy])
        if self.lanes > 1:
            lines.append(f"{self._untangled_lanes(unit)}({there}, {here});")
            here, there = there, here
        gain = ", gain" * bool(divisors)
        if op.bands is None:
            lines.append(f"{self._bins(unit, bool(gain))}({there}, {output}{gain});")
        else:
            lines.append(f"{self._bins(unit, False)}({there}, {here});")
            lines.append(f"{self._band_sums(unit, bool(gain))}({here}, {output}{gain});")
        divisor = {
            None: "*input1",
            1: "(*input1 < 0 ? -*input1 : *input1)",
            2: "(*input1 * *input1)",
        }
        start = [f"const float gain = 1.0f / {divisor[op.power]};"] * bool(gain)
        return [*start, *loop_if_many("frame", rows, lines)]

    def _function(
        self,
        unit: Unit,
        stem: str,
        comment: str,
        body: list[str],
        source: str = "",
        result: str = "",
    ) -> str:
        """It reads `from` and writes `to`, which hold parts unless other types are given."""
        used, pointer = names_in(body), unit.dialect.pointer
        parameters, start = [], [f"const {self._kind} zero = {{0}};"] * ("zero" in used)
        for name, kind, const in (
            ("from", source or self._kind, True),
            ("to", result or self._kind, False),
        ):
            stored = {"float4": "float", "short4": "int16_t"}.get(kind, kind)
            own = name if stored == kind else f"{name}_lanes"
            parameters.append(
                f"{pointer(stored, const)}{'__restrict ' * (not unit.dialect.iso)}{own}"
            )
            start += [f"{pointer(kind, const)}const {name} = ({pointer(kind, const)}){own};"] * (
                own != name
            )
        parameters += ["float gain"] * ("gain" in used)
        unfused = _UNFUSED * (self._fusing_is_slow and not unit.dialect.iso)
        signature = f"{unfused}{OUT_OF_LINE} void {SELF}({', '.join(parameters)})"
        return unit.function(stem, function(comment, signature, [*start, *body]))

    def _passes(self, unit: Unit) -> Iterator[str]:
        """The first reads the frame, and applies the window."""
        op, kind, parts = self._meaning, self._kind, 1 + self._paired
        dtype, (radix, *others) = self.step.inputs[0].dtype, self._radices
        stored = unit.dialect.type(dtype)
        factors = "" if self._scale else unit.constant("window", self._window.astype(np.float32))
        given, ragged = divmod(len(op.window), self._point)

        def load(arithmetic: Arithmetic, point: str, more: int) -> Complex:
            def part(index: int) -> Real:
                at = linear((point, parts), parts * more + index)
                value = f"from[{at}]"
                if ragged:
                    return arithmetic.named(value)
                if dtype.kind != "f":
                    lanes = self.lanes > 1
                    value = (
                        f"__builtin_convertvector({value}, float4)" if lanes else f"(float){value}"
                    )
                table = f"((const float4 *){factors})" if self.lanes > 1 else factors
                return arithmetic.named(f"{value} * {table}[{at}]" if factors else value)

            return part(0), part(1) if self._paired else Real()

        source = stored if self.lanes == 1 else kind if dtype.kind == "f" else "short4"
        if ragged:
            width, given, source = len(op.window), given + 1, kind
            body = rolled(loop("n", width, [f"to[n] = (float)from[n] * {factors}[n];"]))
            body += loop("n", self._point - ragged, ["to[n] = 0.0f;"], width)
            yield self._function(
                unit, "window", "Windows a frame, and fills its last point.", body, stored, "float"
            )
        body = first_pass(kind, self._points, radix, given, load, self._twiddles(unit, 1, radix))
        yield self._function(unit, "fft_pass", f"The first pass, of radix {radix}.", body, source)
        done = radix
        for radix in others:
            body = later_pass(kind, self._points, radix, done, self._twiddles(unit, done, radix))
            yield self._function(unit, "fft_pass", f"A pass of radix {radix}.", body)
            done *= radix

    def _twiddles(self, unit: Unit, done: int, radix: int) -> str:
        points = self._points // done
        return unit.constant("twiddles", twiddles(points, radix)) if points > radix else ""

    def _untangle(
        self, unit: Unit, arithmetic: Arithmetic, bins: range, both: bool
    ) -> list[Complex]:
        """Bin `k` of the real transform, and with `both` its partner from the other end."""
        turns = np.arange(bins.start, bins.stop) / (2 * self._points)
        table = unit.constant("twiddles", pairs(np.exp(-2j * np.pi * turns) * (self._scale or 1)))
        near, far = (
            (arithmetic.named(f"from[{linear(*at)}]"), arithmetic.named(f"from[{linear(*at, 1)}]"))
            for at in ((("k", 2),), (2 * self._points, ("k", -2)))
        )
        far = (far[0], -far[1])
        even, odd = arithmetic.sum(near, far), arithmetic.difference(near, far)
        real, imaginary = (f"{table}[{linear(('k', 2), part - 2 * bins.start)}]" for part in (0, 1))
        turned = arithmetic.product((odd[1], -odd[0]), real, imaginary)
        if self._scale:
            even = arithmetic.scale(even[0], self._scale), arithmetic.scale(even[1], self._scale)
        results = [arithmetic.sum(even, turned)]
        if both:
            partner = arithmetic.difference(even, turned)
            results.append((partner[0], -partner[1]))
        return results

    def _untangled_lanes(self, unit: Unit) -> str:
        arithmetic, bins = Arithmetic(self._kind), range(self._points // 2 + 1)
        places = ((("k", 2),), (2 * self._points, ("k", -2)))
        for at, value in zip(places, self._untangle(unit, arithmetic, bins, True), strict=True):
            arithmetic.lines += [f"to[{linear(*at, part)}] = {value[part]};" for part in (0, 1)]
        body = rolled(loop("k", len(bins), arithmetic.lines))
        return self._function(unit, "untangle", "Each lane's real transform.", body)

    def _bins(self, unit: Unit, gained: bool) -> str:
        op, body = self._meaning, []
        for bins, arithmetic, values in self._bin_loops(unit):
            for at, (real, imaginary) in values:
                times = " * gain" * gained
                if op.power is None:
                    for part, value in enumerate((real, imaginary)):
                        place = linear(("k", 2 * at[0]), 2 * (at[1] - op.bins.start) + part)
                        arithmetic.lines.append(f"to[{place}] = {value}{times};")
                    continue
                size = f"{real.name} * {real.name} + {imaginary.name} * {imaginary.name}"
                size = f"{square_root(unit)}({size})" if op.power == 1 else f"({size})"
                arithmetic.lines.append(
                    f"to[{linear(('k', at[0]), at[1] - op.bins.start)}] = {size}{times};"
                )
            body += rolled(loop("k", len(bins), arithmetic.lines, bins.start))
        spare = -len(op.bins) % _BAND_STEP if op.bands is not None else 0
        body += loop("k", spare, ["to[k] = 0.0f;"], len(op.bins)) if spare > 0 else []
        return self._function(unit, "bins", "The bins that are in use.", body, result="float")

    def _bin_loops(self, unit: Unit) -> Iterator[_BinLoop]:
        wanted, points = self._meaning.bins, self._points
        if self.lanes > 1:
            yield from self._lane_sums(unit)
        elif not self._paired:
            arithmetic = Arithmetic("float")
            value = arithmetic.named("from[k * 2]"), arithmetic.named("from[k * 2 + 1]")
            yield wanted, arithmetic, [((1, 0), value)]
        else:
            # Bins k and `points - k` share most of their work, where both are wanted.
            low = max(wanted.start, points + 1 - wanted.stop)
            shared = range(low, points // 2 + 1)
            singles = (range(wanted.start, low), range(points - low + 1, wanted.stop))
            for bins in filter(None, (shared, *singles) if shared else (wanted,)):
                arithmetic = Arithmetic("float")
                values = self._untangle(unit, arithmetic, bins, both=bins is shared)
                yield bins, arithmetic, list(zip(((1, 0), (-1, points)), values, strict=False))

    def _lane_sums(self, unit: Unit) -> Iterator[_BinLoop]:
        """A lane's own transform repeats, and its upper half mirrors the lower."""
        op, points = self._meaning, self._points
        turns = np.outer(op.bins, np.arange(self.lanes)) / op.length
        table = (
            f"((const float4 *){unit.constant('twiddles', pairs(np.exp(-2j * np.pi * turns), 1))})"
        )
        for number, first in enumerate(range(0, op.bins.stop, points)):
            if not (bins := range(max(first, op.bins.start), min(first + points, op.bins.stop))):
                continue
            at = (2 * (first + points), ("k", -2)) if number % 2 else (-2 * first, ("k", 2))
            arithmetic = Arithmetic(self._kind)
            real, imaginary = (arithmetic.named(f"from[{linear(*at, part)}]") for part in (0, 1))
            cosine, sine = (
                f"{table}[{linear(('k', 2), part - 2 * op.bins.start)}]" for part in (0, 1)
            )
            terms = arithmetic.product(
                (real, -imaginary if number % 2 else imaginary), cosine, sine
            )
            for name, term in zip(("real", "imaginary"), terms, strict=True):
                arithmetic.lines.append(f"const float {name} = {_lane_sum(term.name)};")
            value = Real("real", terms[0].negated), Real("imaginary", terms[1].negated)
            yield bins, arithmetic, [((1, 0), value)]

    def _bands(self) -> tuple[Array, Array]:
        """Each band's first bin and number of rounds; and all their weights."""
        matrix = np.asarray(self._meaning.bands)
        matrix = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % _BAND_STEP)))
        spans, weights = [], []
        for row in matrix:
            used = np.flatnonzero(row) if row.any() else [0]
            rounds = -(-(used[-1] + 1 - used[0]) // _BAND_STEP)
            first = min(used[0], len(row) - rounds * _BAND_STEP)
            spans.append((first, rounds))
            weights.append(row[first : first + rounds * _BAND_STEP])
        return np.array(spans, np.int32), np.concatenate(weights).astype(np.float32)

    def _band_sums(self, unit: Unit, gained: bool) -> str:
        spans, weights = self._bands()
        table, kind = unit.constant("bands", spans), self._kind
        offsets = unit.constant("offsets", np.asarray(self._meaning.offsets, np.float32))
        floats = unit.dialect.pointer("float", const=True)
        if self.lanes > 1:
            products, total = (
                "*(const float4 *)bin * *(const float4 *)weight",
                f"({_lane_sum('sum')})",
            )
        else:
            products, total = (
                " + ".join(f"bin[{n}] * weight[{n}]" for n in range(_BAND_STEP)),
                "sum",
            )
        advance = [f"sum += {products};", f"bin += {_BAND_STEP};", f"weight += {_BAND_STEP};"]
        band = [
            f"{floats}bin = from + {table}[band * 2];",
            f"{kind} sum = {{0}};",
            *rolled(
                block(f"for (int32_t left = {table}[band * 2 + 1]; left > 0; --left)", advance)
            ),
            f"to[band] = {total}{' * gain' * gained} + {offsets}[band];",
        ]
        body = [
            f"{floats}weight = {unit.constant('weights', weights)};",
            *rolled(loop("band", len(spans), band)),
        ]
        return self._function(unit, "bands", "Sums each band's own bins.", body, "float", "float")


class VectorSpectrum(Spectrum):
    """In GCC's and Clang's vector extension, which every set with vectors of floats has."""

    name = "vector spectrum"
    lanes = 4
    widest_radix = 4


def square_root(unit: Unit) -> str:
    return unit.library("sqrt_f32" if unit.dialect.iso else "fpu_sqrt_f32")


def _lane_sum(vector: str) -> str:
    return f"({vector}[0] + {vector}[1]) + ({vector}[2] + {vector}[3])"
