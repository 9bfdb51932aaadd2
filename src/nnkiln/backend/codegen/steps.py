"""One C function for each step: it finds a band's rows, and runs the kernel on them."""

from __future__ import annotations

import re

import numpy as np

from nnkiln.backend.codegen.program import Trace
from nnkiln.backend.codegen.text import comment, dimensions, quoted
from nnkiln.backend.kernels.nests.loops import operand_names
from nnkiln.backend.kernels.offload import OffloadedKernel
from nnkiln.backend.kernels.syntax import (
    block,
    c_type,
    cast_bytes,
    counter,
    indented,
    linear,
    loop,
    rolled,
)
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.backend.lowering.views import View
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
    def __init__(self, plan: Plan, unit: Unit, iso_c: bool) -> None:
        self.plan, self.unit, self.iso_c = plan, unit, iso_c
        self._padding_lengths: dict[object, int] = {}
        for task in plan.tasks:
            if reads_padding_rows(task.step):
                kind, length = padding_row(task.step)
                self._padding_lengths[kind] = max(length, self._padding_lengths.get(kind, 0))

    def function(self, index: int, symbol: str, task: Task) -> str:
        step, prefix = task.step, self.unit.name
        whole, rest = divmod(step.rows, task.band)
        body = self._band(index, task, task.band)
        if rest:
            last = self._band(index, task, rest)
            body = [*block(f"if (row < {whole * task.band})", body)[:-1], *block("} else", last)]
        body = [*self._pointers(task, "\n".join(body)), "", *body]
        parameters = {"net": f"const {prefix}_context *net"}
        if step.batches > 1:
            parameters["batch"] = "int32_t batch"
        parameters["row"] = "int32_t row"
        unused = [f"(void){name};" for name in parameters if not _mentions("\n".join(body), name)]
        result, end = ("int", ["return 0;"]) if can_fail(task) else ("void", [])
        return "\n".join(
            [
                self._comment(task),
                f"{prefix.upper()}_STEP {result} {symbol}({', '.join(parameters.values())})",
                "{",
                *indented(body + unused + end),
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

    def _pointers(self, task: Task, body: str) -> list[str]:
        step, lines = task.step, []
        names = operand_names(step)
        for position, (name, view) in enumerate(
            zip(names, (*step.inputs, *step.outputs), strict=True)
        ):
            kind = "const " * (position < len(step.inputs)) + c_type(view.dtype)
            if position == 0 and step.op.vertical:
                lines.append(f"{kind} *const image = {self._base(task, view)};")
            elif _mentions(body, name):
                start = self._row(view, self._base(task, view), "row")
                lines.append(f"{kind} *const {name} = {start};")
        if task.kernel.scratch_bytes and _mentions(body, "scratch"):
            place, kind = self.plan.places[task], task.kernel.scratch_type
            lines.append(f"{kind} *const scratch = {self.cast(kind, place.region, place.offset)};")
        return lines

    def cast(self, kind: str, region: int, offset: int) -> str:
        start = f"net->{self.plan.bases[region].name}"
        return cast_bytes(kind, f"({start} + {offset})" if offset else start)

    def _operand(self, task: Task, stem: str, values: Array) -> str:
        """A constant that a kernel reads as it would a buffer."""
        portable = task.kernel.name == "portable" or (self.iso_c and not can_fail(task))
        if task.kernel.reads_lines:
            values = np.pad(values.ravel(), (0, -values.size % task.kernel.alignment))
        return self.unit.constant(stem, values, 1 if portable else task.kernel.alignment)

    def _base(self, task: Task, view: View) -> str:
        if view.buffer.data is not None:
            return self._operand(task, "constant", view.buffer.data)
        place = self.plan.places[view.buffer]
        return self.cast(c_type(view.dtype), place.region, place.offset)

    def _row(self, view: View, base: str, row: str, *more: tuple[str, int] | int) -> str:
        """A pointer to one row of a view."""
        place, pitch = self.plan.places.get(view.buffer), view.strides[1] * (view.shape[1] > 1)
        batch = (counter("batch", view.shape[0]), view.strides[0])
        if circular := view.buffer.circular:
            home = self.plan.places[circular.position]
            position = f"*{self.cast('const int32_t', home.region, home.offset)}"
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

    def _band(self, index: int, task: Task, rows: int) -> list[str]:
        step = task.step
        lines = [*self._window(task, rows), *self.statements(task, rows)]
        if isinstance(task.kernel, OffloadedKernel):
            lines = self._shared(task, lines)
        if trace_of(step):
            view = step.output
            span = ((rows - 1) * view.strides[1] + view.reach(2)[1]) * view.itemsize
            row = linear((counter("batch", step.batches), step.rows), counter("row", step.rows))
            lines.append(f"{self.unit.name.upper()}_TRACE({index}, {row}, output, {span});")
        return lines

    def _shared(self, task: Task, work: list[str]) -> list[str]:
        """Keep the data cache coherent around another bus master's work.

        What it will write is cleaned too, or a dirty line could be evicted over the result.
        """
        touched = {access.view.buffer: False for access in task.accesses}
        touched |= {view.buffer: True for view in task.step.outputs}
        before, after = [], []
        for buffer, written in touched.items():
            place = self.plan.places[buffer]
            start = self.cast("uint8_t", place.region, place.offset)
            before.append(f"clean_lines(net, {start}, {place.ring or buffer.nbytes});")
            after += [f"invalidate_lines(net, {start}, {place.ring or buffer.nbytes});"] * written
        if task.kernel.scratch_bytes:
            before.append(f"clean_lines(net, scratch, {task.kernel.scratch_for(task.band)});")
        return [*before, *work, *after]

    def _window(self, task: Task, rows: int) -> list[str]:
        """Fill in the table of row pointers. This is all there is of vertical padding and rings."""
        step, axis = task.step, task.step.op.vertical
        if axis is None:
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

        table = f"const {c_type(image.dtype)} *window[{task.pointers(rows)}]"
        top = (counter("row", step.rows), axis.stride), -axis.before
        if image.shape[1] == 1 and not reads_padding_rows(step):
            entries = [pointer("0", plane) for plane in range(planes)]
            return [f"{table} = {{{', '.join(entries)}}};"]
        if rows == 1 and task.pointers(rows) <= _MOST_LISTED_POINTERS:
            names = [f"y{tap}" for tap in range(axis.taps)]
            entries = [f"{pointer(y, plane)}," for y in names for plane in range(planes)]
            ys = (f"{y} = {linear(*top, tap * axis.dilation)}" for tap, y in enumerate(names))
            # A ring of one row has no use for them.
            declared = [f"const int32_t {', '.join(ys)};"] * _mentions(entries[0], "y0")
            return [*declared, f"{table} = {{", *indented(entries), "};"]
        band = counter("r", rows)
        fill = [f"const int32_t y = {linear(*top, (band, axis.stride), ('tap', axis.dilation))};"]
        fill *= _mentions(pointer("y", 0), "y")
        for plane in range(planes):
            slot = linear((band, axis.taps * planes), ("tap", planes), plane)
            fill.append(f"window[{slot}] = {pointer('y', plane)};")
        fill = rolled(loop("tap", axis.taps, fill))
        return [f"{table};", *(rolled(loop("r", rows, fill)) if rows > 1 else fill)]


def _mentions(code: str, name: str) -> bool:
    """Whether C uses a variable, other than in the trace macro, which may expand to nothing."""
    return re.search(rf"\b{name}\b", re.sub(r"\w+_TRACE\(.*", "", code)) is not None
