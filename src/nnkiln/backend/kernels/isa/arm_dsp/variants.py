"""The ways of running a convolution that are worth pricing, from the fastest to the smallest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from nnkiln.backend.kernels.isa.arm_dsp.tuning import tuning_for
from nnkiln.backend.kernels.nests.unpacking import Unpacking, narrow_range
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

_MOST_TILES = 21
DENSE_PAIRS = 3
_SMALL_BLOCK, _LARGE_BLOCK = 1024, 5120
"""Bytes of weights in scratch."""


@dataclass(frozen=True)
class Variant:
    pixels: int
    """In a tile, if the weights' format leaves registers for so many."""
    tiles: int = 1
    """The most in a panel."""
    pairs: int = 1
    """Of channels, in a tile of one pixel."""
    compact: bool = False
    """Whether it unrolls little, and keeps 8 bytes a channel."""
    shared: int | None = None
    """If layers of all sizes share its routine, the periods in a round of the inner loop."""
    nibbles: bool = False
    """Whether the tile itself unpacks 4-bit weights."""
    unpacking: Unpacking | None = None

    @property
    def keeps_layer(self) -> bool:
        """Whether all the weights are meant to stay in scratch, so that taller bands gain."""
        return self.unpacking is not None and self.unpacking.block_bytes == _LARGE_BLOCK


def convolution_variants(
    step: core.Step, op: core.Convolution, target: Target
) -> Iterator[Variant]:
    narrow, lone = narrow_range(op), step.rows * step.output.shape[2] == 1
    if lone:
        quick, small = [Variant(1, pairs=DENSE_PAIRS)], [Variant(1, compact=True, shared=1)]
        small.append(Variant(1, pairs=DENSE_PAIRS, compact=True, shared=4))
    else:
        # Three pixels can keep their inputs from tap to tap. Otherwise they only suit some widths.
        width = step.output.shape[2] * (step.rows if op.vertical is None else 1)
        thirds = width % 3 == 0 < width % 4 and width < 36
        widths = (4, 3) if op.window.columns.taps > 1 else (3,) if thirds else (4,)
        quick = [Variant(pixels, tiles) for pixels in widths for tiles in (1, 5, _MOST_TILES)]
        small = [Variant(3, compact=True, shared=1), Variant(4, compact=True, shared=3)]
        small.append(Variant(4, 5, compact=True))

    if op.weight_bits == 8 or op.weight_zero_point:
        yield from quick + small
    if narrow and narrow.start >= -8 and narrow.stop <= 8 and not op.weight_zero_point:
        yield from (replace(each, nibbles=True) for each in (*quick[:2], small[0]))
    if narrow:
        # Either many pixels share each small block, or the whole layer stays for the band.
        blocks, whole = Unpacking(narrow, _SMALL_BLOCK), Unpacking(narrow, _LARGE_BLOCK)
        yield from (replace(each, unpacking=blocks) for each in (*quick[1:3], *small))
        if lone:
            yield replace(quick[0], unpacking=blocks)
        else:
            yield Variant(4, _MOST_TILES, compact=True, unpacking=blocks)
            yield from (replace(each, unpacking=whole) for each in (quick[0], *small[:2]))
    elif not lone and 0 < tuning_for(target).cached_bytes < 2 * op.weights[0].size + 24:
        yield from (replace(each, unpacking=Unpacking(None, _SMALL_BLOCK)) for each in quick[2::3])
