"""Every kernel, on seeded random layers, against TFLite Micro."""

from itertools import product

import numpy as np
import pytest

from tests.execute.toolchains.installed import need
from tests.support.compiled import assert_compiled_agrees
from tests.support.draws import KINDS, Draws
from tests.support.sweeps import quick
from tests.support.targets import TUNED, every_set

SANITIZERS = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def check(kind, seed, **options):
    draws = Draws(1000 * KINDS.index(kind) + seed)
    outputs = [getattr(draws, kind)() for _ in range(24)]
    extremes = [
        draws.rng.choice([-128, 127], tensor.shape).astype(tensor.dtype)
        for tensor in draws.builder.inputs
    ]
    return assert_compiled_agrees(draws.builder, *outputs, more=[extremes], **options)


def tuned_cases():
    """By default the M4 meets every kind of layer, and the other sets convolutions."""
    for each in every_set():
        (target,) = each.values
        for kind, optimize in [*product(KINDS, ["speed"]), *product(KINDS[:3], ["flash"])]:
            kept = optimize == "speed" and (target == "cortex-m4" or kind == "convolution")
            marks = [*each.marks, *[pytest.mark.sweep] * (not kept)]
            yield pytest.param(target, kind, optimize, 100 * (optimize == "flash"), marks=marks)


@pytest.mark.parametrize(("target", "kind", "optimize", "seed"), list(tuned_cases()))
def test_tuned_kernels_equal_the_reference(target, kind, optimize, seed):
    # Each set of kernels meets other layers.
    build = check(kind, seed + 2 * TUNED.index(target), target=target, optimize=optimize)
    if kind in ("convolution", "dense"):
        lacking = [
            f"xa_nnlib's kernel has no {each}" for each in ("dilation", "groups of channels")
        ]
        steps = [step for step in build.program.steps if step.macs and step.fallback not in lacking]
        tuned = [step.kernel != "portable" for step in steps]
        assert np.mean(tuned) > 0.9


@pytest.mark.parametrize("kind", quick(KINDS, "convolution"))
def test_compact_kernels_equal_the_reference(kind):
    check(kind, 301, optimize="flash")


@pytest.mark.parametrize("kind", quick(KINDS, "convolution"))
def test_portable_kernels_equal_the_reference_under_sanitizers(kind):
    need("gcc")
    check(kind, 201, target="portable", cc="gcc", cflags=SANITIZERS)
