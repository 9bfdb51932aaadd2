"""What a scalar core supplies to the shared kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from nnkiln.backend.kernels.requantizers.staircase import Staircase
from nnkiln.backend.kernels.scalar.machine import Machine
from nnkiln.backend.kernels.scalar.requantizer import Requantizer


@dataclass(frozen=True)
class Core:
    name: str
    machine: type[Machine]
    fit: Callable[[Staircase], Requantizer | None]
    """Looks for a requantizer that is cheaper than the reference's arithmetic, and proves it."""


@dataclass(frozen=True)
class InstructionSet(Core):
    """With the sizes of its tiles."""

    tile_channels: int
    """Output channels that a tile of three pixels sums at once."""
    dense_channels: int
    """Likewise for a tile of one pixel."""
    dense_products: int
    """Multiplications in each round of that tile's inner loop."""
    window_pixels: int
    """Outputs of a depthwise convolution or pool that are summed at once."""
    window_weights: int
    """Weights that stay in registers meanwhile."""
