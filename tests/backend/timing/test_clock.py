"""Each expected count is worked by hand from the rules that docs/cycles.md lists."""

import pytest

from nnkiln.backend.timing.clock import Clock
from nnkiln.backend.timing.operations import decode
from nnkiln.targets.timing import typical_timing

PIPELINED_SLOT = """
    sxtb16 r1, r0; smlad r2, r8, r0, r2; smlad r3, r8, r1, r3; ldr r8, [r11, #20];
    smlad r4, r9, r0, r4; smlad r5, r9, r1, r5; ldr r9, [r11, #16];
    smlad r6, r10, r0, r6; ldr r0, [r12, #4]!; smlad r7, r10, r1, r7; ldr r10, [r11, #12]!
"""


def cycles(core, program):
    lines = (line.strip().partition(" ") for line in program.split(";"))
    operations = [(decode(mnemonic, operands), False) for mnemonic, _, operands in lines]
    return Clock(typical_timing(f"cortex-{core}").pipeline).run(operations).now


@pytest.mark.parametrize(
    ("core", "program", "expected"),
    [
        ("m0", "ldr r0, [r1]; ldr r2, [r1, #4]; str r0, [r3]; muls r0, r2", 7),
        ("m0", "ldm r0!, {r1, r2, r3}", 4),
        ("m3", "mla r0, r1, r2, r0; smull r3, r4, r1, r2", 6),
        ("m4", "smlad r0, r1, r2, r0; smlad r0, r1, r2, r0", 2),
        ("m4", "ldr r0, [r1]; ldr r2, [r1, #4]; ldr r3, [r1, #8]", 4),
        ("m4", "ldr r0, [r1]; str r2, [r3]", 2),
        ("m4", "str r0, [r1, r2]", 2),
        ("m4", "add r1, r1, #4; ldr r0, [r1]", 4),
        ("m4", "ldrd r0, r1, [r2]; pop {r4-r7}", 8),
        ("m4", "vfma.f32 s0, s1, s2; vfma.f32 s3, s1, s2; vadd.f32 s4, s1, s2", 7),
        ("m4", "vmul.f32 s0, s1, s2; vadd.f32 s3, s3, s0", 3),
        ("m33", "ldr r0, [r1]; add r2, r0, r0", 3),
        ("m33", "ldr r0, [r1]; str r0, [r2]", 2),
        ("m33", "smlad r0, r1, r2, r0; smlad r0, r1, r2, r0; asr r0, r0, #1", 4),
        ("m7", "add r0, r1, r2; add r3, r1, r2", 1),
        ("m7", "add r0, r1, r2; add r3, r0, r2", 2),
        ("m7", "smlad r0, r1, r2, r0; smlad r3, r1, r2, r3", 2),
        ("m7", "smlad r0, r1, r2, r0; str r3, [r4]", 2),
        ("m7", "sxtb16 r0, r1; smlad r3, r4, r5, r3", 1),
        ("m7", "smlad r3, r4, r5, r3; sxtb16 r0, r1", 2),
        ("m7", "ldrd r0, r1, [r2]; add r3, r4, r5", 2),
        ("m7", "ldr r0, [r1]; smlad r3, r0, r2, r3", 3),
        ("m55", "vldrb.u8 q0, [r0]; vldrb.u8 q1, [r1]", 3),
        ("m55", "vldrb.u8 q0, [r0]; vmladava.s8 r2, q2, q3; vldrb.u8 q1, [r1]", 3),
    ],
)
def test_a_short_program_takes_the_published_cycles(core, program, expected):
    assert cycles(core, program) == expected


def test_the_m7_hides_a_pipelined_tile_s_loads_behind_its_six_multiplies():
    three, two = (cycles("m7", ";".join([PIPELINED_SLOT] * count)) for count in (3, 2))
    assert three - two == 6
