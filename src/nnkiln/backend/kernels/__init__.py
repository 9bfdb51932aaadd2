"""Kernels: shared loop nests, and one folder for each instruction set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module

from nnkiln.backend.kernels import portable
from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.tabled import Tabled
from nnkiln.backend.lowering.core import CoreOperator, Lookup, Step
from nnkiln.npus import kernels as npu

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


def offer_kernels(step: Step, tuned: KernelSet, compact: bool) -> list[Choice]:
    """The first kernel that applies, as each set lists its fastest first; then any frugal ones."""
    offers: list[Choice] = []
    reason = None
    for kind in (*tuned.kernels, *portable.KERNELS, *npu.KERNELS):
        if type(step.op) is not kind.operator or kind.frugal != bool(offers):
            continue
        try:
            kernel = kind(step, compact)
        except Declined as declined:
            reason = str(declined)
            continue
        if step.table is not None and not kind.applies_table:
            in_place = replace(step, op=Lookup(step.table), inputs=step.outputs, table=None)
            kernel = Tabled(kernel, offer_kernels(in_place, tuned, compact)[0].kernel)
        offers.append(Choice(kernel, None if kind in tuned.kernels else reason))
    if not offers:
        raise AssertionError(f"no kernel computes {step.op.name}: {reason}")
    return offers
