"""NXP's Neutron."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.backend.lowering.core import Step
from nnkiln.execute.devices.stand_in import StandIn
from nnkiln.formats.tflite.layer import Layer
from nnkiln.formats.tflite.scope import Scope
from nnkiln.ir import Graph, Node
from nnkiln.npus.accelerator import Accelerator
from nnkiln.npus.neutron import reader
from nnkiln.npus.neutron.converter import NeutronConverter
from nnkiln.npus.neutron.kernel import NeutronKernel
from nnkiln.npus.neutron.stand_in import Driver
from nnkiln.support.options import Options
from nnkiln.targets import Target


class NeutronAccelerator(Accelerator):
    def compiler(self, model: Graph, options: Options) -> NeutronConverter:
        return NeutronConverter(self.npu, options)

    def read_job(self, scope: Scope, layer: Layer) -> None:
        reader.read_job(scope, layer)

    def kernel(self, step: Step, target: Target) -> NeutronKernel:
        return NeutronKernel(step, target, small_code=False)

    def stand_in(self, jobs: Sequence[Node]) -> StandIn:
        return Driver(jobs).stand_in()


ACCELERATOR = NeutronAccelerator
