"""What the emulated Hexagon catches and counts."""

import numpy as np
import pytest

from nnkiln.execute.devices import DeviceError, open_device
from tests.execute.devices.handwritten import EXPECTED, SAMPLE, choosing
from tests.execute.devices.test_guarded import DEEP, IN_LAYER, STRAYS, assert_each_is_caught
from tests.execute.toolchains.installed import runnable

TARGET = "hexagon-v65"


def test_strays_and_deep_stacks_are_caught():
    deep = dict.fromkeys(("deep();", "deeper();"), "overflowed its stack")
    placed = {"arena[33] = 1;": IN_LAYER}
    assert_each_is_caught(TARGET, STRAYS | deep | placed, DEEP)


def test_packets_are_counted_exactly_and_charged_to_their_step():
    # One packet sets the loop up, and each round has two, of three instructions in all.
    spin = (
        "static __attribute__((noinline)) void spin(int rounds) {"
        '__asm__ volatile("loop0(1f, %0)\\n 1: { nop; nop }\\n { nop }:endloop0"'
        ' : : "r"(rounds) : "lc0", "sa0"); }'
    )
    program, (choice,) = choosing(["spin(arena[1]);"], spin)
    costs = []
    with open_device(program, runnable(TARGET)) as device:
        for rounds in (10, 110):
            choice[0, -2] = rounds - 3
            costs.append(device.measure(choice))
        assert np.array_equal(device.run(SAMPLE)[0], EXPECTED)
    few, many = costs
    assert many.steps[1].instructions - few.steps[1].instructions == 200
    assert (many.steps[0], many.overhead) == (few.steps[0], few.overhead)
    assert 0 < few.overhead.instructions < 12


def test_a_trap_is_an_error():
    program, (choice,) = choosing(["__builtin_trap();"])
    with open_device(program, runnable(TARGET)) as device, pytest.raises(DeviceError):
        device.run(choice)
