"""Convert a model for a Neutron NPU with the user's own copy of NXP's converter."""

from __future__ import annotations

import tempfile
from pathlib import Path

from nnkiln.backend.partition import MissingCompilerError
from nnkiln.backend.partition.outcome import Conversion, Refusal
from nnkiln.ir import Graph, Node
from nnkiln.npus.exchange import Exchange, cannot_write, find_program, run_compiler
from nnkiln.npus.rules import rules_of
from nnkiln.support.options import Options
from nnkiln.targets.npus import Npu

_PROGRAMS = ("neutron-compiler", "neutron_compiler", "neutron-converter", "neutron_converter")
"""The newer name first. Those with an underscore come from pip."""


class NeutronConverter:
    """It pads and slices tensors to suit the NPU, so the layers that it leaves are taken as is."""

    def __init__(self, npu: Npu, options: Options) -> None:
        program = find_program(*_PROGRAMS)
        if program is None:
            raise MissingCompilerError(
                "NXP's neutron-compiler (formerly neutron-converter) is not on your PATH",
                "It is in the eIQ Neutron SDK and the eIQ Toolkit, at https://www.nxp.com/eiq.",
                "Take the version that matches the driver in your MCUXpresso SDK.",
                f"Without it, `nnkiln inspect --npu {npu.name}` predicts what it would offload.",
            )
        self._tool = Path(program).stem
        self._npu, self._command = npu, [program, *options.npu_flags]
        if not any(flag.lstrip("-").startswith("target") for flag in options.npu_flags):
            self._command += ["--target", npu.setting]

    def refuses(self, node: Node) -> Refusal | None:
        return cannot_write(node)

    def convert(self, subgraph: Graph) -> Conversion:
        exchange = Exchange(subgraph)
        with tempfile.TemporaryDirectory(prefix="nnkiln-") as name:
            source, result = Path(name, "subgraph.tflite"), Path(name, "subgraph_npu.tflite")
            source.write_bytes(exchange.write())
            run_compiler(
                self._tool, [*self._command, "--input", source, "--output", result], result
            )
            parts = exchange.read(self._tool, result.read_bytes())
        plain = Refusal(f"{self._tool} left it on the CPU")
        left = (node for part in parts if not part.offloaded for node in part.sources)
        return Conversion(parts, {n: rules_of(self._npu).refuses(n) or plain for n in left})
