"""Depthwise convolutions of any window, in tiles along a row of an image or down a 1-D signal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.isa.arm_dsp.depthwise_3x3 import is_3x3
from nnkiln.backend.kernels.isa.arm_dsp.depthwise_constants import constants_of
from nnkiln.backend.kernels.isa.arm_dsp.depthwise_tile import MOST_TAPS, Tile
from nnkiln.backend.kernels.isa.arm_dsp.elements import element_of
from nnkiln.backend.kernels.isa.arm_dsp.four_channels import LANES
from nnkiln.backend.kernels.nests.loops import TileRun, tile_runs, write_taps_inside
from nnkiln.backend.kernels.nests.sliding import MOST_EDGES, Sliding, even_sizes, first_position
from nnkiln.backend.kernels.syntax import linear, when
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir.ops import Axis
from nnkiln.targets import Target

_SMALL_TILE = 2
"""For a signal. Along a row, narrow tiles would meet the padding in more ways."""
_WORTH_CENTRING = 0.9
"""Centring takes an instruction for each value, so some of the taps must be in the padding."""


def _share_inside(axis: Axis, length: int) -> float:
    outputs = axis.output_length(length)
    runs = tile_runs(axis, length, [1] * outputs)
    return sum(run.count * len(run.inside[0]) for run in runs) / (outputs * axis.taps)


class _Tiled(Kernel[core.Depthwise]):
    operator = core.Depthwise

    def __init__(
        self, step: core.Step, target: Target, small_code: bool, packed: bool, centred: bool
    ) -> None:
        super().__init__(step, target, small_code)
        window, self.element = self.op.window, element_of(self.op.dtype)
        axis = window.rows if self.pads_rows else window.columns
        if axis.taps > MOST_TAPS:
            raise Declined(f"its window has more than {MOST_TAPS} taps in a line")
        self.check()
        self.tile = Tile(self.op, constants_of(self.op), axis, packed, centred, not small_code)
        self.widest = _SMALL_TILE if small_code and self.pads_rows else self.tile.widest

    @classmethod
    def variants(cls, step: core.Step, target: Target) -> Iterator[Callable[[], _Tiled]]:
        assert isinstance(step.op, core.Depthwise)
        window, (_, height, width, _) = step.op.window, step.inputs[0].shape
        inside = _share_inside(window.rows, height) * _share_inside(window.columns, width)
        # Inputs whose zero point is 0 are centred already.
        centrings = [False] * bool(step.op.padding)
        centrings += [True] * (not centrings or inside < _WORTH_CENTRING)
        for centred, packed in product(centrings, (False, True)):
            yield partial(cls, step, target, False, packed, centred)
        yield partial(cls, step, target, True, True, centrings[-1])

    def check(self) -> None:
        """Decline, if another kernel suits the window."""


class ImageTiles(_Tiled, Sliding[core.Depthwise]):
    """The rows of the window are a loop. With centred inputs, it leaves out rows of padding."""

    name = "arm-dsp depthwise"

    def __init__(
        self, step: core.Step, target: Target, small_code: bool, packed: bool, centred: bool
    ) -> None:
        super().__init__(step, target, small_code, packed, centred)
        rows = self.op.window.rows
        reaches = rows.dilation == 1 and max(rows.before, rows.after) < rows.taps < 256
        self._skips = centred and rows.padded and reaches
        runs = self.divide_row(even_sizes(step.output.shape[2], self.widest))
        self.assemble(runs, lambda run: self._routine(run.inside))

    def check(self) -> None:
        _, _, width, channels = self.step.output.shape
        if is_3x3(self.op) or (self.op.window.columns.taps == width == 1 and channels >= LANES):
            raise Declined("other kernels suit its window")

    def _routine(self, inside: Sequence[range]) -> Routine:
        tile, rows = self.tile, self.op.window.rows
        kind, nbytes = self.element.c_type, self.element.nbytes
        parameters = f"const {kind} *const *window", "int32_t offset", f"{kind} *output"
        asm = Thumb(*parameters, "const void *weights", *["uint32_t rows"] * self._skips)
        source = asm.alias("source", "offset")
        registers = tile.take_registers(asm, len(inside), ["output"])
        value, other = registers.values[0], registers.taps[0]
        names = ("window", "offset", "output", "weights", "last_row", "last_offset", "skipped")
        frame = {name: asm.reserve(1) for name in names}
        asm.streams_constants("weights")

        def save(register: str, name: str) -> None:
            asm.access("str", register, "sp", frame[name])

        def fetch(register: str, name: str) -> None:
            asm.access("ldr", register, "sp", frame[name])

        def find_row() -> None:
            """Nothing between here and the loop's branch sets the flags."""
            asm.add(source, value)
            asm.cmp("window", registers.values[1])

        asm.sub("output", "output", "offset")
        if self._skips:
            asm.ldr(value, asm.stack_argument())
            asm.lsr(other, value, 8)
            asm.add("window", "window", other, "lsl #2")
            asm.set(registers.sums[0], tile.line_bytes)
            asm.mul(other, other, registers.sums[0])
            save(other, "skipped")
            asm.uxtb(value, value)
            asm.add(value, "window", value, "lsl #2")
        else:
            asm.offset(value, 4 * rows.taps, "window")
        save(value, "last_row")
        asm.offset(value, len(tile.stream) * nbytes, "offset")
        save(value, "last_offset")
        asm.store_words("sp", asm.arguments, move=False)

        share = _share_inside(rows, self.step.inputs[0].shape[1]) if self._skips else 1
        with asm.loop(len(tile.stream)) as next_channel:
            tile.start(asm, registers.sums)
            fetch("window", "window")
            if self._skips:
                fetch(value, "skipped")
                asm.add("weights", value)
            with asm.loop(share * rows.taps) as next_row:
                asm.stream("ldr", source, "window", 4)
                fetch(value, "offset")
                fetch(registers.values[1], "last_row")
                apart = self.step.inputs[0].strides[2] * nbytes
                tile.line(asm, registers, inside, apart, self.first_column(inside), find_row)
                asm.offset("weights", tile.line_bytes)
                asm.bne(next_row)
            fetch("weights", "weights")
            fetch("offset", "offset")
            fetch(place := asm.alias("place", "window"), "output")
            asm.add(place, "offset")
            tile.store(asm, registers, place, self.step.output.strides[2] * nbytes)
            fetch(value, "last_offset")
            asm.offset("offset", nbytes)
            save("weights", "weights")
            save("offset", "offset")
            asm.cmp("offset", value)
            asm.bne(next_channel)
        summary = (
            f"{len(inside)} pixels of a {rows.taps}x{tile.axis.taps} depthwise convolution over "
            f"{len(tile.stream)} channels."
        )
        if self._skips:
            summary += " `rows` is 256 times the first row inside the image, plus their count."
        return asm.finish("depthwise_pixels", summary)

    def argument(self, unit: Unit, inside: range) -> list[str]:
        weights, rows = unit.constant("weights", self.tile.stream), self.op.window.rows
        if not self._skips:
            return [weights]
        above = linear(("row", -rows.stride), rows.before)
        count = write_taps_inside(unit, rows, "row", self.step.inputs[0].shape[1])
        return [weights, f"(uint32_t)(({above} > 0 ? 256 * ({above}) : 0) + {count})"]


