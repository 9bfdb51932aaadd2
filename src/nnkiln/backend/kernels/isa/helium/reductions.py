"""Sums and maxima over whole images."""

from __future__ import annotations

from abc import abstractmethod

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, Cursor, Helium, load, store
from nnkiln.backend.kernels.isa.helium.pools import greater
from nnkiln.backend.kernels.nests.reduction import AssembledReduction, ReductionOp
from nnkiln.backend.lowering import core

_MOST_VECTORS = 3
"""With one more for the values, none needs saving."""


class _Reduction(AssembledReduction[ReductionOp]):
    """Holds a few vectors of results while it runs along the pixels."""

    def prepare(self) -> None:
        if self.step.output.dtype.itemsize > 4:
            raise Declined("its sums have 64 bits")

    @property
    @abstractmethod
    def mnemonic(self) -> str: ...

    def routine(self, pixels: int, stride: int) -> Routine:
        dtype, result_type = self.step.inputs[0].dtype, self.step.output.dtype
        asm = Helium(*self.parameters)
        source, output = asm.arguments
        left, values = asm.register("left"), asm.vector("values")
        results = asm.vectors("results", _MOST_VECTORS)
        lanes, size = VECTOR_BYTES // result_type.itemsize, dtype.itemsize
        pitch, channels = stride * size, self.step.output.shape[3]

        def block(count: int) -> None:
            places = [
                (
                    result,
                    first,
                    f"[{output}, #{first * result_type.itemsize}]",
                    count - first < lanes,
                )
                for result, first in zip(results, range(0, count, lanes), strict=False)
            ]
            if count % lanes:
                asm.mask(count % lanes, result_type.itemsize, left)
            for result, _, address, masked in places:
                asm.masked(load(result_type), result, address, when=masked)
            with asm.hardware_loop(pixels):
                cursor = Cursor(asm, source)
                for result, first, _, masked in reversed(places):
                    address = (
                        cursor.at(first * size, size) if first else cursor.then(0, pitch, size)
                    )
                    asm.masked(load(dtype, result_type.itemsize), values, address, when=masked)
                    asm.emit(self.mnemonic, result, result, values)
                cursor.move(pitch)
            for result, _, address, masked in places:
                asm.masked(store(result_type), result, address, when=masked)

        width = _MOST_VECTORS * lanes
        if channels >= width:
            with asm.rounds(channels // width, left):
                block(width)
                asm.offset(source, width * size - pixels * pitch)
                asm.offset(output, _MOST_VECTORS * VECTOR_BYTES)
        if channels % width:
            block(channels % width)
        return asm.finish(f"{self.op.name}_pixels", self.summary(pixels))


class Sum(_Reduction[core.Sum]):
    operator = core.Sum
    name = "helium sum"

    @property
    def mnemonic(self) -> str:
        return "vadd.f32" if self.step.output.dtype.kind == "f" else "vadd.i32"


class ReduceMax(_Reduction[core.ReduceMax]):
    operator = core.ReduceMax
    name = "helium reduce-max"

    @property
    def mnemonic(self) -> str:
        return greater(self.step.output.dtype)
