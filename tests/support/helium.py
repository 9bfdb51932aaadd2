"""Hold the Helium kernels against an oracle, with each edge of the arena guarded in turn."""

import nnkiln
from tests.execute.toolchains.installed import runnable
from tests.support.compiled import assert_close_enough, load_built
from tests.support.oracles import tflite_micro

TARGET = "cortex-m55"


def assert_helium_agrees(builder, *outputs, oracle=tflite_micro, inputs=None, **options):
    """Every step must be a Helium one. A warning fails."""
    runnable(TARGET, options.get("cc"))
    flags = f"-Wall -Wextra -Werror {options.pop('cflags', '')}"
    build = nnkiln.compile(load_built(builder, *outputs), TARGET, cflags=flags, **options)
    assert [step.kernel for step in build.program.steps if "helium" not in step.kernel] == []
    with build.open() as device:
        for sample in (builder.random_inputs(), inputs or builder.random_inputs()):
            assert_close_enough(device.run(*sample), oracle(builder.tflite(*outputs), sample))
            device.reset()
    return build
