"""Depthwise convolutions and pools. A vector is 128 adjacent bytes of an output row."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import TypeVar

import numpy as np

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.hvx.base import (
    CALL_PACKETS,
    LANES,
    VECTOR,
    HvxKernel,
    as_bytes,
    padded,
    require_bytes,
    split_words,
    suffix,
    vectors_in,
    widened,
)
from nnkiln.backend.kernels.isa.hvx.im2col import (
    Panel,
    copy_cost,
    pixel_spacing,
    scatter,
    tallest_band,
)
from nnkiln.backend.kernels.isa.hvx.requantizer import Narrower, Requantizer
from nnkiln.backend.kernels.nests.functions import write_call
from nnkiln.backend.kernels.nests.loops import tight_loop
from nnkiln.backend.kernels.syntax import block, counter, linear, loop, rolled
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.ir.ops import Axis
from nnkiln.targets import Target

Op = TypeVar("Op", bound=core.Windowed, covariant=True)

_MOST_PHASES = 5
_MOST_AVERAGED = 128
"""So many bytes add up within a halfword."""


class Channelwise(HvxKernel[Op]):
    """A row is cut into spans of a few pixels that nearly fill some vectors: its phases.

    One call computes one phase of every span, so each lane keeps its channel.
    """

    shrinks = True
    narrower: Narrower
    packets: int
    """For one vector."""
    spans_pixels = True

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.dtype = step.output.dtype
        require_bytes(self.dtype)
        _, _, self.width, self.depth = step.output.shape
        self.taps = self.op.window.rows.taps * self.op.window.columns.taps
        self.prepare()
        most = VECTOR * (1 if small_code else _MOST_PHASES) // self.depth
        adjacent = self.op.window.columns.stride == 1 and self.spans_pixels
        self.span = min(
            range(1, max(min(most, self.width), 1) + 1 if adjacent else 2),
            key=lambda span: (-(-self.width // span) + 1) * vectors_in(span * self.depth),
        )
        self.spans, self.phases = -(-self.width // self.span), vectors_in(self.span * self.depth)
        self.most_rows = tallest_band(step)
        self.scratch_bytes = self.scratch_for(min(self.most_rows, step.rows))

    @abstractmethod
    def prepare(self) -> None:
        """Set `narrower` and `packets`, or decline."""

    @abstractmethod
    def compute(self) -> list[str]:
        """Declare `bytes`, from the window that starts at `at`."""

    def more_arguments(self, unit: Unit, phase: str) -> dict[str, object]:
        return {}

    def _panel(self, rows: int) -> Panel:
        return Panel(self.step, self.op, self.depth, self.depth, rows)

    def _stage(self, rows: int) -> int:
        return self._panel(rows).nbytes + self.phases * VECTOR

    def scratch_for(self, rows: int) -> int:
        staged = rows * self.spans * self.span * self.depth
        return self._stage(rows) + (vectors_in(staged) + 1) * VECTOR

    def cost(self, rows: int) -> Cost:
        vectors = self.phases * (2 * CALL_PACKETS + rows * self.spans * self.packets)
        return Cost(
            self._panel(rows).cost + vectors + rows * copy_cost(self.depth, self.width, True)
        )

    def write(self, unit: Unit, rows: int) -> list[str]:
        panel, stage, depth = self._panel(rows), self._stage(rows), self.depth
        # The last phase goes first, since its stores spill into the next span.
        phase = f"({self.phases - 1} - phase)" if self.phases > 1 else "0"
        arguments = {
            "uint8_t *restrict stage": linear("scratch", (phase, VECTOR), stage),
            "const uint8_t *restrict panel": linear("scratch", (phase, VECTOR)),
            "const int32_t *restrict origins": unit.constant("origins", panel.origins(self.span)),
            "const int32_t *restrict taps": unit.constant("taps", panel.taps),
            "int32_t spans": rows * self.spans,
            "int32_t span_bytes": self.span * depth,
            **self.more_arguments(unit, phase),
            **self.narrower.arguments,
        }
        each = ["const uint8_t *const at = panel + origins[i];", *self.compute()]
        head = "for (int32_t i = 0; i < spans; ++i, stage += span_bytes)"
        body = [*self.narrower.setup, *rolled(block(head, [*each, "hvx_store(stage, bytes);"]))]
        comment = f"{self.op.name.replace('_', ' ').capitalize()} of {self.taps} taps."
        call = write_call(unit, f"{self.op.name}_lanes", comment, arguments, body)

        parts = rows if self.width % self.span else 1
        y, spacing = counter("y", parts), pixel_spacing(self.step.output, rows)
        to = linear("output", (y, self.step.output.strides[1]))
        staged = linear("scratch", (y, self.spans * self.span * depth), stage)
        copy = scatter(to, spacing, staged, depth, depth, rows // parts * self.width, spills=False)
        phases = tight_loop("phase", self.phases, call)
        return [*panel.write(unit), *phases, *tight_loop("y", parts, [copy])]


class Depthwise(Channelwise[core.Depthwise]):
    """Four taps are interleaved, so that each word holds one channel's. A lone last tap is not."""

    operator = core.Depthwise

    def prepare(self) -> None:
        self._requantizer = Requantizer(self.op.requantization, self.dtype)
        self.narrower = self._requantizer.narrower
        centred = self.op.centred_weights.reshape(self.depth, self.taps)
        self._parts: list[Array] = []
        """They add up to the centred weights, which may not fit in a signed byte."""
        while centred.any() or not self._parts:
            self._parts.append(np.clip(centred, -128, 127).astype(np.int8))
            centred = centred - self._parts[-1]
        self.packets = 20 + self.taps * (1 + 2 * len(self._parts))

    @cached_property
    def _packed(self) -> Array:
        """A row for each phase."""
        position = np.arange(self.phases * VECTOR).reshape(self.phases, LANES, 4).swapaxes(1, 2)
        channels = position % self.depth
        bias = self.op.folded_bias.astype(np.int32)[channels][:, :, None]
        constants = np.concatenate([bias, self._requantizer.constants(channels)], 2)
        vectors = [as_bytes(constants)]
        for first in range(0, self.taps, 4):
            for part in self._parts:
                weights = padded(part[:, first : first + 4], 1, 4)[channels]
                if first == self.taps - 1:
                    weights = weights[..., :1] * np.eye(4, dtype=np.int8)[:, None]
                vectors.append(as_bytes(weights))
        return np.concatenate([each.reshape(self.phases, -1) for each in vectors], 1)

    def more_arguments(self, unit: Unit, phase: str) -> dict[str, object]:
        weights = unit.constant("weights", self._packed, VECTOR)
        start = linear(weights, (phase, self._packed.shape[1]))
        return {"const hvx *restrict constants": f"(const hvx *)({start})"}

    def compute(self) -> list[str]:
        each, (fours, rest) = 1 + self._requantizer.vectors, divmod(self.taps, 4)
        lines = [f"hvx sum{i} = constants[{i * each}];" for i in range(4)]
        lines += [f"const hvx *weights = constants + {4 * each};", "const int32_t *tap = taps;"]
        if fours:
            # Unrolled, more weights would be hoisted than there are registers.
            quads = block(f"for (int32_t n = 0; n < {fours}; ++n, tap += 4)", self._multiply(4))
            lines += rolled(quads) if fours * len(self._parts) > 2 else quads
        lines += self._multiply(rest) if rest else []
        for i in range(4):
            constants = [f"constants[{i * each + n}]" for n in range(1, each)]
            lines += self._requantizer.scale(f"sum{i}", constants)
        return [*lines, *self.narrower.narrow("bytes", [f"sum{i}" for i in range(4)])]

    def _multiply(self, taps: int) -> list[str]:
        lines = [f"const hvx x{tap} = hvx_load(at + tap[{tap}]);" for tap in range(taps)]
        words = ["x0"] * 4
        if taps > 1:
            a, b, c, d = (f"x{tap % taps}" for tap in range(4))
            pairs = {"ab": f"Q6_Wb_vshuffoe_VbVb({b}, {a})", "cd": f"Q6_Wb_vshuffoe_VbVb({d}, {c})"}
            for name, half in (("even", "lo"), ("odd", "hi")):
                pairs[name] = f"Q6_Wh_vshuffoe_VhVh(Q6_V_{half}_W(cd), Q6_V_{half}_W(ab))"
            lines += [f"const HVX_VectorPair {name} = {value};" for name, value in pairs.items()]
            words = [f"Q6_V_{half}_W({name})" for half in ("lo", "hi") for name in ("even", "odd")]
        dot = f"Q6_Vw_vrmpyacc_VwV{suffix(self.dtype)}Vb"
        products = [f"sum{i} = {dot}(sum{i}, {word}, *weights++);" for i, word in enumerate(words)]
        return lines + products * len(self._parts)


