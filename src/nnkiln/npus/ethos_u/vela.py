"""Compile a subgraph for an Ethos-U with Arm's Vela, whose word on each layer is final."""

from __future__ import annotations

import configparser
import csv
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from nnkiln.backend.partition.outcome import Conversion, Part, Refusal
from nnkiln.formats.reading import explaining
from nnkiln.formats.tflite.container import Container, custom
from nnkiln.ir import Graph, Node
from nnkiln.npus.ethos_u.installed import require_vela
from nnkiln.npus.ethos_u.job import EthosU, MemoryMode
from nnkiln.npus.exchange import Exchange, cannot_write, run_compiler
from nnkiln.npus.rules import rules_of
from nnkiln.support.errors import InputError
from nnkiln.support.loading import read_text
from nnkiln.support.options import Options
from nnkiln.targets.npus import Npu

_ARM_CONFIG = "Arm/vela.ini"
_LARGEST_CONFIGURATION = 1 << 20
_OUR_RAM = 512
"""What a RAM budget must leave for the context, the stack and alignment."""

_WARNING = re.compile(r"^Warning \(supported operators\).*ofm: '(.*)'\nReason: (.*)\n(.*)", re.M)


class Vela:
    """It is asked again without the layers that it refuses, so that we plan their memory."""

    def __init__(self, npu: Npu, options: Options) -> None:
        self._npu = npu
        package = require_vela()
        self._settings = configparser.ConfigParser(interpolation=None)
        shipped = Path(str(package.locate_file(f"ethosu/config_files/{_ARM_CONFIG}")))
        arm = self._load(shipped)[1]
        self._config, own = (
            self._load(Path(options.vela_config)) if options.vela_config else ("", [])
        )
        system = _choose("System_Config", options.vela_system_config, npu.setting, own, arm)
        mode = _choose("Memory_Mode", options.vela_memory_mode, "Shared_Sram", own, arm)
        self._arguments = [
            *(() if {system, mode} <= set(own) else ("--config", _ARM_CONFIG)),
            f"--accelerator-config={npu.name}",
            f"--system-config={system.partition('.')[2]}",
            f"--memory-mode={mode.partition('.')[2]}",
            f"--optimise={'Size' if options.optimize == 'ram' else 'Performance'}",
        ]
        limits = [max(m.capacity for m in options.memories)] if options.memories else []
        limits += [] if options.ram_budget is None else [options.ram_budget - _OUR_RAM]
        # Where the NPU has a cache of its own, this option would set the size of that.
        if limits and mode.endswith((".Shared_Sram", ".Sram_Only")):
            self._arguments.append(f"--arena-cache-size={max(min(limits), 1)}")
        self._arguments += options.npu_flags

    def refuses(self, node: Node) -> Refusal | None:
        return rules_of(self._npu).refuses(node) or cannot_write(node)

    def convert(self, subgraph: Graph) -> Conversion:
        exchange = Exchange(subgraph)
        content, log, figures = _run(exchange.write(), tuple(self._arguments), self._config)
        with explaining("the output of Vela"):
            stored = Container(content).subgraph(0)
        reasons = {name: (reason, rule) for name, reason, rule in _WARNING.findall(log)}
        left = [layer for layer in stored.layers if layer.operator != custom(self._npu.operator)]
        refusals = {
            node: self._refusal(node, *reasons.get(name, ("", "")))
            for name in (stored.tensors[i].name for layer in left for i in layer.outputs[:1])
            for node in exchange.owners(name)
        }
        if refusals:
            return Conversion((), refusals)
        parts = list(exchange.read("Vela", content))
        cycles, mode = round(float(figures["cycles_total"])), self._mode(figures["memory_mode"])
        for number, part in enumerate(parts):
            (node,) = part.nodes
            if isinstance(node.op, EthosU):
                work = sum(source.op.macs(source) for source in part.sources)
                # Vela gives one figure for all the jobs that it makes of a subgraph.
                job = replace(node.op, work=work, estimated_cycles=cycles, memory_mode=mode)
                parts[number], cycles = Part(True, part.sources, (replace(node, op=job),)), 0
        return Conversion(tuple(parts), {})

    def _load(self, path: Path) -> tuple[str, list[str]]:
        text, parser = _parse(path)
        self._settings.read_dict(parser)
        return text, parser.sections()

    def _mode(self, name: str) -> MemoryMode | None:
        """None for one in a file that only `--npu-flags` names. The first port is the default."""

        def second_port(area: str, section: str = f"Memory_Mode.{name}") -> bool:
            keys = self._settings[section]
            if f"{area}_mem_area" in keys or "inherit" not in keys:
                return keys.get(f"{area}_mem_area") == "Axi1"
            return second_port(area, keys["inherit"])

        try:
            return MemoryMode(name, *map(second_port, ("const", "arena", "cache")))
        except KeyError:
            return None

    def _refusal(self, node: Node, reason: str, rule: str) -> Refusal:
        rules = rules_of(self._npu)
        if reason == "Unsupported opType":
            return rules.lacks(node)
        if not reason:
            return Refusal("Vela left it on the CPU")
        # A rule that ends in a colon goes on for many lines.
        said = [text.strip(" .") for text in (reason, rule) if text and not text.endswith(":")]
        text = " ".join(f"Vela: {'. '.join(said)}".split())
        return Refusal(text, rules.remedy(node, text))


