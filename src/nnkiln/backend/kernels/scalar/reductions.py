"""Running sums over whole images, a channel at a time."""

from __future__ import annotations

from typing import ClassVar

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import Level, levels, rounds, write_nest
from nnkiln.backend.kernels.portable import pixelwise
from nnkiln.backend.kernels.scalar.instruction_set import InstructionSet
from nnkiln.backend.kernels.scalar.machine import WORD, Cursor
from nnkiln.backend.kernels.syntax import c_type, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

_UNROLLED = 8


class Sum(pixelwise.Sum):
    shrinks = True
    name = "sum"
    isa: ClassVar[InstructionSet]

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        if step.inputs[0].dtype.name not in ("int8", "uint8", "int16") or step.output.dtype != WORD:
            raise Declined(f"it sums {step.inputs[0].dtype} into {step.output.dtype}")
        self.stack_bytes = self._plan(step.rows)[1].stack_bytes

    def _plan(self, rows: int) -> tuple[list[Level], Routine]:
        image = self.step.inputs[0]
        *outer, inner = levels([image], rows, skip=1) or [Level(1, (0,))]
        nbytes, channels = image.dtype.itemsize, image.shape[3]
        stride = inner.strides[0] * nbytes
        asm = self.isa.machine(f"const {c_type(image.dtype)} *image", "int32_t *totals")
        source, totals = (Cursor(asm, name) for name in asm.arguments)
        total = asm.register("total")
        pixels_left, channels_left = asm.cell("pixels_left"), asm.cell("channels_left")

        def add(pixels: int) -> None:
            for _ in range(pixels):
                source.load(image.dtype, asm.spare)
                source.advance(stride)
                asm.plus(total, total, asm.spare)

        with channels_left.rounds(channels, [source, totals]):
            totals.load(WORD, total)
            asm.walk(inner.count, 1 if self.small_code else _UNROLLED, pixels_left, [source], add)
            source.advance(nbytes - inner.count * stride)
            asm.store_words(totals, [total])
        summary = f"Add {inner.count} pixels of {channels} channels to the totals."
        return outer, asm.finish("sum_pixels", summary)

    def cost(self, rows: int) -> Cost:
        nest, routine = self._plan(rows)
        return rounds(nest) * routine.cost

    def write(self, unit: Unit, rows: int) -> list[str]:
        nest, routine = self._plan(rows)
        symbol = routine.add_to(unit)
        calls = write_nest(nest, 1, lambda at: [f"{symbol}({linear('input', at[0])}, output);"])
        return self.write_start() + calls
