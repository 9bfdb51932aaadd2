import subprocess
from dataclasses import replace

import numpy as np
import pytest

from nnkiln.execute.devices import Cost, open_device, unicorn_core
from nnkiln.execute.devices.harness import Harness, port_source
from nnkiln.execute.devices.image import build_image
from tests.execute.devices.handwritten import EXPECTED, SAMPLE, naked, toy
from tests.execute.toolchains.installed import ARM_GCC, CLANG, need, toolchain


def assembly(*lines):
    """Plant a call to a function of these instructions, which is given the arena."""
    return toy("planted(arena);", naked("planted", "cortex-m4", "; ".join(lines)))


def measure(program, cc=ARM_GCC):
    with open_device(program, toolchain("cortex-m4", cc)) as device:
        return device.measure(SAMPLE)


def exercise(program, **options):
    with open_device(program, toolchain("cortex-m4", **options)) as device:
        device.run(SAMPLE)
        device.reset()
        device.run(SAMPLE)
        device.audit(SAMPLE)
        return device.run(SAMPLE)[0]


def counting_loop(turns):
    return assembly(
        f"movw r1, #{turns}",
        "1: tst r1, #1",
        "ite eq",
        "addeq r2, #1",
        "addne r3, #1",
        "ldr r2, [r0]",
        "ldr r3, [r0, #4]",
        "ldrd r2, r3, [r0]",
        "ldm r0, {r2, r3, r12}",
        "smlad r2, r3, r3, r2",
        "subs r1, #1",
        "bne 1b",
    )


@pytest.mark.parametrize("cc", [ARM_GCC, CLANG], ids=["gcc", "clang"])
def test_a_users_compiler_builds_the_image(cc):
    assert np.array_equal(exercise(toy(), cc=cc), EXPECTED)


@pytest.mark.parametrize("abi", ["hard", "softfp", "soft"])
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m7", "cortex-m33"])
def test_each_core_runs_dsp_and_float_code(target, abi):
    program = toy(
        "arena[0] = (int8_t)(arena[0] * 1.5f); int sum;"
        '__asm__("smuad %0, %1, %1" : "=r"(sum) : "r"(0x00030004)); arena[1] = (int8_t)sum;'
    )
    with open_device(program, toolchain(target, ARM_GCC, abi)) as device:
        assert list(device.run(SAMPLE)[0][0, :2]) == [18 * 1.5, 3 * 3 + 4 * 4]


def test_a_loop_costs_what_arithmetic_says_and_is_charged_to_its_step():
    short, long = measure(counting_loop(1000)), measure(counting_loop(1100))
    # One cycle each, but: first load 2, doubleword 3, three-word list 4, taken branch 2.
    assert long.steps[1] == short.steps[1] + Cost(100 * 11, 100 * (11 + 1 + 2 + 3 + 1))
    assert (long.steps[0], long.overhead) == (short.steps[0], short.overhead)
    assert 0 < long.overhead.instructions < 12


QEMU_FIRMWARE = r"""
#include "toy.h"
static int32_t arena[8];
static toy_context net = {(int8_t *)arena};
static void semihost(int call, const void *argument)
{
    __asm__ volatile("mov r0, %0; mov r1, %1; bkpt 0xab" : : "r"(call), "r"(argument)
                     : "r0", "r1", "memory");
}
__attribute__((naked)) static unsigned ticks(toy_context *context)
{
    __asm__("push {r4, r5, r6, lr}; ldr r4, =0x40028018; ldr r5, [r4]; bl toy_run; ldr r0, [r4];"
            "subs r0, r5; pop {r4, r5, r6, pc}");
}
void start(void)
{
    char text[9] = "";
    unsigned count = ticks(&net);
    for (int i = 7; i >= 0; i--, count /= 10) text[i] = (char)('0' + count % 10);
    semihost(4, text);
    semihost(0x18, (void *)0x20026);
}
__attribute__((section(".vectors"))) void *const vectors[] = {(void *)0x20100000, start};
"""


def test_the_count_equals_qemus(tmp_path):
    program, gcc = counting_loop(5000), toolchain("cortex-m4", ARM_GCC)
    objects = gcc.compile({**program.files, "main.c": QEMU_FIRMWARE})
    layout = ["-nostartfiles", "-Wl,-e,start,--section-start=.vectors=0,-Ttext=0x100"]
    subprocess.run(
        [*gcc.command, *gcc.flags, *layout, *objects, "-o", tmp_path / "elf"], check=True
    )
    options = "-M mps2-an386 -display none -monitor none -serial null -nic none -semihosting"
    qemu = [need("qemu-system-arm"), *options.split(), "-icount", "shift=7,sleep=off"]
    done = subprocess.run([*qemu, "-kernel", tmp_path / "elf"], capture_output=True, timeout=60)
    # An instruction takes 128 ns and a tick 40 ns; the call and one load are outside the run.
    counted = round(int(done.stderr.split()[-1]) * 40 / 128) - 2
    measured = measure(program)
    assert sum(measured.steps, measured.overhead).instructions == counted


@pytest.mark.parametrize("call", ["memset(big, 1, n)", "memcpy(big, big + 4000, n)"])
def test_zigs_memory_functions_move_words(call):
    planted = f"volatile size_t n = 4000; int8_t *big = arena + 32; __builtin_{call};"
    program = toy(planted)
    program = replace(program, regions=(replace(program.regions[0], size=8032),))
    assert measure(program, cc=None).steps[1].instructions < 4000


def test_stack_includes_a_frame_that_is_never_written():
    frames = [
        measure(assembly(f"sub sp, #{size}", "b 1f", f"1: add sp, #{size}")).stack_bytes
        for size in (8, 72)
    ]
    assert frames[1] - frames[0] == 64


def test_flash_is_the_models_code_and_constants_without_the_harness():
    footprint = measure(toy()).footprint
    own = [name for name in footprint.symbols if not name.startswith("nnkiln")]
    assert footprint.symbols["toy_offset"] == 1000
    padding = footprint.flash_bytes - sum(footprint.symbols[name] for name in own)
    assert 0 <= padding < 16
    assert (footprint.context_bytes, footprint.static_bytes) == (4, 0)


@pytest.mark.parametrize("cc", [None, ARM_GCC])
def test_constants_are_not_taken_for_instructions(cc):
    image = build_image(Harness(toy(), toolchain("cortex-m4", cc)), port_source("port_unicorn.c"))
    assert 0 < sum(map(len, image.code)) <= sum(len(each.addresses) + 4 for each in image.functions)


def test_memory_starts_as_fresh_noise():
    program = toy("for (int i = 0; i < 16; i++) arena[i] = arena[32 + i];")
    program = replace(program, regions=(replace(program.regions[0], size=48),))
    with open_device(program, toolchain("cortex-m4")) as device:
        (first,) = device.run(SAMPLE)
        device.reset()
        assert len(np.unique([first, *device.run(SAMPLE)])) > 20


def test_an_unoptimized_build_is_not_held_to_the_stack_bound():
    program = toy("volatile char deep[200]; deep[0] = 1;")
    assert np.array_equal(exercise(program, cflags="-O0"), EXPECTED)


def test_a_slow_machine_is_not_mistaken_for_a_hang(monkeypatch):
    monkeypatch.setattr(unicorn_core, "_GRACE_SECONDS", 0)
    program = toy("for (volatile int i = 0; i < 1500000; i++);")
    assert np.array_equal(exercise(program), EXPECTED)
