"""The plan checker catches planted faults."""

from dataclasses import replace

import pytest

from nnkiln.backend import compiler
from nnkiln.backend.schedule.check import UnsafePlan, check_plan
from nnkiln.backend.schedule.plan import Place
from nnkiln.support.options import Options
from nnkiln.targets import find_target
from tests.support.builder import Builder

M3 = find_target("cortex-m3")
"""Its kernels work a row at a time, so its plans have the overlaps that are tampered with here."""


def network():
    b = Builder()
    wide = b.conv(b.input((1, 24, 8, 2)), 16)
    return b.graph(b.mean(b.conv(b.depthwise(wide), 16, 1)))


@pytest.fixture(scope="module")
def planner():
    return compiler.make_planner(network(), M3, Options())


def moved(plan, owner, **changes):
    roomy = tuple(replace(region, size=region.size + 4096) for region in plan.regions)
    place = replace(plan.places[owner], **changes)
    return replace(plan, places={**plan.places, owner: place}, regions=roomy)


def with_group(plan, index, **changes):
    groups = list(plan.groups)
    groups[index] = replace(groups[index], **changes)
    return replace(plan, groups=groups)


def test_the_plans_are_safe_before_faults_are_planted(planner):
    check_plan(planner.usual())
    check_plan(planner.smallest())
    assert len(planner.smallest().groups[0].members) >= 3


def test_a_window_that_overwrites_its_own_input_is_caught(planner):
    plan = planner.usual()
    step = plan.tasks[1].step
    offset = plan.places[step.inputs[0].buffer].offset
    with pytest.raises(UnsafePlan, match="overwritten"):
        check_plan(moved(plan, step.output.buffer, offset=offset))


def test_an_overlapped_step_run_the_wrong_way_is_caught(planner):
    plan = planner.usual()
    with pytest.raises(UnsafePlan, match="overwritten"):
        check_plan(with_group(plan, 1, backward=not plan.groups[1].backward))


def test_an_output_just_after_its_input_is_caught_even_in_a_kernel_that_works_in_place(planner):
    plan = planner.usual()
    step = plan.tasks[2].step
    offset = plan.places[step.inputs[0].buffer].offset + 4
    with pytest.raises(UnsafePlan, match="overwritten"):
        check_plan(moved(plan, step.output.buffer, offset=offset))


def test_scratch_on_top_of_an_operand_is_caught(planner):
    plan = planner.usual()
    task = plan.tasks[0]
    for view in (*task.step.inputs, *task.step.outputs):
        with pytest.raises(UnsafePlan, match="overwritten"):
            check_plan(moved(plan, task, offset=plan.places[view.buffer].offset + 200))


def test_a_ring_one_row_short_is_caught(planner):
    plan = planner.smallest()
    buffer = plan.tasks[0].step.output.buffer
    with pytest.raises(UnsafePlan, match="overwritten"):
        check_plan(moved(plan, buffer, ring=plan.places[buffer].ring - 8 * 16))


def test_a_step_that_takes_its_turn_too_early_is_caught(planner):
    plan = planner.smallest()
    first, second, *rest = plan.groups[0].members
    with pytest.raises(UnsafePlan, match="not yet written"):
        check_plan(with_group(plan, 0, members=(first, replace(second, lag=0), *rest)))


def test_a_buffer_past_the_end_of_its_region_is_caught(planner):
    plan = planner.usual()
    places = {**plan.places, plan.graph.outputs[0].buffer: Place(0, plan.regions[0].size - 4)}
    with pytest.raises(UnsafePlan, match="leaves its region"):
        check_plan(replace(plan, places=places))


def test_every_compilation_is_checked(planner, monkeypatch):
    unsafe = with_group(planner.usual(), 1, backward=not planner.usual().groups[1].backward)
    monkeypatch.setattr(compiler, "choose_plan", lambda *_: unsafe)
    with pytest.raises(UnsafePlan):
        compiler.generate(network(), M3, Options())