class MaxPool(Channelwise[core.MaxPool]):
    operator = core.MaxPool

    def prepare(self) -> None:
        self.narrower = Narrower(self.dtype, 0, self.op.minimum, self.op.maximum)
        self.packets = 4 + self.taps

    def compute(self) -> list[str]:
        b = suffix(self.dtype)
        take = f"bytes = Q6_V{b}_vmax_V{b}V{b}(bytes, hvx_load(at + taps[tap]));"
        clamp = f"bytes = {self.narrower.clamp('bytes')};"
        return ["hvx bytes = least;", *_each_tap(self.taps, take), clamp, "(void)zero;"]


class AveragePool(Channelwise[core.AveragePool]):
    """Each pixel's reciprocal is a little high, so that halves round away from zero."""

    operator = core.AveragePool

    def prepare(self) -> None:
        if self.taps > _MOST_AVERAGED:
            raise Declined(f"its window has more than {_MOST_AVERAGED} taps")
        self.narrower = Narrower(self.dtype, 0, self.op.minimum, self.op.maximum)
        self.packets = 18 + 2 * self.taps
        self.spans_pixels = not self.op.window.padded

    def more_arguments(self, unit: Unit, phase: str) -> dict[str, object]:
        window, (_, height, width, _) = self.op.window, self.step.inputs[0].shape
        if not window.padded:
            return {"int32_t reciprocal": 2**30 // self.taps + 1}
        tall = _taps_inside(window.rows, self.step.rows, height)
        counts = np.outer(tall, _taps_inside(window.columns, self.width, width))
        table = unit.constant("reciprocals", (2**30 // counts + 1).astype(np.int32))
        return {"const int32_t *restrict reciprocals": linear(table, ("row", self.width))}

    def compute(self) -> list[str]:
        tap = widened(self.dtype, "hvx_load(at + taps[tap])")
        reciprocal = "reciprocals[i]" if self.op.window.padded else "reciprocal"
        declarations, words = split_words("words", "sums")
        return [
            f"const hvx factor = Q6_V_vsplat_R({reciprocal});",
            "HVX_VectorPair sums = Q6_W_vcombine_VV(Q6_V_vzero(), Q6_V_vzero());",
            *_each_tap(self.taps, f"sums = Q6_Wh_vadd_WhWh(sums, {tap});"),
            *declarations,
            *(
                f"const hvx twice{i} = hvx_multiply_down(Q6_Vw_vasl_VwR({word}, 2), factor);"
                for i, word in enumerate(words)
            ),
            *self.narrower.narrow("bytes", [f"twice{i}" for i in range(4)]),
        ]


def _each_tap(taps: int, statement: str) -> list[str]:
    lines = loop("tap", taps, [statement])
    return rolled(lines) if taps > 9 else lines


def _taps_inside(axis: Axis, outputs: int, length: int) -> Array:
    starts = np.arange(outputs) * axis.stride - axis.before
    inside: Array = np.minimum(starts + axis.taps, length) - np.maximum(starts, 0)
    return np.maximum(inside, 1)


KERNELS = (Depthwise, MaxPool, AveragePool)
