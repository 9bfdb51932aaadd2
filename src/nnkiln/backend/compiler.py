"""Run the stages in order, from an imported graph to C."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from nnkiln.backend.codegen.files import emit
from nnkiln.backend.codegen.program import Program
from nnkiln.backend.kernels import KernelSet, kernel_set
from nnkiln.backend.lowering import lower
from nnkiln.backend.lowering.ports import arrange_ports
from nnkiln.backend.lowering.workspaces import place_workspaces
from nnkiln.backend.partition import Partition, offload
from nnkiln.backend.schedule.budget import choose_plan, fits_memories
from nnkiln.backend.schedule.check import check_plan
from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.planner import Planner
from nnkiln.backend.schedule.stalls import stated_time
from nnkiln.backend.schedule.task import Task
from nnkiln.ir import Graph
from nnkiln.passes import canonicalize, with_loops
from nnkiln.passes.streaming import compute_increments
from nnkiln.support.errors import CheckError, InputError
from nnkiln.support.options import Options
from nnkiln.support.sizes import format_size
from nnkiln.targets import Target

_SMALLER = 0.99
"""A slower plan is listed for its flash only if that is under this share of each faster one's."""


@dataclass(frozen=True)
class TradeOff:
    """As budgets, its two sizes choose the plan. The rest are estimates."""

    ram_bytes: int
    instructions: int
    flash_bytes: int
    cycles: int | None


@dataclass(frozen=True)
class LayerKernels:
    """A layer that is folded away, or is a view, has none."""

    kernels: tuple[str, ...] = ()
    fallback: str | None = None
    """Why it misses the target's tuned kernels, if it does."""


def generate(graph: Graph, target: Target, options: Options) -> Program:
    partition = offload(graph, options)
    try:
        program = _program(graph, partition, target, options)
    except CheckError:
        if not options.npu or options.optimize == "ram":
            raise
        # The NPU's compiler spent the whole budget, unaware of what the CPU's layers keep alive.
        partition = offload(graph, replace(options, optimize="ram"))
        program = _program(graph, partition, target, options)
    if target.address_bytes and program.flash_bytes + program.ram_bytes > target.address_bytes:
        raise InputError(
            f"it is too large for the address space of {target.name}",
            f"It takes {format_size(program.flash_bytes)} of flash and"
            f" {format_size(program.ram_bytes)} of RAM, and the core can address"
            f" {format_size(target.address_bytes)}.",
        )
    return replace(program, partition=partition)


def _program(
    graph: Graph, partition: Partition | None, target: Target, options: Options
) -> Program:
    planner = make_planner(partition.graph if partition else graph, target, options)
    written = _writer(graph, target, options)
    plan = choose_plan(planner, options, target.name, lambda plan: written(plan).flash_bytes)
    check_plan(plan)
    return written(plan)


def _writer(graph: Graph, target: Target, options: Options) -> Callable[[Plan], Program]:
    preamble = _kernels(target, options).preamble
    return lru_cache(2)(lambda plan: emit(graph, plan, target, preamble, options))


def trade_offs(graph: Graph, target: Target, options: Options) -> tuple[TradeOff, ...]:
    """Plans that budgets can choose, fastest first. Each is best in cycles, RAM or flash."""
    planner, written = make_planner(graph, target, options), _writer(graph, target, options)
    variants = planner.variants
    plans = [*planner.plans(variants.balanced), *map(planner.usual, variants.ladder)]
    found: list[TradeOff] = []
    least_ram = planner.smallest().ram_bytes
    for plan in sorted(dict.fromkeys(plans), key=lambda plan: plan.time.cycles):
        if fits_memories(plan, options) and plan.ram_bytes >= least_ram:
            ram, flash = plan.ram_bytes, written(plan).flash_bytes
            if all(ram < each.ram_bytes or flash < _SMALLER * each.flash_bytes for each in found):
                cycles = round(stated_time(plan.time, target).cycles) if target.timing else None
                found.append(TradeOff(ram, plan.instructions, flash, cycles))
    return tuple(found)


def choose_kernels(graph: Graph, target: Target) -> dict[int, LayerKernels]:
    """What would compute each layer, by its position, without making a plan."""
    found: dict[int, LayerKernels] = {}
    for choice in (task.choice for task in _usual_tasks(graph, target)):
        for layer in choice.kernel.step.node.layers[-1:]:
            known = found.get(layer, LayerKernels())
            names = dict.fromkeys((*known.kernels, choice.kernel.name))
            found[layer] = LayerKernels(tuple(names), known.fallback or choice.fallback)
    return found


def layer_costs(graph: Graph, target: Target) -> dict[int, int]:
    """Estimate each layer's cycles, by its position, without making a plan."""
    costs: Counter[int] = Counter()
    for task in _usual_tasks(graph, target):
        for layer in task.step.node.layers[-1:]:
            costs[layer] += round(task.cycles)
    return costs


def _usual_tasks(graph: Graph, target: Target) -> Sequence[Task]:
    return make_planner(graph, target, Options()).variants.balanced.tasks


def make_planner(graph: Graph, target: Target, options: Options) -> Planner:
    lowered = lower(with_loops(compute_increments(canonicalize(graph))))
    steps = place_workspaces(arrange_ports(lowered, graph, options))
    kernels, small_code = _kernels(target, options), options.optimize == "flash"
    return Planner(
        steps, kernels, target, options.memories, small_code, options.weights_file, options.iso_c
    )


def _kernels(target: Target, options: Options) -> KernelSet:
    return kernel_set(None if options.iso_c else target.kernels)
