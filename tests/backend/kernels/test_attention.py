"""Attention copies nothing, and needs the scores of only one head at a time."""

import pytest

from tests.support.compiled import assert_compiled_agrees
from tests.support.sweeps import quick
from tests.support.typed_layers import TypedBuilder

TARGETS = ("portable", "cortex-m4", "cortex-m55")
BUILDS = [(target, goal) for target in (*TARGETS, "cortex-m7") for goal in ("speed", "ram")]


@pytest.mark.parametrize(("target", "goal"), quick(BUILDS, *BUILDS[:6:2]))
def test_a_transposed_second_matrix_is_read_where_it_lies(target, goal):
    b = TypedBuilder()
    sizes = [(9, 16, 71), (4, 7, 3), (6, 133, 6), (5, 42, 9), (3, 24, 4), (2, 1, 5), (2, 29, 2)]
    outputs = [
        b.matmul(b.image((2, rows, depth), "int8"), b.image((2, depth, columns), "int8"))
        for rows, depth, columns in sizes
    ]
    build = assert_compiled_agrees(b, *outputs, target=target, optimize=goal)
    tasks = build.program.plan.tasks
    assert [task.step.op.name for task in tasks] == ["matmul"] * len(sizes)
    assert {task.kernel.name == "portable" for task in tasks} == {target == "portable"}


@pytest.mark.parametrize("target", quick(TARGETS, "cortex-m4"))
def test_heads_take_turns_where_ram_is_short(target):
    b, heads, steps = TypedBuilder(), 4, 64
    queries, keys, values = (
        b.transpose(b.image((1, steps, heads, 4), "int8"), (0, 2, 1, 3)) for _ in range(3)
    )
    mixed = b.matmul(b.softmax(b.matmul(queries, keys, (False, True))), values)
    output = b.transpose(mixed, (0, 2, 1, 3))
    build = assert_compiled_agrees(b, output, target=target, optimize="ram")
    assert [each.step.op.name for each in build.program.plan.tasks] == [
        "matmul",
        "softmax",
        "matmul",
    ]
    assert build.program.ram_bytes < heads * steps * steps
