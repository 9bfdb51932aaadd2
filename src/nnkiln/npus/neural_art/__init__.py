"""ST's Neural-ART, in the STM32N6."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.backend.lowering.core import Step
from nnkiln.execute.devices.stand_in import StandIn
from nnkiln.ir import Graph, Node
from nnkiln.npus.accelerator import Accelerator
from nnkiln.npus.neural_art.kernel import NeuralArtKernel
from nnkiln.npus.neural_art.stand_in import Runtime
from nnkiln.npus.neural_art.stedgeai import StEdgeAi
from nnkiln.support.options import Options
from nnkiln.targets import Target


class NeuralArtAccelerator(Accelerator):
    def compiler(self, model: Graph, options: Options) -> StEdgeAi:
        return StEdgeAi(self.npu, options)

    def kernel(self, step: Step, target: Target) -> NeuralArtKernel:
        return NeuralArtKernel(step, target, small_code=False)

    def stand_in(self, jobs: Sequence[Node]) -> StandIn:
        return Runtime(jobs).stand_in()


ACCELERATOR = NeuralArtAccelerator
