"""Thumb-2 with the FPU's 32 registers, and routines that also build without an FPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.syntax import OUT_OF_LINE, function, wrapped
from nnkiln.backend.kernels.unit import SELF
from nnkiln.targets import Target

SINGLES = 32
REACH = 1020
"""Of a VLDR or VSTR, in bytes on each side of its base."""
SOFT_STACK_BYTES = 200
"""A twin in C, above the frames of the compiler's float routines."""

_CALLER_SAVED = 16


def fusings(target: Target) -> tuple[bool, ...]:
    """Whether to use VFMA. Where it holds the FPU for long, VMUL and VADD may be faster."""
    rule = target.timing.pipeline.rules.get("float_multiply_add") if target.timing else None
    return (False, True) if rule and rule.holds.get(rule.pipe or "", 0) > 1 else (True,)


@dataclass(frozen=True, eq=False)
class FloatRoutine(Routine):
    twin: tuple[str, ...] = ()
    """C statements that do the same. It takes only pointers and integers, so any ABI suits."""

    @cached_property
    def text(self) -> str:
        assembled = Routine(*(getattr(self, field.name) for field in fields(Routine)))
        head = "\n".join(wrapped(f"{OUT_OF_LINE} void {SELF}({', '.join(self.parameters)})"))
        plain = function("The same without an FPU.", head, self.twin)
        return f"#ifdef __ARM_FP\n{assembled.text}\n#else\n{plain}\n#endif"


class Fpu(Thumb):
    def __init__(self, *parameters: str, fused: bool) -> None:
        super().__init__(*parameters)
        self.fused, self.singles_left = fused, SINGLES
        self._products = self.singles(0 if fused else 2)

    def singles(self, count: int) -> list[Register]:
        """Adjacent registers, which a list may name."""
        if count > self.singles_left:
            raise AssertionError("no FPU register is left")
        first, self.singles_left = SINGLES - self.singles_left, self.singles_left - count
        return [f"s{number}" for number in range(first, first + count)]

    def fill(self, singles: Sequence[Register], value: float, spare: Register) -> None:
        self.set(spare, int(np.float32(value).view(np.int32)))
        for single in singles:
            self.vmov(single, spare)

    def load_singles(self, base: Register, singles: Sequence[Register]) -> None:
        """`base` ends after them."""
        self.vldmia(f"{base}!", _listed(singles))

    def store_singles(self, base: Register, singles: Sequence[Register]) -> None:
        self.vstmia(base, _listed(singles))

    def accumulate(self, products: Sequence[tuple[Register, Register, Register]]) -> None:
        """Each is a sum and two factors. Unfused, they go in pairs, so that no VADD waits."""
        if self.fused:
            for operands in products:
                self.emit("vfma.f32", *operands)
            return
        for first in range(0, len(products), 2):
            pair = list(zip(self._products, products[first : first + 2], strict=False))
            for product, (_, *factors) in pair:
                self.emit("vmul.f32", product, *factors)
            for product, (total, *_) in pair:
                self.emit("vadd.f32", total, total, product)

    def clamp(
        self,
        singles: Sequence[Register],
        bounds: tuple[float, float],
        bound: Register,
        spare: Register,
    ) -> None:
        """NaN passes through, which VMAXNM would not let it."""
        for limit, beyond in zip(bounds, ("mi", "gt"), strict=True):
            if math.isfinite(limit):
                self.fill([bound], limit, spare)
                for single in singles:
                    self.emit("vcmp.f32", single, bound)
                    self.vmrs("APSR_nzcv", "fpscr")
                    self.it(beyond)
                    self.emit(f"vmov{beyond}.f32", single, bound)

    def finish_with(self, twin: Sequence[str], stem: str, summary: str) -> Routine:
        routine = self.finish(stem, summary)
        parts = {field.name: getattr(routine, field.name) for field in fields(routine)}
        parts["stack_bytes"] = max(routine.stack_bytes, SOFT_STACK_BYTES)
        return FloatRoutine(**parts, twin=tuple(twin))

    def _saved_doubles(self) -> list[str]:
        return [f"d{n // 2}" for n in range(_CALLER_SAVED, SINGLES - self.singles_left, 2)]

    def _saved_bytes(self) -> int:
        return super()._saved_bytes() + 8 * len(self._saved_doubles())

    def _enter(self) -> None:
        super()._enter()
        if doubles := self._saved_doubles():
            self.vpush(_listed(doubles))

    def _return(self) -> None:
        if doubles := self._saved_doubles():
            self.vpop(_listed(doubles))
        super()._return()


class Reach:
    """Addresses at any distance from `base`, by way of `near` where they are out of reach."""

    def __init__(self, asm: Fpu, base: Register, near: Register) -> None:
        self._asm, self._near = asm, near
        self._base, self._register, self._distance = base, base, 0

    def at(self, distance: int) -> str:
        """It is cheapest if the distances ascend."""
        if abs(distance - self._distance) > REACH:
            self._register, self._distance = self._near, distance + REACH
            self._asm.offset(self._near, self._distance, self._base)
        return f"[{self._register}, #{distance - self._distance}]"


def _listed(registers: Sequence[Register]) -> str:
    return f"{{{'-'.join(dict.fromkeys((registers[0], registers[-1])))}}}"
