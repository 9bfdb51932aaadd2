"""Put a plan's C together into a header, a source file and a file of weights."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnkiln.backend.codegen import arrays, weights_file
from nnkiln.backend.codegen.custom_operators import declare_custom
from nnkiln.backend.codegen.flash import Piece, flash_bytes, interface_bytes
from nnkiln.backend.codegen.interface import TYPE_NUMBERS, describe_ports
from nnkiln.backend.codegen.nested import NestingWriter
from nnkiln.backend.codegen.offsets import layer_name
from nnkiln.backend.codegen.program import Program, Region, StepSummary
from nnkiln.backend.codegen.provenance import provenance
from nnkiln.backend.codegen.run import Calls, write_reset, write_run
from nnkiln.backend.codegen.stepping import write_stages
from nnkiln.backend.codegen.steps import trace_of
from nnkiln.backend.codegen.text import comment, templates
from nnkiln.backend.kernels.dialects import dialect_for
from nnkiln.backend.kernels.offload import CACHE_LINE
from nnkiln.backend.kernels.syntax import PREFIX
from nnkiln.backend.kernels.unit import Constant, Function, Unit
from nnkiln.backend.schedule.context import extra_fields
from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.stalls import stated_time
from nnkiln.backend.schedule.task import Task
from nnkiln.ir import Graph
from nnkiln.support.options import Options
from nnkiln.targets import Target

_TEMPLATES = templates("nnkiln.backend.codegen")


def emit(graph: Graph, plan: Plan, target: Target, preamble: str, options: Options) -> Program:
    """`graph` is the model as imported: its inputs and outputs are the interface."""
    dialect = dialect_for(target.word_bytes, options.iso_c or target.iso_c)
    unit = Unit(options.name, dialect, target.timing)
    writer, symbols = NestingWriter(plan, unit), _symbols(plan.tasks)
    pieces: list[Piece] = []
    functions: list[str] = []
    steps: list[StepSummary] = []
    for number, group in enumerate(plan.groups):
        for member, time in zip(group.members, group.durations, strict=True):
            task = member.task
            known = len(unit.definitions)
            text = writer.function(len(steps), symbols[task], task)
            new = unit.definitions[known:]
            functions += [*(each.text for each in new if isinstance(each, Function)), text]
            summary = StepSummary(
                function=symbols[task],
                layers=task.step.node.layers,
                kernel=task.kernel.name,
                fallback=task.choice.fallback,
                macs=task.step.macs,
                group=number,
                ram_bytes=plan.group_bytes[number],
                symbols=(symbols[task], *(each.symbol for each in new)),
                flash_bytes=0,
                trace=trace_of(task.step),
                instructions=task.cost.instructions,
                time=stated_time(time, target) if target.timing else None,
            )
            steps.append(summary)
            pieces.append(Piece(text, new))

    known = len(unit.definitions)
    reset, run = write_reset(writer), write_run(plan, Calls(unit, symbols))
    stages, arena_map = write_stages(plan, unit, symbols), writer.offsets.map()
    notices = [task.kernel.notice for task in plan.tasks if task.kernel.notice]
    setups = dict.fromkeys(tuple(task.kernel.start_up(unit, task.band)) for task in plan.tasks)
    functions += [each.text for each in unit.definitions[known:] if isinstance(each, Function)]
    constants = [each for each in unit.definitions if isinstance(each, Constant)]
    inputs, outputs = describe_ports(graph, plan, dialect)
    setup = [line for lines in setups for line in lines]
    build_id = _build_id([arena_map, *functions, *reset, *run, repr((inputs, outputs))], constants)
    moved = weights_file.movable(unit, setup) if options.weights_file else []
    weights = weights_file.pack(moved, build_id, dialect) if options.weights_file else None
    kept = set(constants).difference(moved)
    stored = arrays.store([each for each in constants if each in kept], dialect.iso)
    pieces.append(Piece("\n".join([*reset, *setup, *run]), unit.definitions[known:]))
    sizes, helpers = flash_bytes(pieces, target, options, dialect.iso)
    steps = [replace(step, flash_bytes=size) for step, size in zip(steps, sizes, strict=False)]
    flash = sum(sizes) + helpers + interface_bytes(options, len(inputs), len(outputs))
    context = {
        "build_id": build_id,
        "fields": extra_fields(plan.tasks, bool(plan.supplied), options.weights_file),
        "setup": setup,
        "notices": dict.fromkeys(map(comment, notices)),
        "user_inputs": inputs * options.user_inputs,
        "user_outputs": outputs * options.user_outputs,
        "keeps_inputs": plan.graph.keeps_inputs,
        "type_numbers": TYPE_NUMBERS,
        "only": only_region(plan.regions),
        "cache_line": CACHE_LINE,
        "aligns": any(each.overaligned for each in stored) or plan.regions[0].alignment > 8,
        "stages": stages,
        "step_layers": [step.layers[-1] if step.layers else -1 for step in steps],
        "name": options.name,
        "NAME": options.name.upper(),
        "part_of": options.part_of,
        "WHOLE": (options.part_of or options.name).upper(),
        "groups": (),
        "target": target.name,
        "words": target.word_bytes > 1,
        "iso_c": dialect.iso,
        "dialect": dialect,
        "provenance": provenance(graph, target, options),
        "arena_map": arena_map,
        "input_addresses": [writer.address(view) for view in plan.graph.inputs],
        "output_addresses": [writer.address(view) for view in plan.graph.outputs],
        "preamble": preamble,
        "assembly": unit.has_assembly,
        "thumb": target.architecture == "thumb",
        "supplied": declare_custom(graph, unit),
        "stream": options.stream,
        "stateful": bool(plan.graph.state),
        "regions": plan.regions,
        "stack_bytes": plan.stack_bytes,
        "inputs": inputs,
        "outputs": outputs,
        "arrays": stored,
        "section": options.constants_section,
        "weights": weights,
        "self_test": options.self_test,
        "functions": functions,
        "reset": reset,
        "run": run,
    }
    files = {
        f"{options.name}{suffix}": _TEMPLATES.get_template(f"model{suffix}.jinja").render(context)
        for suffix in (".h", ".c", "_weights.c")
    }
    source = f"{options.name}.c"
    files[source] = files[source].replace(PREFIX, options.name.upper())
    return Program(
        name=options.name,
        graph=graph,
        target=target,
        files=files,
        inputs=graph.inputs,
        outputs=graph.outputs,
        regions=plan.regions,
        context_bytes=plan.context_bytes,
        stack_bytes=plan.stack_bytes,
        flash_bytes=flash - sum(each.nbytes for each in moved),
        instructions=plan.instructions,
        steps=tuple(steps),
        supplied=plan.supplied,
        build_id=build_id,
        word_bytes=target.word_bytes,
        stream=options.stream,
        external=((weights.region, weights.content),) if weights else (),
        constant_bytes=sum(each.nbytes for each in kept),
        plan=plan,
        header=context,
    )


def render_header(header: Mapping[str, object]) -> str:
    return _TEMPLATES.get_template("model.h.jinja").render(header)


def only_region(regions: Sequence[Region]) -> Region | None:
    """The region that `NAME_init` takes, unless several are in use."""
    first, *others = [region for region in regions if region.size] or regions[:1]
    taken = any(each.name.lower() == "arena" and each.name != first.name for each in regions)
    return None if others or taken else first


def _build_id(code: Sequence[str], constants: Sequence[Constant]) -> int:
    digest = hashlib.sha256("\n".join(code).encode())
    for constant in constants:
        digest.update(constant.values.tobytes())
    return int.from_bytes(digest.digest()[:4])


def _symbols(tasks: Sequence[Task]) -> dict[Task, str]:
    uses: Counter[str] = Counter()
    symbols = {}
    for task in tasks:
        stem = f"{layer_name(task.step)}_{task.step.op.name}"
        uses[stem] += 1
        symbols[task] = stem if uses[stem] == 1 else f"{stem}_{uses[stem]}"
    return symbols
