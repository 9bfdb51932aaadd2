"""What kernels for whole-operand routines share."""

from __future__ import annotations

import textwrap
from typing import ClassVar, Generic, TypeVar, cast

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.nests.loops import operand_names
from nnkiln.backend.kernels.syntax import INDENT
from nnkiln.backend.lowering.core import Step
from nnkiln.backend.lowering.routines import Routine, routine_of
from nnkiln.ir import Operator
from nnkiln.targets import Target

Meaning = TypeVar("Meaning", bound=Operator)


class RoutineKernel(Kernel[Routine], Generic[Meaning]):
    name = "portable"
    computes: ClassVar[type[Operator]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "computes" in vars(cls):
            cls.operator = routine_of(cls.computes)

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.meaning = cast(Meaning, self.op.meaning)
        self.size = step.inputs[0].size

    def call(self, function: str, *arguments: object) -> list[str]:
        """Call a function with the step's inputs and outputs, and then these."""
        listed = ", ".join(map(str, (*operand_names(self.step), *arguments)))
        return textwrap.wrap(
            f"{function}({listed});", 92, subsequent_indent=INDENT, break_long_words=False
        )
