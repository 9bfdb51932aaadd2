"""Every plan of seeded random graphs is exact, twice over, on an arena that starts as noise."""

from itertools import pairwise

import pytest

import nnkiln
from nnkiln.backend.compiler import make_planner
from nnkiln.backend.schedule.check import check_plan
from nnkiln.support.options import Options
from nnkiln.targets import find_target
from tests.support.compiled import assert_compiled_agrees, load_built
from tests.support.draws import Draws
from tests.support.targets import TUNED, every_set


def seeds(quick, all_told):
    rest = (pytest.param(seed, marks=pytest.mark.sweep) for seed in range(quick, all_told))
    return [*range(quick), *rest]


@pytest.mark.parametrize("seed", seeds(1, 3))
@pytest.mark.parametrize("target", every_set(portable=True))
def test_plans_at_several_budgets_are_exact(target, seed):
    draws = Draws(8 * ("portable", *TUNED).index(target) + seed)
    outputs = draws.graph(layers=7)
    offers = nnkiln.compile(load_built(draws.builder, *outputs), target).trade_offs()
    for offer in dict.fromkeys([offers[0], offers[len(offers) // 2], offers[-1]]):
        build = assert_compiled_agrees(
            draws.builder, *outputs, target=target, ram_budget=offer.ram_bytes
        )
        assert build.program.ram_bytes <= offer.ram_bytes


@pytest.mark.parametrize("seed", seeds(2, 8))
def test_plans_over_two_memories_are_exact(seed):
    draws = Draws(500 + seed)
    outputs = draws.graph(layers=6)
    whole = nnkiln.compile(load_built(draws.builder, *outputs), "cortex-m4").program.arena_bytes
    memories = {"fast": whole // 3, "slow": whole}
    build = assert_compiled_agrees(draws.builder, *outputs, memories=memories)
    assert all(region.size <= memories[region.name] for region in build.program.regions)


@pytest.mark.parametrize("seed", seeds(10, 60))
def test_the_checker_accepts_every_plan_on_offer(seed):
    draws = Draws(1000 + seed)
    graph = draws.builder.graph(*draws.graph(layers=10))
    planner = make_planner(graph, find_target("cortex-m4"), Options())
    for plan in planner.plans():
        check_plan(plan)
    assert planner.smallest().ram_bytes <= planner.usual().ram_bytes


@pytest.mark.parametrize("seed", seeds(2, 9))
@pytest.mark.parametrize("option", ["user_inputs", "user_outputs", "separate_io"])
def test_ports_that_are_set_apart_share_no_memory(option, seed):
    draws = Draws(2000 + seed)
    outputs = draws.graph(layers=6)
    graph = draws.builder.graph(*outputs, outputs[0], draws.builder.inputs[0])
    planner = make_planner(graph, find_target("cortex-m4"), Options(**{option: True}))
    for plan in (planner.usual(), planner.smallest()):
        check_plan(plan)
        ports = (*plan.graph.inputs, *plan.graph.outputs)
        spans = sorted(
            (plan.places[view.buffer].region, plan.address(view), view.buffer.nbytes)
            for view in ports
        )
        for (region, start, size), following in pairwise(spans):
            assert (region, start + size) <= following[:2]
        supplied = {"user_inputs": graph.inputs, "user_outputs": graph.outputs}.get(option, ())
        assert [region.size for region in plan.supplied] == [port.nbytes for port in supplied]
