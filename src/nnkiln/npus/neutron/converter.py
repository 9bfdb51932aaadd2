"""Convert a model for a Neutron NPU with the user's own copy of NXP's converter."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from nnkiln.backend.partition.exchange import Conversion, Exchange, run_compiler
from nnkiln.backend.partition.outcome import Refusal
from nnkiln.backend.partition.rules import rules_of
from nnkiln.ir import Graph, Node
from nnkiln.support.errors import InputError
from nnkiln.support.options import Options
from nnkiln.targets.npus import Npu

_TOOL = "neutron-converter"


class MissingConverterError(InputError):
    pass


class NeutronConverter:
    """It pads and slices tensors to suit the NPU, so the layers that it leaves are taken as is."""

    regroups = False

    def __init__(self, npu: Npu, options: Options) -> None:
        program = shutil.which(_TOOL)
        if program is None:
            raise MissingConverterError(
                f"NXP's {_TOOL} is not on your PATH",
                "It is in the eIQ Neutron SDK and the eIQ Toolkit, at https://www.nxp.com/eiq.",
                "Take the version that matches the driver in your MCUXpresso SDK.",
                f"Without it, `nnkiln inspect --npu {npu.name}` predicts what it would offload.",
            )
        self._npu, self._command = npu, [program, *options.npu_flags]
        if not any(flag.lstrip("-").startswith("target") for flag in options.npu_flags):
            self._command += ["--target", npu.setting]

    def refuses(self, node: Node) -> Refusal | None:
        return None

    def convert(self, group: Graph) -> Conversion:
        exchange = Exchange(group)
        with tempfile.TemporaryDirectory(prefix="nnkiln-") as name:
            source, result = Path(name, "group.tflite"), Path(name, "group_npu.tflite")
            source.write_bytes(exchange.write())
            run_compiler(_TOOL, [*self._command, "--input", source, "--output", result], result)
            parts = exchange.read(_TOOL, result.read_bytes())
        plain = Refusal(f"{_TOOL} left it on the CPU")
        left = (node for part in parts if not part.offloaded for node in part.sources)
        return Conversion(parts, {n: rules_of(self._npu).refuses(n) or plain for n in left})
