"""What an exporter is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import jinja2

from nnkiln.backend.codegen.program import Program
from nnkiln.backend.codegen.text import quoted, templates
from nnkiln.backend.kernels.syntax import literal
from nnkiln.execute.toolchains import Toolchain
from nnkiln.export.layout import Layout
from nnkiln.support.options import Extras, Options


@dataclass(frozen=True)
class Files:
    """By their paths within the model's folder."""

    sources: Mapping[str, str] = field(default_factory=dict)
    """What every build of the model compiles, includes or links with."""
    others: Mapping[str, str | bytes] = field(default_factory=dict)
    editable: Mapping[str, str] = field(default_factory=dict)
    """The user may go on to edit these, and they are then kept."""

    def __or__(self, more: Files) -> Files:
        return Files(
            {**self.sources, **more.sources},
            {**self.others, **more.others},
            {**self.editable, **more.editable},
        )


@dataclass(frozen=True)
class Exporter:
    write: Callable[[Product], Files]
    wanted: Callable[[Options, Extras], bool]
    prepare: Callable[[Options], Options] = lambda options: options
    """What its interface needs of the compiler, such as inputs that a run leaves whole."""


@dataclass(frozen=True)
class Product:
    """A program, and the files that have been written for it so far."""

    program: Program
    options: Options
    toolchain: Toolchain
    layout: Layout | None
    files: Files
    extras: Extras = field(default_factory=Extras)
    exporters: tuple[Exporter, ...] = ()
    """Those that have run."""

    @property
    def name(self) -> str:
        return self.program.name

    def after(self, exporter: Exporter) -> Product:
        files = self.files | exporter.write(self)
        return replace(self, files=files, exporters=(*self.exporters, exporter))

    def render(self, package: str, template: str, **more: object) -> str:
        """Fill in `templates/TEMPLATE.jinja`, of an exporter's package."""
        program, layout = self.program, self.layout
        inputs, outputs = program.ports
        context = {
            "name": program.name,
            "NAME": program.name.upper(),
            "options": self.options,
            "program": program,
            "dialect": program.header["dialect"],
            "inputs": inputs,
            "outputs": outputs,
            "regions": [region for region in program.regions if region.size],
            "board": layout and layout.board,
            "copied": bool(layout and layout.find("weights to copy")),
            "weights_file": next(iter(layout.find("weights file")), None) if layout else None,
        }
        return _templates(package).get_template(f"{template}.jinja").render(context | more)

    def render_named(self, package: str, *suffixes: str, **more: object) -> dict[str, str]:
        """Each template makes `NAME_SUFFIX`."""
        return {f"{self.name}_{each}": self.render(package, each, **more) for each in suffixes}


@cache
def _templates(package: str) -> jinja2.Environment:
    environment = templates(package)
    environment.filters |= {"quoted": quoted, "literal": literal, "hex": "0x{:08x}".format}
    return environment
