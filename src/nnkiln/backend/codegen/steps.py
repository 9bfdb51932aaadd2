"""One C function for each step: it finds a band's rows, and runs the kernel on them."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from nnkiln.backend.codegen.offsets import Offsets, layer_name
from nnkiln.backend.codegen.program import Trace
from nnkiln.backend.codegen.text import comment, dimensions, quoted
from nnkiln.backend.kernels.dialects import Kind
from nnkiln.backend.kernels.nests.loops import operand_names
from nnkiln.backend.kernels.offload import OffloadedKernel
from nnkiln.backend.kernels.syntax import (
    OUT_OF_LINE,
    counter,
    indented,
    linear,
    loop,
    names_in,
    rolled,
    when,
)
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.backend.lowering.views import View
from nnkiln.backend.schedule.conflicts import Owner
from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.task import Task
from nnkiln.ir import Array

_MOST_LISTED_POINTERS = 3


def trace_of(step: Step) -> Trace | None:
    """How to read a step's bands as its source tensor, where they are whole pixels of it."""
    view = step.output
    if step.result is None or step.op.accumulates or min(view.strides) < 0:
        return None
    if not view.dense_from(3):
        return None
    whole, skipped = step.result.part_of or (step.result, 0)
    tensor, channels = whole.origin or (whole, None)
    shape = (step.batches * step.rows, view.shape[2], view.reach(3)[1])
    stored = view.dtype if view.itemsize == view.dtype.itemsize else np.dtype(np.int16)
    return Trace(tensor, shape, (view.strides[1], view.strides[2]), channels, stored, skipped)


def padding_row(step: Step) -> tuple[tuple[np.dtype[np.generic], int | float], int]:
    """The kind of constant row that a step reads above and below its input, and its length."""
    image = step.inputs[0]
    length = image.shape[2] if step.planes > 1 else image.reach(2)[1]
    return (image.dtype, step.op.padding), length


def reads_padding_rows(step: Step) -> bool:
    axis = step.op.vertical
    if axis is None:
        return False
    return axis.before > 0 or axis.positions(step.rows - 1).stop > step.inputs[0].shape[1]


def can_fail(task: Task) -> bool:
    """Whether its function returns a driver's status."""
    return task.kernel.fallible


