"""What every kind of core must catch and count. One image holds all of a core's misdeeds."""

from dataclasses import replace

import numpy as np
import pytest

import nnkiln
from nnkiln.apps.demo import model_path, sample
from nnkiln.backend.codegen.program import Region
from nnkiln.execute.devices import DeviceError, open_device, qemu_riscv, unicorn_core
from nnkiln.execute.devices.stand_in import StandIn
from tests.execute.devices.handwritten import EXPECTED, SAMPLE, choosing, naked, toy
from tests.execute.toolchains.installed import ARM_GCC, runnable
from tests.support.oracles import tflite_micro

CORES = ["cortex-m4", "cortex-m55", "rv32imc", "rv32-vector", "aarch64"]
IN_LAYER = r"(in|during) reverse \(layer 1\)"

STRAYS = {
    "arena[32] = 1;": r"(wrote|reached) at offset 32 of arena",
    "arena[-1] = 1;": r"(wrote|reached) at offset -1 of arena",
    "arena[0] = arena[32];": r"(read|reached) at offset 32 of arena",
    "arena[0] = arena[-1];": r"(read|reached) at offset -1 of arena",
}
FAULTS = {
    "*(volatile int8_t *)toy_offset = 1;": "wrote at offset 0 of toy_offset",
    "__builtin_trap();": f"faulted {IN_LAYER}",
    'for (;;) __asm__ volatile("");': f"did not finish {IN_LAYER}",
    "deep();": "overflowed its stack",
    "deeper();": "overflowed its stack",
}
DEEP = """
static __attribute__((noinline)) void deep(void)
{ volatile char a[400]; for (int i = 0; i < 400; i++) a[i] = 0; }
static __attribute__((noinline)) void deeper(void)
{ volatile char a[99999]; for (int i = 0; i < 99999; i++) a[i] = 0; }
"""


def compiler(target):
    return runnable(target, ARM_GCC if target.startswith("cortex") else None)


def exercise(device, choice):
    """Run with the arena against each of its guards in turn."""
    for _ in range(2):
        device.reset()
        device.run(choice)
    device.audit(choice)


def assert_each_is_caught(target, messages, definitions=""):
    program, choices = choosing(messages, definitions)
    with open_device(program, compiler(target)) as device:
        for choice, message in zip(choices, messages.values(), strict=True):
            with pytest.raises(DeviceError, match=message):
                exercise(device, choice)
        exercise(device, SAMPLE)
        assert np.array_equal(device.run(SAMPLE)[0], EXPECTED)


@pytest.mark.parametrize("target", CORES)
def test_misbehaviour_is_stopped_and_placed_and_the_core_carries_on(target, monkeypatch):
    monkeypatch.setattr(unicorn_core, "_GRACE_SECONDS", 0.05)
    monkeypatch.setattr(qemu_riscv, "_GRACE_SECONDS", 0.5)
    monkeypatch.setattr(qemu_riscv, "_INSTRUCTIONS_PER_SECOND", 1e9)
    placed = {code: rf"{IN_LAYER}.*\n.*{message}" for code, message in STRAYS.items()}
    assert_each_is_caught(target, placed | FAULTS, DEEP)


def test_a_process_catches_reads_and_writes_at_both_edges():
    program, choices = choosing(STRAYS)
    for choice, message in zip(choices, STRAYS.values(), strict=True):
        with (
            open_device(program, compiler("host")) as device,
            pytest.raises(DeviceError, match=message),
        ):
            exercise(device, choice)


