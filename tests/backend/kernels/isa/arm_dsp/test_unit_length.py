import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnkiln
from tests.support.agreement import assert_same_arrays
from tests.support.oracles import tflite_micro
from tests.support.stored import StoredModel, load
from tests.support.sweeps import quick

LAYERS = (((300, 2), 0), ((200, 7), -128), ((100, 32), 5), ((40, 149), 127), ((2, 9000), -128))
CASES = [(t, o) for t in ("cortex-m4", "cortex-m55", "portable") for o in ("speed", "flash")]


@pytest.mark.parametrize(("target", "goal"), quick(CASES, CASES[2]))
def test_rows_of_every_length_equal_tflite_micro(target, goal):
    """Their sums of squares run from 0 to beyond 2**29."""
    built, rng, inputs = StoredModel(), np.random.default_rng(0), []
    g = built.subgraph()
    for shape, zero in LAYERS:
        x, y = g.input(shape, "int8", 0.1, zero), g.tensor(shape, "int8", 1 / 128, 0)
        g.outputs.append(g.layer("L2_NORMALIZATION", [x], y, options=schema.L2NormOptionsT()))
        values = rng.normal(size=shape) * np.geomspace(0.1, 400, shape[0])[:, None]
        values[-1] = -255 if zero > 0 else 255
        inputs.append(np.clip(np.rint(values) + zero, -128, 127).astype(np.int8))
    options = {"optimize": goal} if goal == "flash" else {}
    build = nnkiln.compile(load(built.tflite()), target, **options)
    tuned = {"l2 normalization" in task.kernel.name for task in build.program.plan.tasks}
    assert tuned == {target != "portable"}
    with build.open() as device:
        assert_same_arrays(device.run(*inputs), tflite_micro(built.tflite(), inputs))
