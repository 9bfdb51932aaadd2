"""What a family of NPUs gives each stage of the compiler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nnkiln.backend.kernels.offload import OffloadedKernel
from nnkiln.backend.lowering.core import Step
from nnkiln.backend.partition import Compiler
from nnkiln.execute.devices.stand_in import StandIn
from nnkiln.formats.tflite.layer import Layer
from nnkiln.formats.tflite.scope import Scope
from nnkiln.ir import Graph, Node
from nnkiln.npus.rules import Rules, rules_of
from nnkiln.support.errors import InputError
from nnkiln.support.options import Options
from nnkiln.targets import Target
from nnkiln.targets.npus import Npu


class Accelerator:
    """A family's package names its subclass `ACCELERATOR`, beside its `limits.toml`.

    This class alone serves a family that `inspect` can only predict for. One that has a compiler
    also needs `kernel` and `stand_in`, and a subclass of `Offloaded` for its jobs.
    """

    start_template: str | None = None
    """In the family's `templates/`: the C with which a bare-metal project starts the NPU."""

    def __init__(self, npu: Npu) -> None:
        self.npu = npu

    @property
    def rules(self) -> Rules:
        return rules_of(self.npu)

    @property
    def cmake_settings(self) -> Mapping[str, str]:
        """What the driver's own CMake project must be told."""
        return {}

    def compiler(self, model: Graph, options: Options) -> Compiler:
        """What turns subgraphs of `model` into jobs."""
        raise InputError(
            f"cannot compile for {self.npu.name}, which only its vendor's own tools can do",
            f"`nnkiln inspect --npu {self.npu.name}` predicts which layers would stay on the CPU.",
        )

    def read_job(self, scope: Scope, layer: Layer) -> None:
        """Add the job in a layer of the family's `operator`, whichever of its NPUs that is for."""
        raise NotImplementedError

    def kernel(self, step: Step, target: Target) -> OffloadedKernel[Any]:
        """The C that hands a job to the vendor's driver."""
        raise NotImplementedError

    def stand_in(self, jobs: Sequence[Node]) -> StandIn:
        """What takes that driver's place on an emulated core."""
        raise NotImplementedError
