"""Arm's Ethos-U."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

from nnkiln.backend.lowering.core import Step
from nnkiln.execute.devices.stand_in import StandIn
from nnkiln.formats.tflite.layer import Layer
from nnkiln.formats.tflite.scope import Scope
from nnkiln.ir import Graph, Node
from nnkiln.npus.accelerator import Accelerator
from nnkiln.npus.ethos_u import reader
from nnkiln.npus.ethos_u.checking import CheckedVela, Findings
from nnkiln.npus.ethos_u.kernel import EthosUKernel
from nnkiln.npus.ethos_u.stand_in import Driver
from nnkiln.npus.ethos_u.vela import Vela
from nnkiln.support.options import Options
from nnkiln.targets import Target
from nnkiln.targets.npus import Npu


@lru_cache(maxsize=2)
def _findings(model: Graph, npu: Npu, flags: tuple[str, ...]) -> Findings:
    return Findings(model)


class EthosUAccelerator(Accelerator):
    start_template = "start_npu.c"

    @property
    def cmake_settings(self) -> Mapping[str, str]:
        return {"ETHOSU_TARGET_NPU_CONFIG": self.npu.name, "ETHOSU_LOG_ENABLE": "OFF"}

    def compiler(self, model: Graph, options: Options) -> CheckedVela:
        return CheckedVela(Vela(self.npu, options), _findings(model, self.npu, options.npu_flags))

    def read_job(self, scope: Scope, layer: Layer) -> None:
        reader.read_job(scope, layer)

    def kernel(self, step: Step, target: Target) -> EthosUKernel:
        return EthosUKernel(step, target, small_code=False)

    def stand_in(self, jobs: Sequence[Node]) -> StandIn:
        return Driver(self.npu.name).stand_in()


ACCELERATOR = EthosUAccelerator
