"""One program, at each length of vector and under each compiler."""

from dataclasses import replace

import numpy as np
import pytest

import nnkiln
from nnkiln import targets
from tests.execute.toolchains.installed import runnable
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees
from tests.support.corpus import corpus_path
from tests.support.draws import KINDS, Draws
from tests.support.oracles import tflite_micro
from tests.support.sweeps import quick

TARGET, GCC = "rv32-vector", "riscv64-unknown-elf-gcc"


def set_vlen(monkeypatch, bits):
    target = targets.find_target(TARGET)
    options = tuple(each.replace("vlen=128", f"vlen={bits}") for each in target.qemu.options)
    assert f"vlen={bits}" in options[-1]
    longer = replace(target, qemu=replace(target.qemu, options=options))
    known = tuple(longer if each is target else each for each in targets.all_targets())
    monkeypatch.setattr(targets, "all_targets", lambda: known)


def network():
    """Each kernel, with channels that leave part of a strip over."""
    b = Builder(seed=3)
    x = b.conv(b.input((1, 9, 15, 3)), 19, stride=2, activation="relu")
    y = b.conv(b.depthwise(b.conv(x, 70, 1, activation="relu6"), dilation=2), 19, 1)
    y = b.max_pool(b.conv(b.logistic(b.mul(b.add(x, y), x)), 45), 3, stride=1, padding="same")
    y = b.average_pool(b.conv(y, 37, stride=2), 3, stride=1, padding="same")
    return b, [y, b.dense(b.average_pool(y, y.shape[1:3]), 141)]


@pytest.mark.parametrize(
    ("vlen", "cc", "level"),
    quick(
        [(128, None, "-O2"), (256, GCC, "-O2"), (256, None, "-O0"), (1024, GCC, "-O0")],
        (128, None, "-O2"),
        (256, GCC, "-O2"),
    ),
)
def test_every_kernel_equals_the_reference(monkeypatch, vlen, cc, level):
    runnable(TARGET, cc)
    set_vlen(monkeypatch, vlen)
    b, outputs = network()
    flags = f"-Wall -Wextra -Werror {level}"
    build = assert_compiled_agrees(b, *outputs, target=TARGET, cc=cc, cflags=flags)
    kernels = {step.kernel for step in build.program.steps}
    names = ("conv", "depthwise", "max pool", "average pool", "add", "multiply", "lookup", "sum")
    assert {f"{TARGET} {name}" for name in names} <= kernels
    if vlen == 128:
        assert build.verify(count=1).passed


@pytest.mark.sweep
@pytest.mark.parametrize("kind", KINDS[:5])
def test_random_layers_agree_with_longer_vectors(monkeypatch, kind):
    runnable(TARGET)
    set_vlen(monkeypatch, 256)
    draws = Draws(78)
    outputs = [getattr(draws, kind)() for _ in range(24)]
    assert_compiled_agrees(draws.builder, *outputs, target=TARGET)


def test_negative_halves_round_down_unless_the_channel_does_not_shift():
    runnable(TARGET)
    b = Builder()
    x = b.input((1, 16, 16, 1), scale=1, zero_point=0)
    exact = {"weights": 1, "bias": 0, "scale": 1, "zero_point": 3}
    outputs = [
        b.conv(x, len(scales), 1, weight_scales=scales, **exact)
        for scales in ([0.25, 0.125, 0.375] * 5, [0.25, 0.5, 0.75, 1, 2.5] * 3)
    ]
    outputs.append(b.sub(x, b.mul(x, x, scale=64, zero_point=0), scale=2, zero_point=3))
    ramp = np.arange(-128, 128, dtype=np.int8).reshape(x.shape)
    build = assert_compiled_agrees(b, *outputs, target=TARGET, inputs=[ramp])
    assert all(step.kernel.startswith(TARGET) for step in build.program.steps)


@pytest.mark.parametrize(
    ("vlen", "most"), quick([(128, 2_520_000), (256, 1_830_000)], (128, 2_520_000))
)
def test_resnet_is_exact_and_longer_vectors_take_fewer_instructions(monkeypatch, vlen, most):
    runnable(TARGET)
    set_vlen(monkeypatch, vlen)
    path = corpus_path("models/mlperf/resnet8_cifar10_int8.tflite")
    build = nnkiln.compile(nnkiln.load(path), TARGET)
    sample = np.random.default_rng(0).integers(-128, 128, (1, 32, 32, 3), np.int8)
    with build.open() as device:
        np.testing.assert_array_equal(device.run(sample), tflite_micro(path.read_bytes(), [sample]))
    assert build.profile().instructions <= most
