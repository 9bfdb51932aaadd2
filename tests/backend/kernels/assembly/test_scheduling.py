from nnkiln.backend.kernels.assembly.records import Block, Instruction
from nnkiln.backend.kernels.assembly.scheduling import scheduled
from nnkiln.targets.timing import typical_timing


def reordered(core, program):
    lines = [line.strip() for line in program.split(";")]
    parts = (line.partition(" ") for line in lines)
    items = [Instruction(name, tuple(filter(None, [rest]))) for name, _, rest in parts]
    pipeline = typical_timing(f"cortex-{core}").pipeline
    block = scheduled(Block(items=items), pipeline, {}, frozenset())
    return [items.index(each) for each in block.items]


def test_independent_work_fills_the_wait_for_a_load():
    assert reordered("m33", "ldr r0, [r1]; add r2, r0, r0; eor r3, r4, r5") == [0, 2, 1]


def test_a_load_passes_a_store_only_if_their_addresses_cannot_meet():
    program = "mul r0, r0, r0; asr r0, r0, #1; str r0, [r1]; ldr r2, {}; add r3, r2, r2"

    def load_is_first(address):
        order = reordered("m33", program.format(address))
        return order.index(3) < order.index(2)

    assert not load_is_first("[r4]")
    assert not load_is_first("[r1, #2]")
    assert load_is_first("[r1, #4]")


def test_flags_reach_the_instruction_that_they_were_set_for():
    order = reordered("m33", "ldr r0, [r1]; ssub8 r2, r0, r3; sel r2, r0, r3; sadd16 r4, r5, r6")
    assert order == [0, 1, 2, 3]
    order = reordered("m33", "ldr r0, [r1]; cmp r0, #0; it lt; movlt r2, #0; subs r4, #1")
    assert order == [0, 1, 2, 3, 4]


def test_helium_s_pipes_take_turns():
    program = "vldrb.u8 q0, [r0]; vldrb.u8 q1, [r1]; vmul.i32 q2, q4, q5; vmul.i32 q3, q4, q5"
    assert reordered("m55", program) == [0, 2, 1, 3]
