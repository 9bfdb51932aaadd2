"""Hand a command stream to Arm's core driver."""

from __future__ import annotations

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import operand_names
from nnkiln.backend.kernels.offload import CACHE_LINE, OffloadedKernel
from nnkiln.backend.kernels.syntax import wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.backend.lowering.offloaded import EthosUJob
from nnkiln.npus.driver_calls import CALL_INSTRUCTIONS, blob, checked, driver_function
from nnkiln.targets import Target


class EthosUKernel(OffloadedKernel[EthosUJob]):
    operator = EthosUJob
    scratch_type = "uint8_t"
    stack_bytes = 128

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        job = self.op.meaning
        self.name = job.npu
        if job.cache_offset is None:
            self.scratch_bytes = job.cache_bytes + -job.cache_bytes % CACHE_LINE
        self.notice = (
            f"This model runs on {job.npu}. Link Arm's Ethos-U core driver, call ethosu_init before"
            " the first run, and call ethosu_irq_handler from the NPU's interrupt. The NPU must be"
            " able to reach the arena and the weights. The driver's own stack is not counted here."
        )

    def cost(self, rows: int) -> Cost:
        return Cost(CALL_INSTRUCTIONS)

    def write(self, unit: Unit, rows: int) -> list[str]:
        job = self.op.meaning
        commands = blob(unit, "commands", job.payload)
        workspace = operand_names(self.step)[-1]
        regions = {
            blob(unit, "weights", job.constants): len(job.constants),
            workspace: job.cache_offset or self.step.outputs[-1].size,
        }
        if job.cache_bytes:
            cache = f"({workspace} + {job.cache_offset})" if job.cache_offset else "scratch"
            regions[cache] = job.cache_bytes
        bases = ", ".join(f"(uintptr_t){start}" for start in regions)
        invoke = driver_function(unit, __package__, "invoke_ethos_u", 60)
        return [
            "(void)output; /* The stream finds its operands within the second region. */",
            *wrapped(f"uint64_t bases[] = {{{bases}}};"),
            f"const size_t sizes[] = {{{', '.join(map(str, regions.values()))}}};",
            *checked(invoke, commands, len(job.payload), "bases", "sizes", len(regions)),
        ]
