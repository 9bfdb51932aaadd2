"""The options that cannot work together. Every other combination does."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from nnkiln.export.fitting import runs_on
from nnkiln.ir import Graph
from nnkiln.ir.ops.control import custom_nodes
from nnkiln.ir.ops.offloaded import Offloaded
from nnkiln.support.declarations import changed
from nnkiln.support.errors import InputError
from nnkiln.support.options import Extras, Options
from nnkiln.targets import Target, find_target
from nnkiln.targets.npus import find_npu


@dataclass(frozen=True)
class Case:
    graph: Graph
    target: Target
    options: Options
    extras: Extras = field(default_factory=Extras)


@dataclass(frozen=True)
class Conflict:
    flags: str
    """Any of these..."""
    other: str
    """...with this."""
    reason: str
    applies: Callable[[Case], object]


def _targets(case: Case) -> list[Target]:
    return [find_target(name) for _, name in case.options.group_targets]


def _for_another_core(case: Case) -> bool:
    return not all(each.name == "portable" or runs_on(each, case.target) for each in _targets(case))


def _jobs(case: Case) -> list[Offloaded]:
    return [node.op for node in case.graph.nodes if isinstance(node.op, Offloaded)]


def _needs_more(case: Case) -> bool:
    options = case.options
    return bool(options.weights_file or options.npu or _jobs(case) or [*custom_nodes(case.graph)])


CONFLICTS = (
    Conflict(
        "--groups",
        "--layer-groups",
        "Both choose the groups.",
        lambda case: case.options.layer_groups is not None,
    ),
    Conflict(
        "--board --lib --project --package --agent --fastrpc --port",
        "a --group-target for another kind of core",
        "They are for one core's image, which could not run that group.",
        _for_another_core,
    ),
    Conflict(
        "--lib --project --agent --fastrpc",
        "--package",
        "A package's own tools build it. Write those to another folder.",
        lambda case: case.extras.package,
    ),
    Conflict(
        "--package",
        "a model that needs more than its C, if the package is Arduino's",
        "Its sketch could not run without your weights file, custom operator or NPU driver.",
        lambda case: case.extras.package == "arduino" and _needs_more(case),
    ),
    Conflict(
        "--trade-offs",
        "layer groups",
        "A plan belongs to one group. Give that part alone with --cut-inputs and --cut-outputs.",
        lambda case: case.options.grouped,
    ),
    Conflict(
        "--npu --weights-file --compat --agent",
        "the C28x",
        "Its char has 16 bits, and their drivers, files and messages are made of 8-bit bytes.",
        lambda case: case.target.word_bytes > 1,
    ),
    Conflict(
        "--group-target",
        "the C28x beside another core",
        "Its char has 16 bits, so no one header describes the memory of both.",
        lambda case: any(each.word_bytes != case.target.word_bytes for each in _targets(case)),
    ),
    Conflict(
        "--self-test --project --fastrpc",
        "a custom operator",
        "Only you have its C, so nnkiln can neither link it nor know its answer.",
        lambda case: list(custom_nodes(case.graph)),
    ),
    Conflict(
        "--self-test --project",
        "a model that comes converted for a closed NPU, such as Neutron",
        "Its layers are gone from the file, so there is no known answer.",
        lambda case: any(job.opaque for job in _jobs(case)),
    ),
    Conflict(
        "--npu",
        "--compat ll_aton, if the NPU is ST's",
        "The model then calls ST's real LL_ATON, whose names --compat would take.",
        lambda case: case.options.compat == "ll_aton" and find_npu(case.options.npu or "").pools,
    ),
    Conflict(
        "--fastrpc",
        "a target other than Hexagon",
        "FastRPC calls Qualcomm's DSP. Use --target hexagon-v65.",
        lambda case: case.target.architecture != "hexagon",
    ),
    Conflict(
        "--fastrpc",
        "an NPU",
        "Qualcomm's DSP has no driver for it.",
        lambda case: case.options.npu or _jobs(case),
    ),
)


def check_conflicts(case: Case, extras: Extras | None = None, *more: str) -> None:
    """`more` are the flags of a command's own that the user gave."""
    case = replace(case, extras=extras or case.extras)
    given = (*changed(case.options), *changed(case.extras))
    flags = {*more, *(declared.flag for declared, _ in given)}
    if "--model-array" in flags and case.options.compat != "tflm":
        raise InputError("--model-array would have no effect", "It needs --compat tflm.")
    if "--driver" in flags and "--project" not in flags:
        raise InputError("--driver would have no effect", "It needs --project.")
    for conflict in CONFLICTS:
        for flag in conflict.flags.split():
            if flag in flags and conflict.applies(case):
                raise InputError(f"{flag} cannot be used with {conflict.other}", conflict.reason)


def conflict_table() -> str:
    """As the docs have it."""
    rows = [("Any of", "With", "Why not"), ("---",) * 3]
    rows += [(", ".join(f"`{f}`" for f in c.flags.split()), c.other, c.reason) for c in CONFLICTS]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
