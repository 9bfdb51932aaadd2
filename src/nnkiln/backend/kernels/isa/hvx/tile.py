"""A convolution's tile: a few pixels, by up to four vectors of 32 output channels.

VRMPY multiplies a vector of unsigned bytes by the four bytes of a scalar register, and a packet
holds two. Weights are the vector, raised by 128, so that activations can stay as they are, in
NHWC. The raise, and any zero point of the weights, adds a multiple of each window's sum, which is
found once for all channels and taken off.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.backend.kernels.isa.hvx.base import suffix
from nnkiln.backend.kernels.isa.hvx.requantizer import Requantizer
from nnkiln.backend.kernels.syntax import block, indented, rolled, wrapped

SUMMED = 8
"""Windows are summed this many at a time."""

_MEMORY_SLOTS = 2


@dataclass(frozen=True)
class Tile:
    pixels: int
    vectors: int
    dtype: np.dtype[Any]

    @property
    def _defers(self) -> bool:
        """Whether the last weights are loaded in the round that uses them, not the one before."""
        return self.vectors > 1 and self.pixels > 1

    def packets(self) -> list[list[str]]:
        """One round: four bytes of each pixel. A register is refilled as it is last read."""
        kind = "uw" if self.dtype.kind == "u" else "w"
        order = [(p, v) for v in range(self.vectors) for p in range(self.pixels)]
        products = [
            f"%[sum{p}_{v}].{kind} += vrmpy(%[w{v}].ub, %[x{p}].{suffix(self.dtype)})"
            for p, v in order
        ]
        packets = [products[first : first + 2] for first in range(0, len(products), 2)]

        def place(load: str, earliest: int) -> int:
            for index in range(earliest, len(packets) + 1):
                if index == len(packets):
                    packets.append([])
                loads = [each for each in packets[index] if "mem" in each]
                vectors = sum("vmem" in each for each in (*loads, load))
                if len(loads) < _MEMORY_SLOTS and vectors <= 1:
                    break
            packets[index].append(load)
            return index

        last = self.vectors - 1
        for p in range(self.pixels):
            place(f"%[x{p}] = memw(%[at{p}]++#4)", order.index((p, last)) // 2)
        placed = place(f"%[w{last}] = vmem(%[next]++#1)", 0) if self._defers else -1
        for v in range(self.vectors - self._defers):
            free = order.index((self.pixels - 1, v)) // 2
            placed = place(f"%[w{v}] = vmem(%[next]++#1)", max(free, placed + 1))
        return packets

    def _run(self) -> list[str]:
        pixels, vectors = range(self.pixels), range(self.vectors)
        lines = ['"loop0(1f, %[rounds])\\n1:\\n"']
        for packet in self.packets():
            lines += [f'"{"{" if i == 0 else " "} {each}\\n"' for i, each in enumerate(packet)]
            lines[-1] = lines[-1].replace("\\n", " }\\n")
        lines[-1] = lines[-1].replace("}", "}:endloop0")
        operands = [f'[sum{p}_{v}]"+v"(sum{p}_{v})' for p in pixels for v in vectors]
        operands += [f'[w{v}]"{"=&" if self._unread(v) else "+"}v"(w{v})' for v in vectors]
        operands += [f'[{name}{p}]"+r"({name}{p})' for name in ("x", "at") for p in pixels]
        lines += wrapped(f': {", ".join(operands)}, [next]"+r"(next)')
        lines += [': [rounds]"r"(rounds) : "lc0", "sa0", "memory");']
        return [
            *(f"uint32_t x{p} = *(const uint32_t *)(const void *)(at{p} - 4);" for p in pixels),
            "__asm__(",
            *indented(lines),
            *(f"at{p} += jumps[run];" for p in pixels),
        ]

    def _unread(self, vector: int) -> bool:
        return self._defers and vector == self.vectors - 1

    def body(self, requantizer: Requantizer) -> list[str]:
        """The constants follow the weights, and so take the loads that run ahead."""
        pixels, vectors = range(self.pixels), range(self.vectors)
        each = 1 + requantizer.vectors
        lines = ["const hvx *next = weights;"]
        lines += [f"hvx w{v}{'' if self._unread(v) else ' = *next++'};" for v in vectors]
        for p in pixels:
            lines.append(f"const uint8_t *at{p} = panel + origins[{p}] + 4;")
            excess = f"Q6_V_vsplat_R(excess[{p}])"
            lines += [
                f"hvx sum{p}_{v} = Q6_Vw_vsub_VwVw(constants[{v * each}], {excess});"
                for v in vectors
            ]
        lines += ["int32_t run = 0;", *rolled(block("do", self._run()))[:-1]]
        lines.append("} while (++run < runs);")
        names = [f"sum{p}_{v}" for p in pixels for v in vectors]
        for index, name in enumerate(names):
            first = index % self.vectors * each
            lines += requantizer.scale(name, [f"constants[{first + i}]" for i in range(1, each)])
        for index, first in enumerate(range(0, len(names), 4)):
            lines += requantizer.narrower.narrow(f"bytes{index}", (names[first:] * 4)[:4])
            lines.append(f"*stage++ = Q6_Vb_vdeal_Vb(Q6_Vb_vdeal_Vb(bytes{index}));")
        step = f"origins += {self.pixels}, excess += {self.pixels}"
        head = f"for (; tiles > 0; --tiles, {step})"
        return [*requantizer.narrower.setup, *rolled(block(head, lines))]


def window_sums(dtype: np.dtype[Any]) -> list[str]:
    """The body of a function that sums `factor` times each window's bytes."""
    dot = "Q6_Vuw_vrmpyacc_VuwVubVub" if dtype.kind == "u" else "Q6_Vw_vrmpyacc_VwVubVb"
    pixels = range(SUMMED)
    piece = [
        "const int32_t offset = pieces[2 * piece];",
        "const HVX_VectorPred inside = Q6_Q_vsetq2_R(pieces[2 * piece + 1]);",
        "const hvx wanted = Q6_V_vand_QR(inside, factor * 0x01010101u);",
        *(f"sum{p} = {dot}(sum{p}, wanted, hvx_load(at{p} + offset));" for p in pixels),
    ]
    lines = [f"const uint8_t *const at{p} = panel + origins[{p}];" for p in pixels]
    lines += [f"hvx sum{p} = Q6_V_vzero();" for p in pixels]
    lines += ["HVX_VectorPair pair;", "int32_t piece = 0;"]
    lines += [*rolled(block("do", piece))[:-1], "} while (++piece < piece_count);"]
    lines.append("/* Interleave and add, until each word is one window's. */")
    for apart in (1, 2, 4):
        for p in range(0, SUMMED, 2 * apart):
            lines.append(f"pair = Q6_W_vshuff_VVR(sum{p + apart}, sum{p}, {-4 * apart});")
            lines.append(f"sum{p} = Q6_Vw_vadd_VwVw(Q6_V_lo_W(pair), Q6_V_hi_W(pair));")
    lines += [f"sum0 = Q6_Vw_vadd_VwVw(sum0, Q6_V_vror_VR(sum0, {n}));" for n in (64, 32)]
    lines.append("hvx_store(excess, sum0);")
    step = f"origins += {SUMMED}, excess += {4 * SUMMED}"
    return rolled(block(f"for (; tiles > 0; --tiles, {step})", lines))
