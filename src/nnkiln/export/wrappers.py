"""The optional files that go beside a model's own: storage, a self-test, vendors' interfaces."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from nnkiln.backend.codegen.program import Program
from nnkiln.backend.codegen.text import quoted, templates
from nnkiln.backend.kernels.syntax import literal
from nnkiln.backend.schedule.context import offloads
from nnkiln.export.layout import Layout, Part
from nnkiln.export.self_test import known_answer
from nnkiln.ir import Graph
from nnkiln.report.documents import Document
from nnkiln.support.options import Options

_TEMPLATES = templates("nnkiln.export")
_TEMPLATES.filters |= {"quoted": quoted, "literal": literal, "hex": "0x{:08x}".format}
_FRAGMENTS = {"gnu": ".ld", "xtensa": ".x", "ti": ".cmd"}
_LL_ATON_HEADERS = ("ll_aton_NN_interface.h", "ll_aton_caches_interface.h", "ll_aton_rt_user_api.h")


@dataclass(frozen=True)
class Wrappers:
    graph: Graph
    program: Program
    options: Options
    layout: Layout | None
    processing: Mapping[str, str]
    """The C that goes before and after the model, by file name."""

    @cached_property
    def files(self) -> dict[str, str]:
        """Those that the options ask for."""
        options = self.options
        return {
            **(self.storage() if self.layout or options.compat else {}),
            **(self.self_test() if options.self_test else {}),
            **(self.ll_aton() if options.compat == "ll_aton" else {}),
            **self.processing,
        }

    @property
    def binaries(self) -> dict[str, bytes]:
        program = self.program
        return {f"{program.name}_{region.name}.bin": data for region, data in program.external}

    def document(self, cycles: int | None) -> Document:
        """What they add to the report."""
        return {
            "weights_file_bytes": sum(map(len, self.binaries.values())),
            "board": self.layout and self.layout.document(cycles),
        }

    def storage(self) -> dict[str, str]:
        files = self._named("static.h", "static.c")
        if self.layout:
            linker = self.layout.board.linker
            template = "fragment.cmd" if linker == "ti" else "fragment.ld"
            files[self.program.name + _FRAGMENTS[linker]] = self.render(template)
        return files

    def self_test(self) -> dict[str, str]:
        stimuli, answers = known_answer(self.graph, offloads(self.program.tasks))
        text = self.render("self_test.c", stimuli=stimuli, answers=answers)
        return {f"{self.program.name}_self_test.c": text}

    def ll_aton(self) -> dict[str, str]:
        # ST's tools call a model's header network.h, unless they are given another name.
        aliases = [*_LL_ATON_HEADERS, *["network.h"] * (self.program.name.lower() != "network")]
        return {
            **self._named("ll_aton.h", "ll_aton.c"),
            "ll_aton_runtime.h": self.render("ll_aton_runtime.h"),
            **dict.fromkeys(aliases, self.render("ll_aton_alias.h")),
        }

    def render(self, template: str, **more: object) -> str:
        return _TEMPLATES.get_template(f"{template}.jinja").render(self._context | more)

    def _named(self, *suffixes: str) -> dict[str, str]:
        return {f"{self.program.name}_{suffix}": self.render(suffix) for suffix in suffixes}

    @cached_property
    def _context(self) -> dict[str, object]:
        inputs, outputs = self.program.ports
        parts = self.layout.parts if self.layout else []
        return {
            "name": self.program.name,
            "NAME": self.program.name.upper(),
            "options": self.options,
            "program": self.program,
            "dialect": self.program.header["dialect"],
            "inputs": inputs,
            "outputs": outputs,
            "stages": self.program.pieces,
            "regions": [region for region in self.program.regions if region.size],
            "board": self.layout and self.layout.board,
            "cache": self.layout.board.cache
            if self.layout and offloads(self.program.tasks)
            else None,
            "copied": any(part.label == "weights to copy" for part in parts),
            "arenas": [part for part in parts if part.label == "arena"],
            "moved": [part for part in parts if _needs_placing(part)],
            "weights_file": next((part for part in parts if part.label == "weights file"), None),
        }


def _needs_placing(part: Part) -> bool:
    """The firmware's own script already puts variables and constants somewhere."""
    usual = {"arena": "data", "weights": "code"}
    return part.label in usual and usual[part.label] not in part.bank.holds