class StepWriter:
    def __init__(self, plan: Plan, unit: Unit) -> None:
        self.plan, self.unit, self.offsets = plan, unit, Offsets(plan, unit)
        self._padding_lengths: dict[object, int] = {}
        for task in plan.tasks:
            if task.pointers(1) and reads_padding_rows(task.step):
                kind, length = padding_row(task.step)
                self._padding_lengths[kind] = max(length, self._padding_lengths.get(kind, 0))

    def function(self, index: int, symbol: str, task: Task) -> str:
        step, prefix = task.step, self.unit.name
        whole, rest = divmod(step.rows, task.band)
        self.unit.owner = layer_name(step)
        bands = {rows: self._band(task, rows) for rows in (task.band, rest) if rows}
        work = [line for lines in bands.values() for line in lines]
        pointers = self._pointers(task, names_in(work))
        body, *last = (lines + self._trace(index, step, rows) for rows, lines in bands.items())
        body = when(f"row < {whole * task.band}", body, *last) if last else body
        used = names_in(pointers + work) | ({"row"} if last else set())
        parameters = {"net": f"const {prefix}_context *net"}
        if step.batches > 1:
            parameters["batch"] = "int32_t batch"
        parameters["row"] = "int32_t row"
        unused = [f"(void){name};" for name in parameters if name not in used]
        result, end = ("int", ["return 0;"]) if can_fail(task) else ("void", [])
        return "\n".join(
            [
                self._comment(task),
                f"{OUT_OF_LINE} {result} {symbol}({', '.join(parameters.values())})",
                "{",
                *indented([*pointers, "", *body, *unused, *end]),
                "}",
            ]
        )

    def _comment(self, task: Task) -> str:
        step, node = task.step, task.step.node
        layers = ", ".join(map(str, sorted(set(node.layers))))
        heading = (
            f"Layer{'s' * (len(node.layers) > 1)} {layers}"
            if layers
            else "A result that no layer stores"
        )
        sources = " and ".join(dimensions(view.shape[1:]) for view in step.inputs)
        result = step.output.shape[3 if step.op.accumulates else 1 :]
        shapes = f"{sources} to " * bool(sources) + dimensions(result)
        shapes += " through a table" * (step.table is not None)
        band = "one row" if task.band == 1 else f"{task.band} rows"
        pruned = step.result.origin if step.result else None
        return comment(
            f"{heading}, {node.op.name} {quoted(node.name)}.",
            f"{step.op.name.replace('_', ' ').capitalize()}, {shapes}, {band} a call."
            + (
                f" Of {pruned[0].shape[-1]} channels, the rest are constant or unused."
                if pruned
                else ""
            ),
        )

    def _pointers(self, task: Task, used: Collection[str]) -> list[str]:
        step, dialect, lines = task.step, self.unit.dialect, []
        names = operand_names(step)
        for position, (name, view) in enumerate(
            zip(names, (*step.inputs, *step.outputs), strict=True)
        ):
            pointer = dialect.pointer(view.dtype, const=position < len(step.inputs))
            if position == 0 and task.pointers(1):
                lines.append(f"{pointer}const image = {self._base(task, view)};")
            elif name in used:
                row = "0" if position == 0 and task.kernel.pads_rows else "row"
                start = self._row(view, self._base(task, view), row)
                lines.append(f"{pointer}const {name} = {start};")
        if task.kernel.scratch_bytes and "scratch" in used:
            kind = task.kernel.scratch_type
            lines.append(f"{dialect.pointer(kind)}const scratch = {self.cast(kind, task)};")
        return lines

    def cast(self, kind: Kind, owner: Owner) -> str:
        return self.unit.dialect.cast_bytes(kind, self.offsets.address(owner))

    def address(self, view: View) -> str:
        """A pointer to the first element of an input or an output."""
        start = self.offsets.address(view.buffer, self.offsets.within(view))
        return self.unit.dialect.cast_bytes(view.dtype, start)

    def _operand(self, task: Task, stem: str, values: Array) -> str:
        """A constant that a kernel reads as it would a buffer."""
        portable = task.kernel.name == "portable" or (self.unit.dialect.iso and not can_fail(task))
        if task.kernel.reads_lines:
            values = np.pad(values.ravel(), (0, -values.size % task.kernel.alignment))
        return self.unit.constant(stem, values, 1 if portable else task.kernel.alignment)

    def _base(self, task: Task, view: View) -> str:
        if view.buffer.data is not None:
            return self._operand(task, "constant", view.buffer.data)
        return self.cast(view.dtype, view.buffer)

    def _row(self, view: View, base: str, row: str, *more: tuple[str, int] | int) -> str:
        """A pointer to one row of a view."""
        place, pitch = self.plan.places.get(view.buffer), view.strides[1] * (view.shape[1] > 1)
        batch = (counter("batch", view.shape[0]), view.strides[0])
        if circular := view.buffer.circular:
            position = f"*{self.cast('int32_t', circular.position)}"
            index = linear(position, batch, (row, pitch), view.offset)
            wrapped = f"{self.unit.library('wrap_around')}({index}, {view.buffer.size})"
            return linear(base, wrapped, *more)
        if place is None or place.ring is None:
            return linear(base, batch, (row, pitch), *more, view.offset)
        ring = place.ring // view.itemsize
        if view.offset < pitch and ring % pitch == 0:
            slots = ring // pitch
            slot = f"(uint32_t){row} % {slots}" if slots > 1 else "0"
            return linear(base, (slot, pitch), *more, view.offset)
        return linear(base, f"(uint32_t)({linear((row, pitch), view.offset)}) % {ring}", *more)

    def statements(self, task: Task, rows: int) -> list[str]:
        return task.kernel.write(self.unit, rows)

    def _band(self, task: Task, rows: int) -> list[str]:
        lines = [*self._window(task, rows), *self.statements(task, rows)]
        return self._shared(task, lines) if isinstance(task.kernel, OffloadedKernel) else lines

    def _trace(self, index: int, step: Step, rows: int) -> list[str]:
        if not trace_of(step):
            return []
        view = step.output
        span = ((rows - 1) * view.strides[1] + view.reach(2)[1]) * view.itemsize
        row = linear((counter("batch", step.batches), step.rows), counter("row", step.rows))
        return [f"{self.unit.name.upper()}_TRACE({index}, {row}, output, {span});"]

    def _shared(self, task: Task, work: list[str]) -> list[str]:
        """Keep the data cache coherent around another bus master's work.

        What it will write is cleaned too, or a dirty line could be evicted over the result.
        """
        touched = {access.view.buffer: False for access in task.accesses}
        touched |= {view.buffer: True for view in task.step.outputs}
        before, after = [], []
        for buffer, written in touched.items():
            place = self.plan.places[buffer]
            start = self.cast("uint8_t", buffer)
            before.append(f"clean_lines(net, {start}, {place.ring or buffer.nbytes});")
            after += [f"invalidate_lines(net, {start}, {place.ring or buffer.nbytes});"] * written
        if task.kernel.scratch_bytes:
            before.append(f"clean_lines(net, scratch, {task.kernel.scratch_for(task.band)});")
        return [*before, *work, *after]

    def _window(self, task: Task, rows: int) -> list[str]:
        """Fill in the table of row pointers. This is all there is of vertical padding and rings.

        For Helium, GCC 12 vectorizes a plain loop of choices, and gets constant predicates wrong.
        """
        step, axis = task.step, task.step.op.vertical
        if axis is None or task.kernel.pads_rows:
            return []
        image, planes = step.inputs[0], step.planes

        def pointer(y: str, plane: int) -> str:
            inside = self._row(image, "image", y, plane * image.strides[3])
            if not reads_padding_rows(step):
                return inside
            (dtype, value), _ = padding_row(step)
            length = self._padding_lengths[dtype, value]
            outside = self._operand(task, "padding", np.full(length, value, dtype))
            return f"(uint32_t){y} < {image.shape[1]} ? {inside} : {outside}"

        kind = self.unit.dialect.pointer(image.dtype, const=True)
        table = f"{kind}window[{task.pointers(rows)}]"
        top = (counter("row", step.rows), axis.stride), -axis.before
        if image.shape[1] == 1 and not reads_padding_rows(step):
            entries = [pointer("0", plane) for plane in range(planes)]
            return [f"{table} = {{{', '.join(entries)}}};"]
        if rows == 1 and task.pointers(rows) <= _MOST_LISTED_POINTERS:
            names = [f"y{tap}" for tap in range(axis.taps)]
            entries = [f"{pointer(y, plane)}," for y in names for plane in range(planes)]
            ys = (f"{y} = {linear(*top, tap * axis.dilation)}" for tap, y in enumerate(names))
            # A ring of one row has no use for them.
            declared = [f"const int32_t {', '.join(ys)};"] * ("y0" in names_in(entries))
            return [*declared, f"{table} = {{", *indented(entries), "};"]
        band = counter("r", rows)
        fill = [f"const int32_t y = {linear(*top, (band, axis.stride), ('tap', axis.dilation))};"]
        fill *= "y" in names_in([pointer("y", 0)])
        for plane in range(planes):
            slot = linear((band, axis.taps * planes), ("tap", planes), plane)
            fill.append(f"slots[{slot}] = {pointer('y', plane)};")
        fill = rolled(loop("tap", axis.taps, fill))
        return [
            f"{table};",
            f"{kind}volatile *const slots = window; /* Volatile, so as not to be vectorized. */",
            *(rolled(loop("r", rows, fill)) if rows > 1 else fill),
        ]
