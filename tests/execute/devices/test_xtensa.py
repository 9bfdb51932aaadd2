"""The arithmetic that the emulated Xtensa gets from us, since its GCC's library lacks it."""

import numpy as np
import pytest

import nnkiln
from nnkiln.execute.devices import DeviceError
from tests.execute.toolchains.installed import need
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.stored import StoredModel, load

COUNT = 4096
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-45, 1.2e-38, 3.4e38, 2.0**-24, 0.5]


@pytest.fixture(autouse=True)
def _tools():
    need("xtensa-lx106-elf-gcc")
    need("qemu-xtensa")


def test_floats_are_added_and_multiplied_as_ieee_754_has_it():
    stored = StoredModel()
    g = stored.subgraph()
    x, y = g.input((1, COUNT)), g.input((1, COUNT))
    g.outputs = [g.layer(name, [x, y], g.tensor((1, COUNT))) for name in ("ADD", "SUB", "MUL")]
    build = nnkiln.compile(load(stored.tflite()), "hifi4")
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2**32, (2, 1, COUNT), np.uint32)
    bits[1, 0, ::2] = bits[0, 0, ::2] ^ (bits[1, 0, ::2] & 0x83FF_FFFF)  # Of like magnitude.
    first, second = bits.view(np.float32)
    count = len(SPECIAL)
    first[0, : count**2], second[0, : count**2] = np.repeat(SPECIAL, count), np.tile(SPECIAL, count)
    with build.open() as device, np.errstate(all="ignore"):
        expected = (first + second, first - second, first * second)
        for ours, theirs in zip(device.run(first, second), expected, strict=True):
            # TFLite's float layers clamp to the finite numbers, and a kernel may too.
            finite = np.isfinite(theirs)
            np.testing.assert_array_equal(ours[finite], theirs[finite])


def test_a_stray_write_is_placed():
    b = Builder()
    b.softmax(b.input((1, 8)))
    build = nnkiln.compile(load_built(b), "hifi4")
    start = "int model_run(model_context *net)\n{"
    assert start in build.files["model.c"]
    build.program.files["model.c"] = build.files["model.c"].replace(
        start, start + " net->arena[200000] = 1;"
    )
    with pytest.raises(DeviceError, match="offset 200000 of arena"):
        build.profile()
