"""Run the stages in order, from an imported graph to C."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from nnkiln.backend.codegen.files import emit
from nnkiln.backend.codegen.program import Program
from nnkiln.backend.kernels import KernelSet, kernel_set
from nnkiln.backend.lowering import lower
from nnkiln.backend.lowering.ports import arrange_ports
from nnkiln.backend.lowering.workspaces import place_workspaces
from nnkiln.backend.partition import offload
from nnkiln.backend.schedule.budget import choose_plan, fits_memories
from nnkiln.backend.schedule.check import check_plan
from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.planner import Planner
from nnkiln.backend.schedule.task import banded
from nnkiln.ir import Graph
from nnkiln.passes import canonicalize
from nnkiln.passes.streaming import compute_increments
from nnkiln.support.errors import CheckError, InputError
from nnkiln.support.options import Options, refuse
from nnkiln.support.sizes import format_size
from nnkiln.targets import Target


@dataclass(frozen=True)
class TradeOff:
    ram_bytes: int
    """As a RAM budget, this chooses the plan."""
    instructions: int
    """An estimate."""


@dataclass(frozen=True)
class LayerKernels:
    """A layer that is folded away, or is a view, has none."""

    kernels: tuple[str, ...] = ()
    fallback: str | None = None
    """Why it misses the target's tuned kernels, if it does."""


def generate(graph: Graph, target: Target, options: Options) -> Program:
    check_octets(target, npu=options.npu, weights_file=options.weights_file, compat=options.compat)
    partition = offload(graph, options)
    try:
        plan = make_plan(partition.graph if partition else graph, target, options)
    except CheckError:
        if not options.npu or options.optimize == "ram":
            raise
        # The NPU's compiler spent the whole budget, unaware of what the CPU's layers keep alive.
        partition = offload(graph, replace(options, optimize="ram"))
        plan = make_plan(partition.graph if partition else graph, target, options)
    program = emit(graph, plan, target, _kernels(target, options).preamble, options)
    if target.address_bytes and program.flash_bytes + program.ram_bytes > target.address_bytes:
        raise InputError(
            f"it is too large for the address space of {target.name}",
            f"It takes {format_size(program.flash_bytes)} of flash and"
            f" {format_size(program.ram_bytes)} of RAM, and the core can address"
            f" {format_size(target.address_bytes)}.",
        )
    return replace(program, partition=partition)


def check_octets(target: Target, **asked: object) -> None:
    """Refuse what works on 8-bit bytes, for a core that has none."""
    if target.word_bytes > 1:
        refuse(asked, f"needs 8-bit bytes, which {target.name} lacks")


def make_plan(graph: Graph, target: Target, options: Options) -> Plan:
    plan = choose_plan(make_planner(graph, target, options), options, target.name)
    check_plan(plan)
    return plan


def trade_offs(graph: Graph, target: Target, options: Options) -> tuple[TradeOff, ...]:
    """The plans that budgets can choose, fastest first."""
    found: list[TradeOff] = []
    for plan in make_planner(graph, target, options).plans():
        if fits_memories(plan, options) and (not found or plan.ram_bytes < found[-1].ram_bytes):
            found.append(TradeOff(plan.ram_bytes, plan.instructions))
    return tuple(found)


def choose_kernels(graph: Graph, target: Target) -> dict[int, LayerKernels]:
    """What would compute each layer, by its position, without making a plan."""
    found: dict[int, LayerKernels] = {}
    for choice in make_planner(graph, target, Options()).choices:
        for layer in choice.kernel.step.node.layers[-1:]:
            known = found.get(layer, LayerKernels())
            names = dict.fromkeys((*known.kernels, choice.kernel.name))
            found[layer] = LayerKernels(tuple(names), known.fallback or choice.fallback)
    return found


def layer_costs(graph: Graph, target: Target) -> dict[int, int]:
    """Estimate each layer's instructions, by its position, without making a plan."""
    costs: Counter[int] = Counter()
    for choice in make_planner(graph, target, Options()).choices:
        for layer in choice.kernel.step.node.layers[-1:]:
            costs[layer] += min(task.cost for task in banded(choice))
    return costs


def make_planner(graph: Graph, target: Target, options: Options) -> Planner:
    lowered = lower(compute_increments(canonicalize(graph)))
    steps = place_workspaces(arrange_ports(lowered, graph, options))
    kernels, compact = _kernels(target, options), options.optimize == "flash"
    return Planner(
        steps, kernels, compact, target, options.memories, options.weights_file, options.iso_c
    )


def _kernels(target: Target, options: Options) -> KernelSet:
    return kernel_set(None if options.iso_c else target.kernels)
