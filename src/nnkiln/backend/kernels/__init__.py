"""Kernels: shared loop nests, and one folder for each instruction set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module

from nnkiln.backend.kernels import offload, portable
from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.tabled import Tabled
from nnkiln.backend.lowering.core import CoreOperator, Lookup, Step
from nnkiln.targets import Target

AnyKernel = Kernel[CoreOperator]


@dataclass(frozen=True)
class KernelSet:
    kernels: Sequence[type[AnyKernel]]
    preamble: str = ""
    """C that precedes its functions, such as a check of the compiler's flags."""


def kernel_set(name: str | None) -> KernelSet:
    """The `KERNELS` and `PREAMBLE` of the package with this name, or none for portable C alone."""
    if name is None:
        return KernelSet(())
    package = import_module(f"{__name__}.isa.{name.replace('-', '_')}")
    return KernelSet(package.KERNELS, package.PREAMBLE)


@dataclass(frozen=True)
class Choice:
    kernel: AnyKernel
    fallback: str | None = None
    """Why the tuned kernels declined, if any was made for this operator."""


def candidates(step: Step, target: Target, tuned: KernelSet) -> list[Choice]:
    """Every tuned variant that applies, or else those of the first portable kernel that does."""
    reasons: list[str] = []
    found = [Choice(each) for each in _applying(step, target, tuned.kernels, reasons)]
    if not found:
        kinds = (*portable.KERNELS, *offload.KERNELS)
        plain = next(filter(None, (list(_applying(step, target, [k], [])) for k in kinds)), None)
        if plain is None:
            raise AssertionError(f"no kernel computes {step.op.name}: {reasons}")
        found = [Choice(each, reasons[-1] if reasons else None) for each in plain]
    if step.table is None or all(choice.kernel.applies_table for choice in found):
        return found
    in_place = replace(step, op=Lookup(step.table), inputs=step.outputs, table=None)
    lookup = candidates(in_place, target, tuned)[0].kernel
    return [
        each if each.kernel.applies_table else replace(each, kernel=Tabled(each.kernel, lookup))
        for each in found
    ]


def _applying(
    step: Step, target: Target, kinds: Sequence[type[AnyKernel]], reasons: list[str]
) -> Iterator[AnyKernel]:
    for kind in kinds:
        for construct in kind.variants(step, target) if type(step.op) is kind.operator else ():
            try:
                yield construct()
            except Declined as declined:
                reasons.append(str(declined))