UNALIGNED, UNDEFINED = "made an unaligned access", "An instruction is undefined"
FORBIDDEN = {
    "cortex-m0": {
        "movs r1, #1; ldr r2, [r0, r1]": UNALIGNED,
        "movs r1, #2; str r2, [r0, r1]": UNALIGNED,
        "movs r1, #1; ldrsh r2, [r0, r1]": UNALIGNED,
        "adds r0, #2; ldm r0!, {r1, r2}": UNALIGNED,
        ".inst.w 0xfb91f1f2": UNDEFINED,  # sdiv
        ".inst.w 0xf2400101": UNDEFINED,  # movw
        ".inst.w 0xfb812302": UNDEFINED,  # smull
        ".inst.w 0xf8501b04": UNDEFINED,  # ldr with write-back
        ".inst.n 0xb101; nop": UNDEFINED,  # cbz
        ".inst.n 0xbf08; nop": UNDEFINED,  # it
        "mov r8, r0": "did not restore r8",
    },
    "cortex-m3": {
        f".cpu cortex-m4; {code}; .cpu cortex-m3": UNDEFINED
        for code in (
            "smuad r1, r1, r2",
            "smladx r1, r1, r2, r3",
            "smlabt r1, r1, r2, r3",
            "smmlar r1, r1, r2, r3",
            "smlald r1, r2, r3, r3",
            "umaal r1, r2, r3, r3",
            "sxtb16 r1, r2",
            "uxtab r1, r2, r3",
            "pkhbt r1, r2, r3",
            "qadd r1, r2, r3",
            "ssub8 r1, r2, r3",
            "ssat16 r1, #8, r2",
        )
    },
    "cortex-m4": {
        "mov r9, #1": "did not restore r9",
        "vmov s17, r0": "did not restore d8",
        "adds r0, #1; ldrd r2, r3, [r0]": rf"{UNALIGNED} in planted\d, during reverse",
        "add r12, r0, #18; stm r12!, {r2, r3}": UNALIGNED,
    },
    "cortex-m55": {
        "mov r9, #1": "did not restore r9",
        "vdup.32 q7, r0": "did not restore s28",
        "adds r0, #1; ldrd r2, r3, [r0]": rf"{UNALIGNED} in planted\d, during reverse",
        "vldrb.8 q0, [r0, #17]": "read at offset 32 of arena",
        "vstrb.8 q0, [r0, #-1]": "wrote at offset -1 of arena",
        "movs r1, #4; vctp.8 r1; vpst; vldrbt.8 q0, [r0, #29]": "read at offset 32 of arena",
    },
    "rv32imc": {
        "li s5, 1": "did not restore s5",
        "lw a1, 2(a0)": UNALIGNED,
        "sh a1, 17(a0)": UNALIGNED,
    },
    "rv32-vector": {
        "li s5, 1": "did not restore s5",
        "vsetivli zero, 16, e8, m1, ta, ma; addi a0, a0, 17; vle8.v v1, (a0)": "offset 32 of arena",
        "vsetivli zero, 1, e64, m1, ta, ma; vmv.v.i v1, 0": UNDEFINED,
    },
    "aarch64": {
        "mov x20, #1": "did not restore x20",
        "movi v9.16b, #1": "did not restore d9",
        "ldur q0, [x0, #17]": "read at offset 32 of arena",
    },
}


@pytest.mark.parametrize("target", FORBIDDEN)
def test_assembly_that_breaks_the_cores_rules_is_caught(target):
    cases = FORBIDDEN[target]
    definitions = "\n".join(naked(f"planted{n}", target, code) for n, code in enumerate(cases))
    calls = {f"planted{n}(arena);": message for n, message in enumerate(cases.values())}
    assert_each_is_caught(target, calls, definitions)


def test_lanes_that_a_predicate_masks_may_lie_outside():
    tail = naked("tail", "cortex-m55", "movs r1, #3; vctp.8 r1; vpst; vldrbt.8 q0, [r0, #29]")
    with open_device(toy("tail(arena);", tail), compiler("cortex-m55")) as device:
        exercise(device, SAMPLE)
        assert np.array_equal(device.run(SAMPLE)[0], EXPECTED)


@pytest.mark.parametrize("target", CORES)
def test_a_traced_build_catches_a_read_past_a_constant(target):
    program = toy("arena[0] = ((volatile const int8_t *)toy_offset)[982 + arena[0]];")
    with (
        open_device(program, compiler(target), traced=True) as device,
        pytest.raises(DeviceError, match="read at offset 1000 of toy_offset"),
    ):
        device.run(SAMPLE)


LOOPS = {
    "cortex-m55": (
        "ldrb r1, [r0]; push {lr}; dls lr, r1; 1: vldrb.8 q0, [r0]; vmladava.s8 r2, q0, q0;"
        "le lr, 1b; pop {lr}"
    ),
    "rv32imc": "lbu a1, 0(a0); 1: mul a2, a1, a1; addi a1, a1, -1; bnez a1, 1b",
    "rv32-vector": "lbu a1, 0(a0); 1: vsetvli a2, a1, e8, m1, ta, ma; addi a1, a1, -1; bnez a1, 1b",
    "aarch64": "ldrb w1, [x0]; 1: sdot v0.4s, v1.16b, v1.16b; subs w1, w1, #1; b.ne 1b",
}


@pytest.mark.parametrize("target", LOOPS)
def test_a_loop_of_three_instructions_is_counted_exactly_and_charged_to_its_step(target):
    program = toy("loop(arena);", naked("loop", target, LOOPS[target]))
    with open_device(program, compiler(target)) as device:
        short, long = (device.measure(np.full_like(SAMPLE, turns)) for turns in (10, 110))
    assert long.steps[1].instructions == short.steps[1].instructions + 3 * 100
    assert (long.steps[0], long.overhead) == (short.steps[0], short.overhead)


