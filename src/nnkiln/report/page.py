"""A report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import jinja2

from nnkiln.backend.codegen.program import Program
from nnkiln.backend.schedule.arena_map import arena_map
from nnkiln.ir import Array, Graph
from nnkiln.report import drawing
from nnkiln.report.documents import Document
from nnkiln.report.features import draw_features
from nnkiln.report.terminal import printable
from nnkiln.report.timeline import read_timeline
from nnkiln.support.sizes import format_size

_MAP_WIDTH, _MAP_HEIGHT = 1040, 280
_LEAST_STEP_WIDTH, _LABEL_WIDTH = 8, 26

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nnkiln.report"),
    undefined=jinja2.StrictUndefined,
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters.update(
    figure="{:,}".format,
    size=format_size,
    shape=lambda shape: "\N{MULTIPLICATION SIGN}".join(map(str, shape)) or "scalar",
    printable=printable,
)


def model_page(
    report: Document,
    graph: Graph,
    program: Program,
    time_stamps: Path | None = None,
    sample: Sequence[Array] = (),
) -> str:
    """`report` describes a build of `graph`, with or without a profile's measurements."""
    lanes = read_timeline(time_stamps) if time_stamps else {}
    layers = report["layers"]
    work = "executed_macs" if report["instructions"] is None else "instructions"
    columns = (work, "ram_bytes", "flash_bytes")
    return TEMPLATES.get_template("model.html.jinja").render(
        report=report,
        row_height=drawing.ROW,
        map_height=_MAP_HEIGHT,
        diagram=drawing.draw_graph(graph),
        devices=list(dict.fromkeys([layer["device"] for layer in layers] or [report["target"]])),
        greatest={key: max((layer[key] or 0 for layer in layers), default=0) for key in columns},
        arenas=[_maps(each, named=bool(program.groups)) for each in program.stages],
        lanes=lanes,
        features=draw_features(graph, sample),
        duration=max((bar.stop for bars in lanes.values() for bar in bars), default=0) or 1,
        timeline_width=_MAP_WIDTH - 20,
    )


def _maps(program: Program, named: bool) -> dict[str, object]:
    plan = program.plan
    assert plan
    tasks, tenants = plan.tasks, arena_map(plan)
    step_width = max(_MAP_WIDTH / max(len(tasks), 1), _LEAST_STEP_WIDTH)
    maps = [
        (
            region,
            [
                (tenant, drawing.outline(tenant.spans, step_width, _MAP_HEIGHT / region.size))
                for tenant in tenants
                if tenant.region == number
            ],
        )
        for number, region in enumerate(plan.regions)
        if region.size
    ]
    # Fused steps take turns, so their group has one label.
    labels: list[tuple[float, str]] = []
    for group in plan.groups:
        layers = [n for member in group.members for n in member.task.step.node.layers[-1:]]
        middle = (group.start + group.stop) / 2 * step_width
        if layers and (not labels or middle - labels[-1][0] >= _LABEL_WIDTH):
            ends = dict.fromkeys((min(layers), max(layers)))
            labels.append((middle, "\N{EN DASH}".join(map(str, ends))))
    return {
        "owner": f" of {program.name}" if named else "",
        "maps": maps,
        "kinds": list(dict.fromkeys(tenant.kind for tenant in tenants)),
        "labels": labels,
        "borders": [group.start * step_width for group in plan.groups[1:]],
        "map_width": round(step_width * len(tasks)),
    }
