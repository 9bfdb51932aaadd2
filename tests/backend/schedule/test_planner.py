import re

import pytest

import nnkiln
from nnkiln.backend.compiler import make_planner
from nnkiln.support.errors import CheckError
from nnkiln.support.options import Memory, Options
from nnkiln.targets import find_target
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees, load_built
from tests.support.editing import pack, unpack
from tests.support.stored import load

ROW, PLANE = 16 * 16, 32 * 16 * 16


def chain(b, pairs):
    x = b.conv(b.input((1, 32, 16, 1)), 16, name="stem")
    for _ in range(pairs):
        x = b.conv(b.depthwise(x), 16, 1)
    return b.mean(x)


def compiled(pairs=3, target="cortex-m4", **options):
    b = Builder()
    return nnkiln.compile(load_built(b, chain(b, pairs)), target, **options)


def test_overlap_does_not_add_up_along_a_chain():
    # One plane, the two rows that a 3x3 window lags, and a panel of 3 x 16 halfwords.
    assert compiled(pairs=9, target="cortex-m3").program.arena_bytes <= PLANE + 2 * ROW + 96


def test_fusion_holds_three_rows_for_each_window_and_no_plane():
    program = compiled(optimize="ram").program
    assert program.arena_bytes <= 32 * 16 + (3 * 3 + 2) * ROW + 96 + 4 * 16
    assert sum(step.macs for step in program.steps) == 32 * 16 * 16 * (9 + 3 * (9 + 16))


def test_branches_are_ordered_so_that_their_wide_tensors_do_not_meet():
    b = Builder()
    x = b.input((1, 8, 8, 4))
    wide = [b.conv(x, 64, 1) for _ in range(4)]
    build = assert_compiled_agrees(b, *(b.conv(each, 4, 1) for each in wide), target="portable")
    assert build.program.arena_bytes < 2 * 8 * 8 * 64


def test_each_trade_off_is_slower_than_the_last_and_its_budgets_give_one_as_fast():
    offers = compiled(pairs=2).trade_offs()
    assert min(o.ram_bytes for o in offers) < offers[0].ram_bytes
    assert min(o.flash_bytes for o in offers) < offers[0].flash_bytes
    assert [o.cycles for o in offers] == sorted(o.cycles for o in offers)
    for offer in offers:
        build = compiled(pairs=2, ram_budget=offer.ram_bytes, flash_budget=offer.flash_bytes)
        assert build.program.ram_bytes <= offer.ram_bytes
        assert build.program.flash_bytes <= offer.flash_bytes
        assert build.report()["estimated_cycles"] <= 1.001 * offer.cycles


def test_ample_budgets_give_a_plan_at_least_as_fast_as_the_default():
    ample, default = compiled(ram_budget="1M", flash_budget="1M"), compiled()
    assert ample.report()["estimated_cycles"] <= default.report()["estimated_cycles"]


def test_a_flash_budget_that_nothing_fits_names_one_that_works():
    with pytest.raises(CheckError, match=r"does not fit in 1\.0 KiB of flash") as caught:
        compiled(flash_budget="1K")
    least = int(re.search(r"--flash-budget (\d+)", str(caught.value))[1])
    assert (
        compiled(flash_budget=least).program.flash_bytes <= least < compiled().program.flash_bytes
    )


def test_a_budget_that_nothing_fits_names_the_peak_and_a_budget_that_works():
    with pytest.raises(CheckError) as caught:
        compiled(ram_budget="1K")
    message = str(caught.value)
    assert re.search(r"layers 0-\d+ \('stem' \.\.\. .*\) set the peak", message)
    least = int(re.search(r"--ram-budget (\d+)", message)[1])
    assert compiled(ram_budget=least).program.ram_bytes == least
    with pytest.raises(CheckError):
        compiled(ram_budget=least - 1)


def test_everything_goes_in_the_fastest_memory_if_it_fits():
    regions = compiled(memories={"dtcm": "64K", "sram": "256K"}).program.regions
    assert [region.size for region in regions] == [
        compiled(ram_budget="64K").program.arena_bytes,
        0,
    ]


def test_a_small_fast_memory_takes_the_panels_and_not_the_planes():
    b = Builder()
    options = Options(memories=(Memory("dtcm", 1024), Memory("sram", 65536)))
    plan = make_planner(b.graph(chain(b, 2)), find_target("cortex-m4"), options).usual()
    assert {plan.places[task].region for task in plan.tasks if task.kernel.scratch_bytes} == {0}
    assert plan.places[plan.tasks[1].step.output.buffer].region == 1


def test_memories_too_small_for_a_plane_are_met_by_fusing():
    b = Builder()
    build = assert_compiled_agrees(b, chain(b, 3), memories={"dtcm": 2048, "sram": 2048})
    assert all(0 < region.size <= 2048 for region in build.program.regions)


def test_a_memory_is_not_overfilled_by_rounding_up_its_size():
    b = Builder()
    graph, target = b.graph(chain(b, 2)), find_target("cortex-m4")

    def fast_bytes(capacity):
        options = Options(memories=(Memory("dtcm", capacity), Memory("sram", 65536)))
        return make_planner(graph, target, options).usual().regions[0].size

    full = fast_bytes(1024)
    assert all(fast_bytes(capacity) <= capacity for capacity in range(full - 3, full))


def test_memories_that_nothing_fits_are_named():
    with pytest.raises(CheckError, match=r"does not fit in dtcm \(.*\) and sram"):
        compiled(memories={"dtcm": 512, "sram": 512})


def test_flash_mode_shares_one_tile_between_layers_of_different_sizes():
    b = Builder()
    x = b.input((1, 6, 6, 8))
    for channels in (16, 24, 32, 12):
        options = {"weights": b.rng.integers(-127, 128, (channels, 1, 1, x.shape[3]))}
        x = b.conv(x, channels, 1, activation="relu", **options)
    small, fast = (assert_compiled_agrees(b, x, optimize=goal) for goal in ("flash", "speed"))
    assert small.files["model.c"].count("void tile_") == 1
    assert small.profile().flash_bytes < 0.8 * fast.profile().flash_bytes


@pytest.mark.parametrize(
    ("shape", "complaint"),
    [
        ((1, 4096, 4096, 2), "elements in tensor 'input0', and the limit is 16,777,216"),
        ((1, 2, 2**19, 1), "rows or columns in layer 0, and the limit is 262,144"),
        ((2**17, 4, 6, 1), "bands of rows, and the limit is 300,000"),
    ],
)
def test_a_small_file_that_asks_for_endless_planning_is_refused(shape, complaint):
    b = Builder()
    b.max_pool(b.input((1, 4, 4, shape[3])), 1)
    stored = unpack(b.tflite())
    for tensor in stored.subgraphs[0].tensors:
        tensor.shape = shape
    with pytest.raises(nnkiln.InputError, match=complaint):
        nnkiln.compile(load(pack(stored)), "cortex-m4")
