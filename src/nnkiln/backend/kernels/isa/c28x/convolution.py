"""Convolutions as the dot product that TI's compiler makes dual multiply-accumulates."""

from __future__ import annotations

from nnkiln.backend.kernels.nests.dot_products import DotProducts, Op, for_ti
from nnkiln.backend.kernels.syntax import block, function
from nnkiln.backend.kernels.unit import SELF, Unit
from nnkiln.backend.lowering import core


class _DualMacs(DotProducts[Op]):
    name = "c28x conv"
    stack_bytes = 96
    most_pixels, most_panel_words = 8, 1024

    def dot(self, unit: Unit, length: int) -> str:
        body = [
            "long sum = 0;",
            "",
            *for_ti("_nassert((long)a % 2 == 0);", "_nassert((long)b % 2 == 0);"),
            *block(f"for (int i = 0; i < {length}; i++)", ["sum += (long)a[i] * b[i];"]),
            "return (int32_t)sum;",
        ]
        about = "An even count, on even addresses: TI's compiler makes this RPT || DMAC at -O2."
        text = function(about, f"static int32_t {SELF}(const int16_t *a, const int16_t *b)", body)
        section = for_ti(f'#pragma CODE_SECTION({SELF}, ".text:{unit.name}")')
        return unit.function("dot", "\n".join([*section, text]))


class Convolution(_DualMacs[core.Convolution]):
    operator = core.Convolution


class Depthwise(_DualMacs[core.Depthwise]):
    """Each channel is a group."""

    operator = core.Depthwise
