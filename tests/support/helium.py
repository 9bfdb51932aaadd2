"""Hold the Helium kernels against an oracle, with each edge of the arena guarded in turn."""

from unittest.mock import patch

import nnkiln
from nnkiln.backend.kernels.isa import helium
from tests.execute.toolchains.installed import runnable
from tests.support.compiled import assert_close_enough, load_built
from tests.support.oracles import tflite_micro

TARGET = "cortex-m55"


def assert_helium_agrees(builder, *outputs, oracle=tflite_micro, inputs=None, **options):
    """Every step must be a Helium one. A warning fails."""
    runnable(TARGET, options.get("cc"))
    flags = f"-Wall -Wextra -Werror {options.pop('cflags', '')}"
    # For a few channels the planner would rightly prefer the Arm DSP kernels.
    with patch.object(helium, "KERNELS", [k for k in helium.KERNELS if "helium" in k.__module__]):
        build = nnkiln.compile(load_built(builder, *outputs), TARGET, cflags=flags, **options)
    assert [step.kernel for step in build.program.steps if "helium" not in step.kernel] == []
    with build.open() as device:
        for sample in (builder.random_inputs(), inputs or builder.random_inputs()):
            assert_close_enough(device.run(*sample), oracle(builder.tflite(*outputs), sample))
            device.reset()
    return build
