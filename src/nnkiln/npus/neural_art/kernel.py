"""Run a network of ST's through the user's LL_ATON."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.backend.kernels.nests.loops import operand_names
from nnkiln.backend.kernels.offload import OffloadedKernel
from nnkiln.backend.kernels.syntax import wrapped
from nnkiln.backend.kernels.unit import SELF, Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.backend.lowering.views import View
from nnkiln.npus.driver_calls import checked, driver_function
from nnkiln.npus.neural_art.job import NeuralArt
from nnkiln.targets import Target

_INTERFACE = f"""LL_ATON_DECLARE_NAMED_NN_INTERFACE({{name}});

/* The network in {{name}}.c, which ST's compiler wrote. */
static const NN_Interface_TypeDef *{SELF}(void)
{{{{
    return &NN_Interface_{{name}};
}}}}"""


class NeuralArtKernel(OffloadedKernel[NeuralArt]):
    """The network is started and ended in each run, so LL_ATON holds nothing in between."""

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.name = self.op.meaning.npu
        self.stack_bytes = 192 + 16 * len(operand_names(step))
        self.notice = (
            f"This model runs on {self.name}. Build it with ST's ll_aton library, of the version of"
            " your stedgeai. Before init, which calls LL_ATON_RT_RuntimeInit, enable the NPU, its"
            " RAM, its cache and the external memories, and write the NPU's weights to the flash."
            " ST's own code and stack are not counted here."
        )

    def start_up(self, unit: Unit, band: int) -> list[str]:
        return ["LL_ATON_RT_RuntimeInit();"]

    def write(self, unit: Unit, rows: int) -> list[str]:
        step, names = self.step, operand_names(self.step)
        run = driver_function(unit, __package__, "run_neural_art", 400)
        text = _INTERFACE.format(name=self.op.meaning.artifacts.name)
        network, count = unit.function("network", text, 64), len(step.inputs)

        def buffers(variable: str, starts: Sequence[str], views: Sequence[View]) -> list[str]:
            pairs = zip(starts, views, strict=True)
            listed = ", ".join(f"{{(uintptr_t){s}, {v.size * v.itemsize}}}" for s, v in pairs)
            return wrapped(f"const neural_art_buffer {variable}[] = {{{listed}}};")

        return [
            *buffers("inputs", names[:count], step.inputs),
            *buffers("outputs", names[count:], step.outputs),
            *checked(run, f"{network}()", "inputs", count, "outputs", len(step.outputs)),
        ]
