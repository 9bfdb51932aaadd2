"""Every variant of the convolution kernels, whether or not the planner would pick it."""

from itertools import product

import pytest

import nnkiln
from tests.execute.toolchains.installed import ARM_GCC
from tests.support.compiled import load_built
from tests.support.draws import Draws
from tests.support.oracles import litert_reference
from tests.support.sweeps import quick
from tests.support.typed_layers import TypedBuilder, oracle_for
from tests.support.variants import assert_every_variant_agrees


class Layers(Draws):
    def three_by_three(self):
        """What Winograd's method takes, with odd sizes too."""
        depth, channels = self.pick(8, 12, 16, 36, 64), self.pick(8, 10, 16)
        padding = self.pick("same", "same", "valid")
        size = self.between(2, 9), self.pick(2, 3, 5, 9, 12, self.between(2, 30))
        x = self.image([n + 2 * (padding == "valid") for n in size], depth)
        arithmetic = self.arithmetic(x, (channels, 3, 3, depth), channels)
        return self.builder.conv(x, channels, padding=padding, **arithmetic)

    def deep(self):
        """Its weights overflow a small cache, and its inner loop is not wholly unrolled."""
        depth, channels = self.between(110, 300), self.between(5, 24)
        x = self.image((self.between(2, 9), self.between(1, 9)), depth)
        arithmetic = self.arithmetic(x, (channels, 1, 1, depth), channels)
        return self.builder.conv(x, channels, 1, **arithmetic)

    def thin(self):
        """Few channels under a long window: a signal's, or one along the rows of an image."""
        taps, depth, stride = self.between(2, 21), self.pick(1, 1, 2, 3, 6), self.pick(1, 1, 2, 3)
        size, kernel = (self.between(1, 30), self.pick(1, 1, 2)), (taps, self.pick(1, 1, 3))
        if self.pick(True, False):
            size, kernel = (self.between(2, 3), self.between(2, 50)), (self.pick(1, 1, 2), taps)
        x = self.image(size, depth)
        arithmetic = self.arithmetic(x, (5, *kernel, depth), 5)
        return self.builder.conv(x, 5, kernel, stride=stride, **arithmetic)

    def tabled(self):
        return self.builder.logistic(self.pick(self.three_by_three, self.convolution, self.dense)())


class NarrowLayers(Layers):
    def arithmetic(self, x, shape, channels):
        size = 2 ** self.between(2, 6)
        low = self.pick(-size // 2, -size // 2, 0, 1 - size)
        return {
            "weights": self.rng.integers(low, low + size, shape),
            "activation": self.pick("relu", None),
            "per_channel": self.pick(True, True, False),
        }


def check(draws, kinds, target, cc, **options):
    outputs = [getattr(draws, kind)() for kind in kinds]
    return assert_every_variant_agrees(draws.builder, outputs, target, cc, **options)


KINDS = ("convolution", "three_by_three", "dense", "deep")
ARM_DSP = ("cortex-m4", "cortex-m7", "cortex-m33")


def test_pipelined_tiles_under_gcc():
    assert "arm-dsp winograd" in check(Layers(1), KINDS, "cortex-m7", ARM_GCC)


def test_tiles_with_chains_of_loads_under_clang():
    check(Layers(0), ["convolution", "thin"], "cortex-m4", None)


@pytest.mark.parametrize("target", quick(["cortex-m33", "cortex-m0"], "cortex-m33"))
def test_a_layer_with_few_bits(target):
    check(NarrowLayers(1), ["deep"], target, ARM_GCC)


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "cc"), list(product(ARM_DSP, (None, ARM_GCC))))
def test_many_layers(target, cc):
    draws = Layers(10 + 2 * ARM_DSP.index(target) + bool(cc))
    kinds = [*KINDS, "convolution", "thin", "thin", "tabled"] * 2
    check(draws, kinds, target, cc, optimize="speed" if cc else "ram")


@pytest.mark.sweep
@pytest.mark.parametrize("cc", [None, ARM_GCC])
@pytest.mark.parametrize("target", [*ARM_DSP[:2], "cortex-m0", "cortex-m3", "rv32imc"])
def test_many_layers_with_few_bits(target, cc):
    if cc and target == "rv32imc":
        pytest.skip("this GCC is for Arm")
    check(NarrowLayers(len(target) + bool(cc)), [*KINDS, "thin", "tabled"], target, cc)


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "cc"), [("cortex-m4", ARM_GCC), ("cortex-m7", None)])
@pytest.mark.parametrize(
    ("dtype", "typed"),
    [("uint8", {}), ("int16", {}), *((t, {"weight_type": "int4"}) for t in ("int8", "int16"))],
)
def test_other_types(dtype, typed, target, cc):
    b = TypedBuilder()
    outputs = [
        b.conv(b.image((1, 5, 9, 12), dtype), 10, **typed),
        b.conv(b.image((1, 4, 11, 3), dtype), 5, (2, 3), stride=2, **typed),
        b.conv(b.image((1, 3, 5, 1403), dtype), 5, 1, **typed),
        b.conv(b.image((1, 1, 1, 200), dtype), 15, 1, **typed),
    ]
    # TFLite Micro has no 4-bit weights with 16-bit activations.
    oracle = litert_reference if typed and dtype == "int16" else oracle_for(dtype)
    assert_every_variant_agrees(b, outputs, target, cc, oracle)


@pytest.mark.parametrize(
    ("bits", "target"), [(2, "cortex-m0"), (3, "cortex-m4"), (5, "rv32imc"), (6, "cortex-m7")]
)
def test_flash_holds_only_the_bits_that_the_weights_need(bits, target):
    b = Draws(0).builder
    weights = b.rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (64, 1, 1, 1024))
    b.conv(b.input((1, 4, 4, 1024)), 64, 1, weights=weights)
    flash = nnkiln.compile(load_built(b), target, optimize="flash").program.flash_bytes
    assert flash <= weights.size * bits // 8 + 4000
