"""Run every variant of a model's kernels, and not only those that the planner would pick."""

from itertools import count

import numpy as np
import pytest

import nnkiln
from nnkiln.backend import kernels
from nnkiln.backend.schedule import planner
from tests.execute.toolchains.installed import need
from tests.support.compiled import assert_close_enough, load_built
from tests.support.oracles import tflite_micro


def each_variant():
    """While the loop's body runs, each step is offered one variant: its first, its second..."""
    for turn in count():
        offered = [0]

        def only_one(*arguments, turn=turn, offered=offered):
            found = kernels.candidates(*arguments)
            offered.append(len(found))
            return [found[turn % len(found)]]

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(planner, "candidates", only_one)
            yield turn
        if turn + 1 >= max(offered):
            return


def assert_every_variant_agrees(builder, outputs, target, cc, oracle=tflite_micro, **options):
    """Give the names of the kernels that ran."""
    limits = [np.iinfo(tensor.dtype) for tensor in builder.inputs]
    extremes = [
        builder.rng.choice([ends.min, ends.max], tensor.shape).astype(tensor.dtype)
        for tensor, ends in zip(builder.inputs, limits, strict=True)
    ]
    samples = [builder.random_inputs(), extremes]
    expected = [oracle(builder.tflite(*outputs), sample) for sample in samples]
    model, names = load_built(builder, *outputs), set()
    options |= {"cc": cc and need(cc), "cflags": "-Wall -Wextra -Werror"}
    for _ in each_variant():
        build = nnkiln.compile(model, target, **options)
        names |= {step.kernel for step in build.program.steps}
        with build.open() as device:
            for sample, outputs in zip(samples, expected, strict=True):
                assert_close_enough(device.run(*sample), outputs)
    return names
