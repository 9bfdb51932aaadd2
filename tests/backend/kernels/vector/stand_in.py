"""Run the VNNI kernels on plain AVX-512, with a stand-in for their one VNNI instruction."""

from dataclasses import replace

import pytest

from nnkiln import targets
from nnkiln.backend.kernels.isa import vnni

VNNI = "x86-64-vnni"
TARGETS = ("x86-64-avx2", VNNI, "aarch64", "aarch64-neon", "armv7-neon")

_INSTRUCTION = "return (vec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)inputs, (__m512i)weights);"
_STAND_IN = """\
const __m512i x = (__m512i)inputs, w = (__m512i)weights;
const __m512i even = _mm512_madd_epi16((__m512i)(inputs & 0x00ff00ff),
                                       _mm512_srai_epi16(_mm512_slli_epi16(w, 8), 8));
const __m512i odd = _mm512_madd_epi16(_mm512_srli_epi16(x, 8), _mm512_srai_epi16(w, 8));
return (vec)((vec_u32)sums + (vec_u32)even + (vec_u32)odd);"""


def replace_dot_product(monkeypatch):
    # The kernels name their own instruction set, and zig is slow to link for a new processor.
    avx2 = targets.find_target("x86-64-avx2")
    plain = replace(avx2, name=VNNI, kernels="vnni", features=("AVX512_SKX",))
    if not plain.runs_here:
        pytest.skip("needs AVX-512")
    assert vnni.PREAMBLE.count(_INSTRUCTION) == 1
    preamble = vnni.PREAMBLE.replace(_INSTRUCTION, _STAND_IN).replace(",avx512vnni", "")
    monkeypatch.setattr(vnni, "PREAMBLE", preamble)
    known = tuple(plain if each.name == VNNI else each for each in targets.all_targets())
    monkeypatch.setattr(targets, "all_targets", lambda: known)