class SignalTiles(_Tiled):
    """A band of a signal's time steps is one tile, read through one pointer."""

    name = "arm-dsp depthwise 1-D"
    pads_rows = True

    def __init__(
        self, step: core.Step, target: Target, small_code: bool, packed: bool, centred: bool
    ) -> None:
        super().__init__(step, target, small_code, packed, centred)
        self.most_rows = self.widest
        self._routines: dict[tuple[range, ...], Routine] = {}
        if len(self._runs(1)) > MOST_EDGES:
            raise Declined("its window meets the padding in too many ways")
        self.stack_bytes = self._routine(self._runs(min(self.widest, step.rows))[0]).stack_bytes

    def check(self) -> None:
        image = self.step.inputs[0]
        widths = {self.op.window.columns.taps, image.shape[2], self.step.output.shape[2]}
        if widths != {1} or self.op.window.columns.padded or image.buffer.circular:
            raise Declined("it is not a signal whose time steps are evenly spaced")

    def _runs(self, rows: int) -> list[TileRun]:
        """A band starts at a multiple of its height, unless it is a lower one at the end."""
        whole, rest = divmod(self.step.rows, rows)
        axis, length = self.tile.axis, self.step.inputs[0].shape[1]
        last = tile_runs(axis, length, [rest + (whole - 1) * rows, rows])[-1]
        return [*tile_runs(axis, length, [rows] * whole), last]

    def _routine(self, run: TileRun) -> Routine:
        if run.inside not in self._routines:
            self._routines[run.inside] = self._assemble(run.inside)
        return self._routines[run.inside]

    def _assemble(self, inside: Sequence[range]) -> Routine:
        tile, kind, nbytes = self.tile, self.element.c_type, self.element.nbytes
        asm = Thumb(f"const {kind} *source", f"{kind} *output", "const void *weights")
        registers = tile.take_registers(asm, len(inside), [])
        last, end = registers.values[0], asm.reserve(1)
        asm.streams_constants("weights")
        asm.offset(last, len(tile.stream) * nbytes, "output")
        asm.access("str", last, "sp", end)
        with asm.loop(len(tile.stream)) as next_channel:
            tile.start(asm, registers.sums)
            apart = self.step.inputs[0].strides[1] * nbytes
            tile.line(asm, registers, inside, apart, first_position(tile.axis, inside))
            tile.store(asm, registers, "output", self.step.output.strides[1] * nbytes)
            asm.access("ldr", last, "sp", end)
            asm.offset("source", nbytes)
            asm.offset("output", nbytes)
            asm.cmp("output", last)
            asm.bne(next_channel)
        return asm.finish(
            "depthwise_steps",
            f"{len(inside)} time steps of a depthwise convolution of {tile.axis.taps} taps over "
            f"{len(tile.stream)} channels.",
        )

    def cost(self, rows: int) -> Cost:
        *runs, _ = self._runs(rows)
        tiles = sum(run.count for run in runs)
        return total(run.count / tiles * self._routine(run).cost for run in runs)

    def write(self, unit: Unit, rows: int) -> list[str]:
        *runs, last = self._runs(rows)
        axis, pitch = self.tile.axis, self.step.inputs[0].strides[1]
        weights = unit.constant("weights", self.tile.stream)

        def call(run: TileRun) -> list[str]:
            start = "input"
            if any(run.inside):
                first = first_position(axis, run.inside)
                start = linear(start, ("row", axis.stride * pitch), first * pitch)
            return [f"{self._routine(run).add_to(unit)}({start}, output, {weights});"]

        lines = call(last)
        for run in reversed(runs[: -1 if runs[-1].inside == last.inside else None]):
            lines = when(f"row <= {run.first + (run.count - 1) * rows}", call(run), lines)
        return lines
