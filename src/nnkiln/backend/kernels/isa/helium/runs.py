"""Kernels that work along runs of adjacent elements, in loops whose tails the core masks."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined, Kernel, Op, streaming_overlap_offset
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, Helium, load, store
from nnkiln.backend.kernels.nests.loops import Level, levels, operand_names, rounds, write_nest
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_SHORTEST_RUN = 3


class Run(Kernel[Op]):
    """The routine runs the two innermost loops. It takes the operands, then any table."""

    table: Array | None = None
    broadcasts = False
    """Whether an input may stay on one element for a whole run."""

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.views = [*step.inputs, step.output]
        nest = levels(self.views, step.rows)
        if not nest or nest[-1].count < _SHORTEST_RUN:
            raise Declined("its elements do not lie in runs of three or more")
        self.strides = nest[-1].strides
        if self.strides[-1] != 1 or not set(self.strides) <= {1, int(not self.broadcasts)}:
            raise Declined("its elements are not adjacent")
        if max(view.dtype.itemsize for view in self.views) > 4:
            raise Declined("its elements have 64 bits")
        self.lane_bytes = self.prepare()
        if len(self.views) + (self.table is not None) > Helium.argument_registers:
            raise Declined("it has too many operands")
        self.stack_bytes = self._plan(step.rows)[1].stack_bytes

    @abstractmethod
    def prepare(self) -> int:
        """Set `table` if there is one, and give the bytes in a lane; or decline."""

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

    def _plan(self, rows: int) -> tuple[list[Level], Routine]:
        nest = levels(self.views, rows)
        count = nest.pop().count if nest else 1
        outer = nest.pop() if nest else Level(1, self.strides)
        *inputs, output = operand_names(self.step)
        parameters = [*(f"const void *{name}" for name in inputs), f"void *{output}"]
        asm = Helium(*parameters, *["const void *table"] * (self.table is not None))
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
        return nest, asm.finish(f"{self.op.name}_run", summary)

    def cost(self, rows: int) -> Cost:
        nest, routine = self._plan(rows)
        return rounds(nest) * routine.cost

    def overlap_offset(self, rows: int) -> int | None:
        elements = rows * self.step.output.size // (self.step.batches * self.step.rows)
        return streaming_overlap_offset(self.step, elements)

    def write(self, unit: Unit, rows: int) -> list[str]:
        nest, routine = self._plan(rows)
        symbol, names = routine.add_to(unit), operand_names(self.step)
        table = [] if self.table is None else [unit.constant("table", self.table)]

        def call(indices: list[str]) -> list[str]:
            pointers = [linear(name, index) for name, index in zip(names, indices, strict=True)]
            return [f"{symbol}({', '.join(pointers + table)});"]

        return write_nest(nest, len(names), call)


def gather(asm: Helium, values: str, indices: str, table: Array, lane_bytes: int) -> None:
    """Look up in the routine's last argument. The two vectors must differ."""
    scaled = f", uxtw #{table.itemsize // 2}" * (table.itemsize > 1)
    asm.emit(load(table.dtype, lane_bytes), values, f"[{asm.arguments[-1]}, {indices}{scaled}]")


class Copy(Run[core.Copy]):
    name = "helium copy"
    operator = core.Copy

    def prepare(self) -> int:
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

    def prepare(self) -> int:
        return self.step.output.dtype.itemsize

    def enter(self, asm: Helium, spare: str) -> Callable[[], None]:
        values = asm.vector("values")
        asm.fill(values, self.op.value, self.step.output.dtype, spare)
        return lambda: self.store(asm, values)


class Lookup(Run[core.Lookup]):
    """A gather takes a cycle or so for each lane, where scalar code takes three instructions."""

    name = "helium lookup"
    operator = core.Lookup

    def prepare(self) -> int:
        self.table = self.op.table
        return self.op.table.itemsize

    def enter(self, asm: Helium, spare: str) -> Callable[[], None]:
        indices, values = asm.vector("indices"), asm.vector("values")

        def body() -> None:
            self.load(asm, indices, 0, f"vldrb.u{8 * self.lane_bytes}")
            gather(asm, values, indices, self.op.table, self.lane_bytes)
            self.store(asm, values)

        return body
