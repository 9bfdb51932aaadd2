"""Put several stages behind one model's interface, so that what follows need not tell."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from nnkiln.backend.codegen import weights_file
from nnkiln.backend.codegen.files import only_region, render_header
from nnkiln.backend.codegen.interface import Port
from nnkiln.backend.codegen.program import Program, Region, StepSummary
from nnkiln.backend.codegen.provenance import provenance
from nnkiln.backend.codegen.text import templates
from nnkiln.backend.partition import Partition
from nnkiln.ir import Graph
from nnkiln.support.options import Options
from nnkiln.targets import Target

_TEMPLATES = templates("nnkiln.backend.stages")

_STACK_BYTES = 48
_FLASH_BYTES, _STAGE_FLASH_BYTES, _PORT_FLASH_BYTES = 200, 100, 60
"""What joining adds: once, for each stage, and for each input and output of a stage."""


@dataclass(frozen=True)
class Member:
    """A stage, as the templates know it."""

    number: int
    program: Program
    places: Mapping[str, tuple[str, int]]
    """For each of its regions that is in use: the whole's region that holds it, and where."""
    weights_offset: int
    first_step: int
    first_piece: int

    @property
    def name(self) -> str:
        return self.program.name


def join(graph: Graph, target: Target, stages: Sequence[Program], options: Options) -> Program:
    first, last = stages[0], stages[-1]
    regions, places = _regions(stages, named=bool(options.memories))
    build_id = int.from_bytes(
        hashlib.sha256(repr([s.build_id for s in stages]).encode()).digest()[:4]
    )
    files = [each for stage in stages for each in stage.external]
    weights, offsets = weights_file.bundle(files, build_id) if files else (None, [0] * len(stages))
    steps = _steps(stages)
    members = list(
        map(
            Member,
            range(1, len(stages) + 1),
            stages,
            places,
            offsets,
            accumulate((len(stage.steps) for stage in stages), initial=0),
            accumulate((stage.pieces for stage in stages), initial=0),
        )
    )
    inputs = [_moved(port, places[0]) for port in first.ports[0]]
    outputs = [_moved(port, places[-1]) for port in last.ports[1]]
    stack_bytes = _STACK_BYTES + max(stage.stack_bytes for stage in stages)
    whole = Region("groups", sum(region.size for region in regions), regions[0].alignment)
    header = {
        **first.header,
        "name": options.name,
        "NAME": options.name.upper(),
        "target": ", then ".join(dict.fromkeys(stage.target.name for stage in stages)),
        "part_of": None,
        "groups": members,
        "build_id": build_id,
        "provenance": provenance(graph, target, options),
        "regions": regions,
        "only": only_region(regions) if options.memories else whole,
        "weights": weights,
        "inputs": inputs,
        "outputs": outputs,
        "user_outputs": last.header["user_outputs"],
        "stream": options.stream,
        "self_test": options.self_test,
        "stack_bytes": stack_bytes,
        "step_layers": [step.layers[-1] if step.layers else -1 for step in steps],
        "supplied": (),
        "iso_c": all(stage.header["iso_c"] for stage in stages),
        **{key: any(s.header[key] for s in stages) for key in ("aligns", "stateful")},
        **{k: dict.fromkeys(x for s in stages for x in s.header[k]) for k in ("fields", "notices")},
    }
    own = {
        f"{options.name}.h": render_header(header),
        f"{options.name}.c": _TEMPLATES.get_template("model.c.jinja").render(header),
    }
    ports = sum(len(stage.inputs) + len(stage.outputs) for stage in stages)
    flash_bytes = _FLASH_BYTES + _STAGE_FLASH_BYTES * len(stages) + _PORT_FLASH_BYTES * ports
    pointers = 2 + 2 * sum("cache" in stage.fields for stage in stages)
    return Program(
        name=options.name,
        graph=graph,
        target=target,
        files=own | {name: text for stage in stages for name, text in stage.files.items()},
        inputs=graph.inputs,
        outputs=graph.outputs,
        regions=regions,
        context_bytes=sum(s.context_bytes for s in stages) + pointers * target.pointer_bytes,
        stack_bytes=stack_bytes,
        flash_bytes=flash_bytes + sum(stage.flash_bytes for stage in stages),
        instructions=sum(stage.instructions for stage in stages),
        steps=steps,
        supplied=tuple(region for stage in stages for region in stage.supplied),
        build_id=build_id,
        word_bytes=target.word_bytes,
        stream=options.stream,
        external=((weights.region, weights.content),) if weights else (),
        constant_bytes=sum(stage.constant_bytes for stage in stages),
        partition=_partition(graph, stages),
        header=header,
        groups=tuple(stages),
    )


def _regions(
    stages: Sequence[Program], named: bool
) -> tuple[tuple[Region, ...], list[dict[str, tuple[str, int]]]]:
    """The user's memories are shared. Without any, each stage has a region to itself.

    The most strictly aligned parts come first, so that no padding is needed between them.
    """
    alignment = max(stage.regions[0].alignment for stage in stages)
    names = [f"group{n}" for n in range(1, len(stages) + 1)]
    sizes = dict.fromkeys([region.name for region in stages[0].regions] if named else names, 0)
    places: list[dict[str, tuple[str, int]]] = [{} for _ in stages]
    for index in sorted(range(len(stages)), key=lambda i: -stages[i].regions[0].alignment):
        for region in (region for region in stages[index].regions if region.size):
            home = region.name if named else names[index]
            places[index][region.name] = home, sizes[home]
            sizes[home] += region.size + (0 if named else -region.size % alignment)
    return tuple(Region(name, size, alignment) for name, size in sizes.items()), places


def _moved(port: Port, places: Mapping[str, tuple[str, int]]) -> Port:
    base, offset = places.get(port.base, (port.base, 0))
    return replace(port, base=base, offset=offset + port.offset)


def _steps(stages: Sequence[Program]) -> tuple[StepSummary, ...]:
    steps: list[StepSummary] = []
    for stage in stages:
        before = len(steps)
        steps += [replace(step, group=before + step.group) for step in stage.steps]
    return tuple(steps)


def _partition(graph: Graph, stages: Sequence[Program]) -> Partition | None:
    parts = [stage.partition for stage in stages if stage.partition]
    if not parts:
        return None
    nodes = tuple(node for stage in stages for node in (stage.partition or stage).graph.nodes)
    return replace(
        parts[0],
        graph=replace(graph, nodes=nodes),
        subgraphs=tuple(each for part in parts for each in part.subgraphs),
        refusals={layer: why for part in parts for layer, why in part.refusals.items()},
    )
