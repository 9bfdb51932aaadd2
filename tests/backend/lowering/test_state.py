"""State that is moved about at random keeps its meaning, wherever lowering leaves it."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.support.stateful import assign, binary, initialize, read, sequence
from tests.support.stored import StoredModel, assert_sequence_agrees, litert_sequence, load

SHAPE = (1, 6, 6, 1)


def tangle(g, rng, names):
    """Reads, assignments, copies and sums, in any order."""

    def integers(*values):
        return g.constant(np.array(values, np.int32))

    values = [g.input(SHAPE), *(read(g, name, SHAPE) for name in names)]
    for _ in range(10):
        x, y = rng.choice(values[-6:], 2)
        match rng.integers(6):
            case 0:
                values.append(binary(g, "SUB", x, y))
            case 1:
                values.append(g.layer("TRANSPOSE", [x, integers(0, 2, 1, 3)], g.tensor(SHAPE)))
            case 2:
                both, options = g.tensor((1, 12, 6, 1)), schema.ConcatenationOptionsT(axis=1)
                g.layer("CONCATENATION", [x, y], both, options=options)
                bounds = [integers(0, rng.integers(7), 0, 0), integers(*SHAPE)]
                values.append(g.layer("SLICE", [both, *bounds], g.tensor(SHAPE)))
            case 3:
                options = schema.Pool2DOptionsT(schema.Padding.SAME, 1, 1, 3, 3)
                values.append(g.layer("AVERAGE_POOL_2D", [x], g.tensor(SHAPE), options=options))
            case _:
                assign(g, name := rng.choice(names), x)
                values.append(read(g, name, SHAPE))
    for name in names[1:]:
        assign(g, name, rng.choice(values))
    g.outputs += [binary(g, "ADD", *rng.choice(values, 2)), rng.choice(values[1:])]


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(1, 6))]
)
def test_tangled_variables_agree_with_litert(seed, optimize):
    rng, stored = np.random.default_rng(seed), StoredModel()
    g = stored.subgraph()
    groups = [[f"{letter}{number}" for letter in "abc"] for number in range(5)]
    starts = {name: rng.normal(size=SHAPE).astype(np.float32) for each in groups for name in each}
    initialize(stored, g, **starts)
    for names in groups:
        tangle(g, rng, names)
    model = load(stored.tflite())
    samples = sequence(model, 4)
    expected = litert_sequence(stored.tflite(), samples)
    assert_sequence_agrees(model, samples, expected, ["portable"], optimize=optimize)
