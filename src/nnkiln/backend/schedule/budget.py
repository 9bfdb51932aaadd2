"""Choose the plan that the user's goal and memory call for, or say why there is none."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.planner import Planner
from nnkiln.backend.schedule.variants import Selection
from nnkiln.support.errors import FitError
from nnkiln.support.names import quoted
from nnkiln.support.options import Options
from nnkiln.support.sizes import format_size

_ATTEMPTS = 6
_NEAR = 0.15
"""As a share of the budget: how far the code round the kernels may differ between plans."""


def fits_memories(plan: Plan, options: Options) -> bool:
    pairs = zip(plan.regions, options.memories, strict=False)
    return all(region.size <= memory.capacity for region, memory in pairs)


def choose_plan(
    planner: Planner, options: Options, target: str, flash_of: Callable[[Plan], int]
) -> Plan:
    """The smallest plan in what the goal names, or else the fastest that fits the budgets."""
    variants, budget = planner.variants, options.flash_budget
    selection = variants.smallest if options.optimize == "flash" else variants.balanced
    if budget is None:
        return _fit_ram(planner, selection, options, target)
    fit = partial(_fit_ram, planner, options=options, target=target)
    plan = None if options.optimize == "flash" else _fit_flash(planner, fit, flash_of, budget)
    plan = plan or fit(variants.smallest)
    if (needed := flash_of(plan)) > budget:
        raise _short_of_flash(plan, needed, budget, planner.usual(variants.balanced), target)
    return plan


def _fit_flash(
    planner: Planner,
    fit: Callable[[Selection], Plan],
    flash_of: Callable[[Plan], int],
    budget: int,
) -> Plan | None:
    """Only a whole plan shows what the code round the kernels, and a RAM budget, add."""
    variants, best = planner.variants, None
    usual = variants.balanced
    allowance = room = budget - flash_of(planner.usual(usual)) + usual.flash_bytes
    for attempt in range(_ATTEMPTS):
        selection = variants.within(allowance)
        if (excess := flash_of(plan := fit(selection)) - budget) <= 0:
            best = plan
            break
        allowance = min(allowance, selection.flash_bytes) - (excess << attempt)
        if allowance < variants.smallest.flash_bytes:
            break
    if best and selection.flash_bytes >= variants.fastest.flash_bytes:
        return best
    # That search can step over a plan that `--trade-offs` lists, so the nearest are tried.
    for rung in (usual, *variants.ladder):
        if abs(rung.flash_bytes - room) <= _NEAR * budget:
            with suppress(FitError):
                plan = fit(rung)
                if (not best or plan.time.cycles < best.time.cycles) and flash_of(plan) <= budget:
                    best = plan
    return best


def _short_of_flash(smallest: Plan, needed: int, budget: int, usual: Plan, target: str) -> FitError:
    parts = (task.footprint.constants.items() for task in smallest.tasks)
    constants = sum({key: size for part in parts for key, size in part}.values())
    return FitError(
        f"the model does not fit in {format_size(budget)} of flash on {target}",
        f"The smallest plan needs {format_size(needed)}, of which {format_size(constants)} is"
        " weights and tables.",
        f"Try --flash-budget {needed}, which costs {_slowdown(smallest, usual)}.",
        memory="flash",
        short=needed - budget,
    )


def _slowdown(plan: Plan, usual: Plan) -> str:
    timed = any(task.kernel.target.timing for task in plan.tasks)
    extra = round(100 * (plan.time.cycles / max(usual.time.cycles, 1) - 1))
    share = f"about {extra}%" if extra > 0 else "under 1%"
    return f"{share} more {'cycles' if timed else 'instructions'} than the default plan"


def _fit_ram(planner: Planner, selection: Selection, options: Options, target: str) -> Plan:
    budget = options.ram_budget
    capacity = sum(memory.capacity for memory in options.memories) if options.memories else None
    within = min((limit for limit in (budget, capacity) if limit is not None), default=None)
    if within is None and options.optimize != "ram":
        return planner.usual(selection)
    frontier = () if options.optimize == "ram" else planner.plans(selection, within)
    for plan in frontier or [planner.smallest(selection)]:
        if fits_memories(plan, options) and (budget is None or plan.ram_bytes <= budget):
            return plan

    smallest = planner.smallest(selection)
    needed = smallest.ram_bytes
    if budget is not None and needed > budget:
        price = _slowdown(smallest, planner.usual(selection))
        raise FitError(
            f"the model does not fit in {format_size(budget)} of RAM on {target}",
            f"The smallest plan needs {format_size(needed)}; {_culprits(smallest)}.",
            f"Try --ram-budget {needed}, which costs {price}.",
            short=needed - budget,
        )
    given = " and ".join(f"{m.name} ({format_size(m.capacity)})" for m in options.memories)
    arena = sum(region.size for region in smallest.regions)
    raise FitError(
        f"the model does not fit in {given} on {target}",
        f"The smallest plan needs an arena of {format_size(arena)}; {_culprits(smallest)}.",
        f"A buffer cannot span two memories. Try --memory {options.memories[-1].name}={arena}.",
        short=max(arena - max(each.capacity for each in options.memories), 1),
    )


def _culprits(plan: Plan) -> str:
    if not plan.groups:
        return "its inputs set the peak"
    group = plan.groups[plan.group_bytes.index(max(plan.group_bytes))]
    nodes = sorted((member.task.step.node for member in group.members), key=lambda n: n.layers)
    layers = [layer for node in nodes for layer in node.layers] or [0]
    first, last = (quoted(node.name) for node in (nodes[0], nodes[-1]))
    if min(layers) == max(layers):
        return f"layer {layers[0]} ({first}) sets the peak"
    return f"layers {min(layers)}-{max(layers)} ({first} ... {last}) set the peak"
