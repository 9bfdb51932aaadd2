"""Run every variant of some layers' kernels in one build, each on a copy of its layer."""

from dataclasses import replace

import numpy as np
import pytest

import nnkiln
from nnkiln.backend import kernels
from nnkiln.backend.schedule import planner
from tests.execute.toolchains.installed import runnable
from tests.support.compiled import assert_compiled_agrees, load_built

GCC = "arm-none-eabi-gcc"
BUILDS = [(f"cortex-{core}", cc) for core in ("m4", "m33", "m7") for cc in (None, GCC)]
"""Each core with the DSP extension, under each compiler."""


def assert_variants_agree(builder, outputs, target, cc=None, band=None, **options):
    """Each of `outputs` is a layer's only result. Give the names of the kernels that ran.

    `band` limits the rows that a kernel takes at a time.
    """
    runnable(target, cc)
    offered, turns = {}, {}

    def first_only(step, *arguments):
        found = kernels.candidates(step, *arguments)
        offered[step.node.name] = max(offered.get(step.node.name, 0), len(found))
        return found[:1]

    def its_turn(step, *arguments):
        found = kernels.candidates(step, *arguments)
        choice = found[turns.get(step.node.name, 0) % len(found)]
        if band:
            choice.kernel.most_rows = min(choice.kernel.most_rows or band, band)
        return [choice]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "candidates", first_only)
        nnkiln.compile(load_built(builder, *outputs), target)
        copies = []
        for node in [node for node in builder.nodes if node.outputs[0] in outputs]:
            for turn in range(1, offered[node.name]):
                result = replace(node.output, name=f"{node.name}_variant_{turn}")
                builder.nodes.append(replace(node, outputs=(result,)))
                turns[result.name] = turn
                copies.append(result)

        patch.setattr(planner, "candidates", its_turn)
        extremes = [
            builder.rng.choice([np.iinfo(x.dtype).min, np.iinfo(x.dtype).max], x.shape).astype(
                x.dtype
            )
            for x in builder.inputs
        ]
        build = assert_compiled_agrees(
            builder, *outputs, *copies, target=target, cc=cc, more=[extremes], **options
        )
    assert set(turns) <= {task.step.node.name for task in build.program.tasks}
    return {step.kernel for step in build.program.steps}
