import numpy as np
import pytest

from nnkiln import InputError
from nnkiln.execute.devices import DeviceError, open_device, process
from tests.execute.devices.handwritten import EXPECTED, SAMPLE, toy
from tests.execute.toolchains.installed import toolchain

SANITIZERS = "-fsanitize=address,undefined"


def run(program, traced=False, **options):
    with open_device(program, toolchain("host", **options), traced=traced) as device:
        return device.run(SAMPLE)[0]


def test_every_byte_value_passes_through_the_pipes():
    with open_device(toy(), toolchain("host")) as device:
        for sample in np.arange(256).astype(np.int8).reshape(16, 1, 16):
            assert np.array_equal(device.run(sample)[0], sample[:, ::-1] + 3)
        assert device.measure(SAMPLE).stack_bytes is None


def test_sound_code_passes_under_sanitizers():
    assert np.array_equal(run(toy(), cc="gcc", cflags=SANITIZERS), EXPECTED)


@pytest.mark.parametrize(
    ("planted", "message"),
    [
        ("arena[0] = toy_offset[arena[0] * 56];", "out of bounds|AddressSanitizer"),
        ("volatile int n = 0x7fffffff; n += arena[0];", "signed integer overflow"),
    ],
)
def test_a_sanitizer_finding_fails_the_run(planted, message):
    with pytest.raises(DeviceError, match=message):
        run(toy(planted), cc="gcc", cflags=SANITIZERS)


def test_a_crash_is_contained_and_placed_by_a_traced_build():
    with pytest.raises(DeviceError, match=r"crashed after add \(layer 0\)"):
        run(toy("__builtin_trap();"), traced=True)


def test_a_hang_is_stopped(monkeypatch):
    with open_device(toy('for (;;) __asm__ volatile("");'), toolchain("host")) as device:
        monkeypatch.setattr(process, "_GRACE_SECONDS", 0.2)
        with pytest.raises(DeviceError, match="did not finish"):
            device.run(SAMPLE)
        with pytest.raises(InputError, match="closed"):
            device.run(SAMPLE)
