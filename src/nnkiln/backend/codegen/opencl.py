"""A plan's steps as OpenCL C 1.2: the portable kernels, with a work-item for each output row."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nnkiln.backend.codegen import weights_file
from nnkiln.backend.codegen.nested import NestingWriter
from nnkiln.backend.codegen.text import templates
from nnkiln.backend.kernels.dialects import OpenCl
from nnkiln.backend.kernels.syntax import PREFIX
from nnkiln.backend.kernels.unit import Constant, Function, Unit
from nnkiln.backend.lowering.views import Buffer
from nnkiln.backend.schedule.conflicts import Owner
from nnkiln.backend.schedule.fusion_group import FusionGroup, Member
from nnkiln.backend.schedule.plan import Place, Plan, Region
from nnkiln.backend.schedule.task import Task

_NAME = "net"
_ALIGNMENT = 64


@dataclass(frozen=True)
class OpenClProgram:
    source: str
    """Its one kernel is `run_step(step, arena, scratch, weights)`."""
    work_items: tuple[int, ...]
    """For each step in turn."""
    weights: bytes
    arena: bytes
    """As it starts, with any state."""
    scratch_bytes: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    """Offsets in the arena."""


def write_opencl(serial: Plan) -> OpenClProgram:
    """`serial` is a plan of portable kernels."""
    plan, unit = _parallel(serial), Unit(_NAME, OpenCl())
    writer, functions, steps = NestingWriter(plan, unit), list[str](), []
    for index, task in enumerate(plan.tasks):
        known = len(unit.definitions)
        text = writer.function(index, f"step{index}", task)
        functions += [each.text for each in unit.definitions[known:] if isinstance(each, Function)]
        functions.append(text)
        steps.append(
            {
                "rows": task.step.rows,
                "batched": task.step.batches > 1,
                "in_order": task.step.op.accumulates,
                "items": task.step.batches * (1 if task.step.op.accumulates else task.step.rows),
                "scratch_bytes": _aligned(task.scratch_bytes),
            }
        )
    constants = [each for each in unit.definitions if isinstance(each, Constant)]
    weights = weights_file.pack(constants, 0, unit.dialect)
    macros = "\n".join(f"#define {symbol} {address}" for symbol, address in weights.addresses)
    code = "\n\n".join([macros, writer.offsets.map(), *functions]).replace(PREFIX, _NAME.upper())

    arena = bytearray(plan.regions[0].size)
    for view in plan.graph.state:
        initial = np.asarray(view.buffer.initial, view.dtype).tobytes()
        arena[plan.address(view) : plan.address(view) + len(initial)] = initial
    return OpenClProgram(
        templates(__package__).get_template("model.cl.jinja").render(code=code, steps=steps),
        tuple(step["items"] for step in steps),
        weights.content,
        bytes(arena),
        max((step["items"] * step["scratch_bytes"] for step in steps), default=0),
        tuple(map(plan.address, plan.graph.inputs)),
        tuple(map(plan.address, plan.graph.outputs)),
    )


def _parallel(serial: Plan) -> Plan:
    """Rows run in any order, so no buffers overlap, and each work-item has its own scratch."""
    tasks = [Task(task.choice, 1) for task in serial.tasks]
    places: dict[Owner, Place] = dict.fromkeys(tasks, Place(1, 0))
    size = 0
    for buffer in (owner for owner in serial.places if isinstance(owner, Buffer)):
        places[buffer] = Place(0, size)
        size += _aligned(buffer.nbytes)
    return replace(
        serial,
        groups=[FusionGroup(index, (Member(task),)) for index, task in enumerate(tasks)],
        places=places,
        regions=(Region("arena", size, _ALIGNMENT), Region("scratch", 0, _ALIGNMENT)),
    )


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
