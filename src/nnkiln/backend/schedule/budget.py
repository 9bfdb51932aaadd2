"""Choose the plan that the user's goal and memory call for, or say why there is none."""

from __future__ import annotations

from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.planner import Planner
from nnkiln.support.errors import CheckError
from nnkiln.support.names import quoted
from nnkiln.support.options import Options
from nnkiln.support.sizes import format_size


def fits_memories(plan: Plan, options: Options) -> bool:
    pairs = zip(plan.regions, options.memories, strict=False)
    return all(region.size <= memory.capacity for region, memory in pairs)


def choose_plan(planner: Planner, options: Options, target: str) -> Plan:
    """The smallest plan if the goal is RAM, and otherwise the fastest that fits."""
    budget = options.ram_budget
    capacity = sum(memory.capacity for memory in options.memories) if options.memories else None
    within = min((limit for limit in (budget, capacity) if limit is not None), default=None)
    for plan in [planner.smallest] if options.optimize == "ram" else planner.plans(within):
        if fits_memories(plan, options) and (budget is None or plan.ram_bytes <= budget):
            return plan

    smallest = planner.smallest
    needed = smallest.ram_bytes
    if budget is not None and needed > budget:
        extra = round(100 * (smallest.instructions / max(planner.fastest.instructions, 1) - 1))
        price = f"about {extra}% more instructions" if extra > 0 else "under 1% more instructions"
        raise CheckError(
            f"the model does not fit in {format_size(budget)} of RAM on {target}",
            f"The smallest plan needs {format_size(needed)}; {_culprits(smallest)}.",
            f"Try --ram-budget {needed}, which costs {price} than the fastest plan.",
        )
    given = " and ".join(f"{m.name} ({format_size(m.capacity)})" for m in options.memories)
    arena = sum(region.size for region in smallest.regions)
    raise CheckError(
        f"the model does not fit in {given} on {target}",
        f"The smallest plan needs an arena of {format_size(arena)}; {_culprits(smallest)}.",
        f"A buffer cannot span two memories. Try --memory {options.memories[-1].name}={arena}.",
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
