"""Arm's Ethos-U."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.backend.lowering.core import Step
from nnkiln.execute.devices.stand_in import StandIn
from nnkiln.formats.tflite.layer import Layer
from nnkiln.formats.tflite.scope import Scope
from nnkiln.ir import Graph, Node
from nnkiln.npus.accelerator import Accelerator
from nnkiln.npus.ethos_u import reader
from nnkiln.npus.ethos_u.checking import CheckedVela
from nnkiln.npus.ethos_u.kernel import EthosUKernel
from nnkiln.npus.ethos_u.stand_in import Driver
from nnkiln.npus.ethos_u.vela import Vela
from nnkiln.support.options import Options
from nnkiln.targets import Target


class EthosUAccelerator(Accelerator):
    def compiler(self, model: Graph, options: Options) -> CheckedVela:
        return CheckedVela(Vela(self.npu, options), model)

    def read_job(self, scope: Scope, layer: Layer) -> None:
        reader.read_job(scope, layer)

    def kernel(self, step: Step, target: Target) -> EthosUKernel:
        return EthosUKernel(step, target, small_code=False)

    def stand_in(self, jobs: Sequence[Node]) -> StandIn:
        return Driver(self.npu.name).stand_in()


ACCELERATOR = EthosUAccelerator
