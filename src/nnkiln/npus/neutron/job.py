"""Layers as NXP's converter leaves them."""

from __future__ import annotations

from dataclasses import dataclass

from nnkiln.ir.ops.offloaded import Offloaded


@dataclass(frozen=True, eq=False, kw_only=True)
class Neutron(Offloaded):
    name = "NEUTRON"
    opaque = (
        "nnkiln cannot execute Neutron microcode",
        "NXP does not publish its format. Compare the outputs on a board, or run the file in NXP's"
        " own simulator, nsys.",
        "`nnkiln profile` checks the calls against a stand-in driver, and counts the CPU's share.",
    )

    microcode: bytes
    weights: bytes
    kernels: bytes | None
    """None in files for the first generation of NXP's driver."""
    scratches: tuple[int, ...]
    """The bytes of each buffer that the driver expects after the outputs. The first is scratch."""
    converter: str
    """The version of NXP's converter, which the driver must match."""
