import nnkiln
from nnkiln.backend.schedule.arena_map import arena_map
from tests.support.builder import Builder
from tests.support.compiled import load_built


def tenants(**options):
    b = Builder()
    x = b.input((1, 16, 8, 4), name="x")
    b.max_pool(b.depthwise(b.conv(x, 32, name="wide"), name="filtered"), name="y")
    plan = nnkiln.compile(load_built(b), "cortex-m4", **options).program.plan
    return plan, {each.name: each for each in arena_map(plan) if each.kind != "scratch"}


def test_inputs_start_whole_outputs_end_whole_and_both_change_by_rows():
    plan, found = tenants()
    source, result = found["x"].spans, found["y"].spans
    assert (source[0].start, source[0].high - source[0].low) == (0, 16 * 8 * 4)
    assert (result[-1].stop, result[-1].high - result[-1].low) == (3, 8 * 4 * 32)
    assert source[-1].high - source[-1].low < 16 * 8 * 4
    assert max(s.high for each in arena_map(plan) for s in each.spans) == plan.regions[0].size


def test_a_fused_chain_shows_its_rings():
    _, found = tenants(optimize="ram")
    assert (found["wide"].kind, found["wide"].nbytes % (8 * 32)) == ("ring buffer", 0)
    assert found["wide"].nbytes < 16 * 8 * 32