def test_qemu_and_unicorn_measure_the_same_instructions_alike():
    """Both get the code of a Cortex-M4."""
    m4 = compiler("cortex-m4")
    m55 = replace(
        m4, target=replace(m4.target, unicorn_cpu=None, qemu=compiler("cortex-m55").target.qemu)
    )
    program = nnkiln.compile(nnkiln.load(model_path()), "cortex-m4", ram_budget="4K").program
    found = []
    for each in (m4, m55):
        with open_device(program, each) as device:
            measured = device.measure(sample(0).features)
        costs = [cost.instructions for cost in (*measured.steps, measured.overhead)]
        found.append((costs, measured.stack_bytes, measured.footprint.flash_bytes))
    assert found[0] == found[1]


@pytest.mark.parametrize("target", [*CORES, "host"])
def test_a_call_to_a_driver_reaches_python_and_its_memory_is_guarded(target):
    def negate(memory, address, size, *_):
        stored = np.frombuffer(memory.read(address, size), np.int8)
        memory.write(address, (-stored).tobytes())
        return 7

    declaration = "uintptr_t negate(uintptr_t, uintptr_t, uintptr_t, uintptr_t);"
    driver = f"#include <stdint.h>\n{declaration}\nconst char bulk[9999] = {{1}};\n" + (
        "int drive(void *a, int n) { return (int)negate((uintptr_t)a, n, (uintptr_t)bulk, 0); }"
    )
    program = toy("arena[1] = (int8_t)drive(arena, arena[0]);", "int drive(void *, int);")
    stand_in = StandIn({"driver.c": driver}, {"negate": negate})
    with open_device(program, compiler(target), stand_ins=[stand_in]) as device:
        expected = -EXPECTED
        expected[0, 1] = 7
        assert np.array_equal(device.run(SAMPLE)[0], expected)
        if target != "host":
            assert device.measure(SAMPLE).footprint.flash_bytes < 9999
        with pytest.raises(DeviceError, match="read at offset 32 of arena"):
            device.run(SAMPLE + 15)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "host"])
def test_the_users_own_buffers_and_the_weights_file_are_supplied(target):
    cc = ARM_GCC if compiler(target).target.arm else None
    options = {"user_inputs": True, "user_outputs": True, "iso_c": True, "cc": cc}
    build = nnkiln.compile(nnkiln.load(model_path()), target, weights_file=True, **options)
    with build.open() as device:
        for seed in range(2):
            features = sample(seed).features
            (expected,) = tflite_micro(model_path().read_bytes(), [features])
            assert np.array_equal(device.run(features)[0], expected)
            device.reset()


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m55"])
def test_an_arena_may_be_far_larger_than_any_boards_memory(target):
    size = 24 << 20
    program = toy(f"((volatile int8_t *)arena)[{size - 1}] = 0;")
    program = replace(program, regions=(replace(program.regions[0], size=size),))
    with open_device(program, compiler(target)) as device:
        assert np.array_equal(device.run(SAMPLE)[0], EXPECTED)


@pytest.mark.parametrize(
    ("target", "cc"),
    [
        ("cortex-m85", ARM_GCC),
        ("rv32imc", "riscv64-unknown-elf-gcc"),
        ("aarch64", "aarch64-linux-gnu-gcc"),
    ],
)
def test_a_users_gcc_builds_the_image(target, cc):
    with open_device(toy("arena[0] *= 1.0f + arena[1];"), runnable(target, cc)) as device:
        assert device.run(np.zeros_like(SAMPLE))[0][0, 0] == 3 * (1 + 3)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "host"])
def test_a_users_input_may_not_be_written(target):
    setter = """
    int toy_set_input(toy_context *net, size_t index, const void *buffer, size_t bytes)
    { (void)net; (void)index; (void)bytes; supplied = (int8_t *)buffer; return 0; }
    """
    program = toy("supplied[5] = 1;", "static volatile int8_t *supplied;" + setter)
    header = program.files["toy.h"] + setter.partition("{")[0] + ";"
    files = {**program.files, "toy.h": header}
    program = replace(program, files=files, supplied=(Region("input0", 16, 4),))
    with (
        open_device(program, compiler(target)) as device,
        pytest.raises(DeviceError, match="at offset 5 of input0"),
    ):
        device.run(SAMPLE)
