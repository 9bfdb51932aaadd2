"""What a compiled model costs, in all and for each layer of the source model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from nnkiln.apps.samples import Sample
from nnkiln.backend.codegen.program import Program
from nnkiln.backend.schedule.stalls import Time
from nnkiln.execute.devices import Cost, Device, Measurement, open_device
from nnkiln.execute.stimuli import random_samples
from nnkiln.execute.toolchains import Toolchain
from nnkiln.ir import Graph, Shape
from nnkiln.ir.layers import source_layers
from nnkiln.support.progress import announce


@dataclass(frozen=True)
class LayerCost:
    """A layer that was folded away, or is a view, has no steps and costs nothing."""

    index: int
    name: str
    operator: str
    shape: Shape
    macs: int
    """As the source model has it."""
    executed_macs: int
    """After channels that are provably constant are folded away."""
    steps: tuple[str, ...]
    kernels: tuple[str, ...]
    fallback: str | None
    """Why the target's tuned kernels declined it, if they did."""
    fused_with: tuple[int, ...]
    ram_bytes: int
    """Arena in use while it runs."""
    flash_bytes: int
    """A function that layers share is charged to the first."""
    instructions: int | None
    estimated_cycles: int | None
    cycles: int | None
    """Counted by a board."""


@dataclass(frozen=True)
class Profile:
    """Figures are measured where the device can, and otherwise the compiler's own, or None."""

    layers: tuple[LayerCost, ...]
    arena_bytes: int
    context_bytes: int
    static_bytes: int
    stack_bytes: int
    stack_measured: bool
    flash_bytes: int
    flash_measured: bool
    instructions: int | None
    estimated_cycles: int | None
    """By the timing model, on a Cortex-M: from a trace if there is one, and else from the plan."""
    estimated_stall_cycles: int | None
    """The part of those that is spent waiting for flash."""
    cycles: int | None
    """Counted by a board."""
    seconds: float | None
    """The time of one run: on this machine for a native target, or on a board of known rate."""
    warnings: tuple[str, ...] = ()

    @property
    def ram_bytes(self) -> int:
        return self.arena_bytes + self.context_bytes + self.static_bytes + self.stack_bytes


def profile(
    graph: Graph,
    program: Program,
    toolchain: Toolchain,
    sample: Sample | None = None,
    board: Device | None = None,
) -> Profile:
    """Measure one run, by default on a seeded random input. It closes `board`, if given one."""
    with board or open_device(program, toolchain) as device:
        announce("Measuring")
        measured = device.measure(*(sample or random_samples(graph, 1)[0]))
    return summarize(graph, program, measured)


def summarize(graph: Graph, program: Program, measured: Measurement | None = None) -> Profile:
    """Combine what the compiler knows with whatever was measured."""
    measured = measured or Measurement()
    footprint, timing = measured.footprint, measured.timing
    total = None if measured.overhead is None else sum(measured.steps or (), measured.overhead)
    estimates = _estimates(program, measured)
    estimate = sum(estimates, Cost()) if estimates else None
    return Profile(
        layers=_layers(graph, program, measured, estimates),
        arena_bytes=program.arena_bytes,
        context_bytes=footprint.context_bytes if footprint else program.context_bytes,
        static_bytes=footprint.static_bytes if footprint else 0,
        stack_bytes=program.stack_bytes if measured.stack_bytes is None else measured.stack_bytes,
        stack_measured=measured.stack_bytes is not None,
        flash_bytes=footprint.flash_bytes if footprint else program.flash_bytes,
        flash_measured=footprint is not None,
        instructions=total.instructions if total else None,
        estimated_cycles=estimate.cycles if estimate else None,
        estimated_stall_cycles=estimate.stalls if estimate else None,
        cycles=timing.total if timing else None,
        seconds=timing.total / timing.hertz if timing and timing.hertz else measured.seconds,
        warnings=measured.warnings,
    )


def _estimates(program: Program, measured: Measurement) -> list[Cost]:
    """Each step's cycles, then those outside the steps; or none, if a core has no timing model.

    Where an emulator counts instructions but gives no trace, the plan's figures are scaled to them.
    """
    planned = [(step.instructions, step.time) for step in program.steps if step.time]
    if not planned or len(planned) < len(program.steps):
        return []
    if measured.steps is None or measured.overhead is None:
        return [Cost(count, round(time.cycles), round(time.stalls)) for count, time in planned]
    planned.append((sum(count for count, _ in planned), sum((t for _, t in planned), Time())))
    estimates = []
    for cost, (count, time) in zip((*measured.steps, measured.overhead), planned, strict=True):
        core = time.core * cost.instructions / max(count, 1)
        stalls = round(time.stalls) * (cost is not measured.overhead)
        estimates.append(cost if cost.cycles else Cost(count, round(core) + stalls, stalls))
    return estimates


def _layers(
    graph: Graph, program: Program, measured: Measurement, estimates: Sequence[Cost]
) -> tuple[LayerCost, ...]:
    charged: dict[int, list[int]] = defaultdict(list)
    fused: dict[int, set[int]] = defaultdict(set)
    for position, step in enumerate(program.steps):
        for layer in step.layers[-1:]:
            charged[layer].append(position)
            fused[step.group].add(layer)

    layers, timing = [], measured.timing
    for source in source_layers(graph):
        index = source.index
        positions = charged[index]
        steps = [program.steps[position] for position in positions]
        cost = None
        if measured.steps is not None:
            cost = sum((measured.steps[position] for position in positions), Cost())
        flash_bytes = sum(step.flash_bytes for step in steps)
        if measured.footprint:
            sizes = measured.footprint.symbols
            flash_bytes = sum(sizes.get(symbol, 0) for step in steps for symbol in step.symbols)
        partners = {layer for step in steps for layer in fused[step.group]} - {index}
        layers.append(
            LayerCost(
                index=index,
                name=source.output.name,
                operator=source.operator,
                shape=source.output.shape,
                macs=source.macs,
                executed_macs=sum(step.macs for step in steps),
                steps=tuple(step.function for step in steps),
                kernels=tuple(step.kernel for step in steps),
                fallback=next((step.fallback for step in steps if step.fallback), None),
                fused_with=tuple(sorted(partners)),
                ram_bytes=max((step.ram_bytes for step in steps), default=0),
                flash_bytes=flash_bytes,
                instructions=cost.instructions if cost else None,
                estimated_cycles=sum(estimates[at].cycles for at in positions)
                if estimates
                else None,
                cycles=sum(timing.steps[position] for position in positions) if timing else None,
            )
        )
    return tuple(layers)
