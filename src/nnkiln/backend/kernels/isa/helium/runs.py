"""Kernels that work along runs of adjacent elements, in loops whose tails the core masks."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined, Op
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, Helium, load, store
from nnkiln.backend.kernels.nests.runs import AssembledRuns, Loops
from nnkiln.backend.lowering import core
from nnkiln.ir import Array


class Run(AssembledRuns[Op]):
    own_loops, shortest_run = 2, 3

    def prepare(self) -> None:
        if max(view.dtype.itemsize for view in self.views) > 4:
            raise Declined("its elements have 64 bits")
        self.lane_bytes = self.choose_lanes()
        if len(self.parameters) > Helium.argument_registers:
            raise Declined("it has too many operands")

    @abstractmethod
    def choose_lanes(self) -> int:
        """Set `constants` if there are any, and give the bytes in a lane; or decline."""

    @abstractmethod
    def enter(self, asm: Helium, spare: str) -> Callable[[], None]:
        """Set what lasts for the whole routine, and give what writes one round of the loop."""

    def load(self, asm: Helium, vector: str, index: int, mnemonic: str | None = None) -> None:
        dtype = self.views[index].dtype
        step = VECTOR_BYTES // self.lane_bytes * dtype.itemsize
        mnemonic = mnemonic or load(dtype, self.lane_bytes)
        asm.emit(mnemonic, vector, f"[{asm.arguments[index]}]", step)

    def store(self, asm: Helium, vector: str) -> None:
        mnemonic = store(self.step.output.dtype, self.lane_bytes)
        self.load(asm, vector, len(self.step.inputs), mnemonic)

    def routine(self, loops: Loops) -> Routine:
        asm, outer, count = Helium(*self.parameters), loops[0], loops[1].count
        spare, runs_left = asm.register("spare"), asm.register("runs_left")
        body = self.enter(asm, spare)
        covered = count + -count % (VECTOR_BYTES // self.lane_bytes)
        with asm.rounds(outer.count, runs_left):
            asm.set(spare, count)
            with asm.lane_loop(spare, count, self.lane_bytes):
                body()
            for index, view in enumerate(self.views if outer.count > 1 else ()):
                rest = outer.strides[index] - covered * self.strides[index]
                asm.offset(asm.arguments[index], rest * view.dtype.itemsize)
        summary = f"{self.op.name.title()}: {outer.count} x {count} elements."
        return asm.finish(f"{self.op.name}_run", summary)


def gather(asm: Helium, values: str, indices: str, table: Array, lane_bytes: int) -> None:
    """Look up in the routine's last argument. The two vectors must differ."""
    scaled = f", uxtw #{table.itemsize // 2}" * (table.itemsize > 1)
    asm.emit(load(table.dtype, lane_bytes), values, f"[{asm.arguments[-1]}, {indices}{scaled}]")


class Copy(Run[core.Copy]):
    name = "helium copy"
    operator = core.Copy

    def choose_lanes(self) -> int:
        return self.step.output.dtype.itemsize

    def enter(self, asm: Helium, spare: str) -> Callable[[], None]:
        values = asm.vector("values")

        def body() -> None:
            self.load(asm, values, 0)
            self.store(asm, values)

        return body


class Fill(Run[core.Fill]):
    name = "helium fill"
    operator = core.Fill

    def choose_lanes(self) -> int:
        return self.step.output.dtype.itemsize

    def enter(self, asm: Helium, spare: str) -> Callable[[], None]:
        values = asm.vector("values")
        asm.fill(values, self.op.value, self.step.output.dtype, spare)
        return lambda: self.store(asm, values)


class Lookup(Run[core.Lookup]):
    """A gather takes a cycle or so for each lane, where scalar code takes three instructions."""

    name = "helium lookup"
    operator = core.Lookup

    def choose_lanes(self) -> int:
        self.constants = self.op.table
        return self.op.table.itemsize

    def enter(self, asm: Helium, spare: str) -> Callable[[], None]:
        indices, values = asm.vector("indices"), asm.vector("values")

        def body() -> None:
            self.load(asm, indices, 0, f"vldrb.u{8 * self.lane_bytes}")
            gather(asm, values, indices, self.op.table, self.lane_bytes)
            self.store(asm, values)

        return body
