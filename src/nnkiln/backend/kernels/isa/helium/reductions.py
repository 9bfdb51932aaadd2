"""Running sums and maxima over whole images."""

from __future__ import annotations

from abc import abstractmethod

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined, Op
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, Cursor, Helium, load, store
from nnkiln.backend.kernels.isa.helium.pools import greater
from nnkiln.backend.kernels.nests.loops import Level, levels, rounds, write_nest
from nnkiln.backend.kernels.portable import pixelwise
from nnkiln.backend.kernels.syntax import c_type, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

_MOST_VECTORS = 3
"""With one more for the values, none needs saving."""


class Total(pixelwise.Total[Op]):
    """Holds a few vectors of totals while it runs along the pixels."""

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        if step.output.dtype.itemsize > 4:
            raise Declined("its totals have 64 bits")
        self.stack_bytes = self._plan(step.rows)[1].stack_bytes

    @property
    @abstractmethod
    def mnemonic(self) -> str: ...

    def _plan(self, rows: int) -> tuple[list[Level], Routine]:
        *outer, inner = levels(self.step.inputs, rows, skip=1) or [Level(1, (0,))]
        dtype, total_type = self.step.inputs[0].dtype, self.step.output.dtype
        asm = Helium(f"const {c_type(dtype)} *input", f"{c_type(total_type)} *output")
        source, output = asm.arguments
        left, values = asm.register("left"), asm.vector("values")
        totals = asm.vectors("totals", _MOST_VECTORS)
        lanes, size = VECTOR_BYTES // total_type.itemsize, dtype.itemsize
        pitch, channels = inner.strides[0] * size, self.step.output.shape[3]

        def block(count: int) -> None:
            places = [
                (total, first, f"[{output}, #{first * total_type.itemsize}]", count - first < lanes)
                for total, first in zip(totals, range(0, count, lanes), strict=False)
            ]
            if count % lanes:
                asm.mask(count % lanes, total_type.itemsize, left)
            for total, _, address, masked in places:
                asm.masked(load(total_type), total, address, when=masked)
            with asm.hardware_loop(inner.count):
                cursor = Cursor(asm, source)
                for total, first, _, masked in reversed(places):
                    address = (
                        cursor.at(first * size, size) if first else cursor.then(0, pitch, size)
                    )
                    asm.masked(load(dtype, total_type.itemsize), values, address, when=masked)
                    asm.emit(self.mnemonic, total, total, values)
                cursor.move(pitch)
            for total, _, address, masked in places:
                asm.masked(store(total_type), total, address, when=masked)

        width = _MOST_VECTORS * lanes
        if channels >= width:
            with asm.rounds(channels // width, left):
                block(width)
                asm.offset(source, width * size - inner.count * pitch)
                asm.offset(output, _MOST_VECTORS * VECTOR_BYTES)
        if channels % width:
            block(channels % width)
        summary = f"Fold {inner.count} pixels of {channels} channels into the totals."
        return outer, asm.finish(f"{self.op.name}_pixels", summary)

    def cost(self, rows: int) -> Cost:
        nest, routine = self._plan(rows)
        return rounds(nest) * routine.cost

    def write(self, unit: Unit, rows: int) -> list[str]:
        nest, routine = self._plan(rows)
        symbol = routine.add_to(unit)
        calls = write_nest(nest, 1, lambda at: [f"{symbol}({linear('input', at[0])}, output);"])
        return [*self.write_start(), *calls]


class Sum(Total[core.Sum], pixelwise.Sum):
    name = "helium sum"

    @property
    def mnemonic(self) -> str:
        return "vadd.f32" if self.step.output.dtype.kind == "f" else "vadd.i32"


class ReduceMax(Total[core.ReduceMax], pixelwise.ReduceMax):
    name = "helium greatest"

    @property
    def mnemonic(self) -> str:
        return greater(self.step.output.dtype)