@lru_cache(maxsize=8)
def _run(
    model: bytes, arguments: tuple[str, ...], config: str
) -> tuple[bytes, str, Mapping[str, str]]:
    """Give its model, log and figures. Fitting a board, or comparing targets, asks again."""
    with tempfile.TemporaryDirectory(prefix="nnkiln-") as name:
        folder = Path(name)
        source, result = folder / "subgraph.tflite", folder / "subgraph_vela.tflite"
        source.write_bytes(model)
        command = [sys.executable, "-P", "-m", "ethosu.vela", str(source), *arguments]
        if config:
            (folder / "your.ini").write_text(config, "utf-8")
            command += ["--config", str(folder / "your.ini")]
        log = run_compiler("Vela", [*command, "--output-dir", name], result)
        (summary,) = folder.glob("subgraph_summary_*.csv")
        (figures,) = csv.DictReader(summary.read_text("utf-8").splitlines())
        return result.read_bytes(), log, figures


def _parse(path: Path) -> tuple[str, configparser.ConfigParser]:
    parser = configparser.ConfigParser(interpolation=None)
    text = read_text(path, _LARGEST_CONFIGURATION)
    try:
        parser.read_string(text, str(path))
    except configparser.Error as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} is not a Vela configuration", cause) from None
    if not any(name.startswith(("System_Config.", "Memory_Mode.")) for name in parser.sections()):
        raise InputError(
            f"{path} is not a Vela configuration",
            "It has no [System_Config.NAME] or [Memory_Mode.NAME] section.",
        )
    return text, parser


def _choose(kind: str, wanted: str | None, default: str, own: list[str], arm: list[str]) -> str:
    """Give a section's name. A user's file that has one of the kind need not name it."""
    own, arm = ([name for name in names if name.startswith(f"{kind}.")] for names in (own, arm))
    if not wanted and len(own) == 1:
        return own[0]
    known = own + arm if wanted else own or arm
    for name in known:
        if name.lower() == f"{kind}.{(wanted or default).strip()}".lower():
            return name
    what = kind.replace("_", " ").lower()
    choices = ", ".join(dict.fromkeys(name.partition(".")[2] for name in known))
    raise InputError(
        f"Vela has no {what} {wanted!r}" if wanted else f"your Vela file has more than one {what}",
        f"Choose with --vela-{what.replace(' ', '-')}: {choices}.",
    )
