"""Compile each group as a model of its own, and put the usual interface over them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nnkiln.backend.codegen.interface import describe_ports
from nnkiln.backend.codegen.program import Region, StepSummary
from nnkiln.backend.codegen.stages import Stage, StagedProgram
from nnkiln.backend.codegen.text import templates
from nnkiln.backend.compiler import generate
from nnkiln.backend.stages.division import count_layers
from nnkiln.ir import Graph
from nnkiln.support.options import Options
from nnkiln.support.progress import announce
from nnkiln.targets import Target

_TEMPLATES = templates("nnkiln.backend.stages")

_OWN_STACK_BYTES, _OWN_FLASH_BYTES = 32, 64
"""What the interface adds to the stack, and to flash for each group."""


def generate_groups(
    graphs: Sequence[Graph], targets: Sequence[Target], options: Options
) -> StagedProgram:
    groups, steps = [], list[StepSummary]()
    for number, (graph, target) in enumerate(zip(graphs, targets, strict=True), 1):
        announce(f"Compiling group {number} for {target.name}")
        program = generate(graph, target, replace(options, name=f"{options.name}_group{number}"))
        groups.append(Stage(graph, target, program))
        before = len(steps)
        steps += [replace(step, group=before + step.group) for step in program.steps]
    programs = [group.program for group in groups]
    alignment = max(each.regions[0].alignment for each in programs)
    regions = tuple(
        Region(f"group{n}", each.arena_bytes + -each.arena_bytes % alignment, alignment)
        for n, each in enumerate(programs, 1)
    )
    context = template_context(options.name, groups) | {"regions": regions}
    files = {
        f"{options.name}{suffix}": _TEMPLATES.get_template(f"model{suffix}.jinja").render(context)
        for suffix in (".h", ".c")
    }
    return StagedProgram(
        name=options.name,
        files=files | {name: text for each in programs for name, text in each.files.items()},
        inputs=graphs[0].inputs,
        outputs=graphs[-1].outputs,
        regions=regions,
        context_bytes=sum(each.context_bytes for each in programs),
        stack_bytes=_OWN_STACK_BYTES + max(each.stack_bytes for each in programs),
        flash_bytes=sum(_OWN_FLASH_BYTES + each.flash_bytes for each in programs),
        instructions=sum(each.instructions for each in programs),
        steps=tuple(steps),
        constant_bytes=sum(each.constant_bytes for each in programs),
        groups=tuple(groups),
    )


def template_context(name: str, groups: Sequence[Stage]) -> dict[str, object]:
    described = []
    for number, group in enumerate(groups, 1):
        assert group.program.plan
        inputs, outputs = describe_ports(group.graph, group.program.plan)
        described.append(
            {
                "number": number,
                "name": group.program.name,
                "NAME": group.program.name.upper(),
                "target": group.target.name,
                "layers": sorted({node.layers[-1] for node in group.graph.nodes}),
                "inputs": inputs,
                "outputs": outputs,
                "input_bytes": sum(tensor.nbytes for tensor in group.graph.inputs),
                "output_bytes": sum(tensor.nbytes for tensor in group.graph.outputs),
                "stateful": bool(group.graph.state),
            }
        )
    layer_groups = [0] * max(max(count_layers(group.graph) for group in groups), 1)
    for number, group in enumerate(groups, 1):
        for node in group.graph.nodes:
            layer_groups[node.layers[-1]] = number
    return {"name": name, "NAME": name.upper(), "groups": described, "layer_groups": layer_groups}
