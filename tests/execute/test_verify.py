from dataclasses import replace

import numpy as np
import pytest

from nnkiln.backend import compiler
from nnkiln.execute.verify import verify
from nnkiln.ir import Graph
from nnkiln.support.options import Options
from tests.execute.devices.handwritten import toy
from tests.execute.toolchains.installed import toolchain
from tests.support.builder import Builder

TARGETS = pytest.mark.parametrize("target", ["portable", "cortex-m4"])

HALVE = "int n = (arena[i] + 1) >> 1; arena[16 + i] = (int8_t)n;"


def halving(body=HALVE, planted=""):
    """A graph that halves and then reverses, and handwritten code for it."""
    b = Builder()
    x = b.input((1, 16), scale=0.5, zero_point=0)
    halved = b.quantize(x, scale=1.0, zero_point=0, name="halved")
    graph = b.graph(b.slice(halved, np.s_[:, ::-1]))
    program = toy(planted)
    adding = "arena[16 + i] = (int8_t)(arena[i] + toy_offset[0]);"
    steps = tuple(
        replace(step, trace=replace(step.trace, tensor=node.output))
        for step, node in zip(program.steps, graph.nodes, strict=True)
    )
    files = {**program.files, "toy.c": program.files["toy.c"].replace(adding, f"{{ {body} }}")}
    return graph, replace(program, files=files, steps=steps)


def classifier():
    b = Builder(seed=3)
    x = b.conv(b.input((1, 6, 6, 3)), 8, activation="relu")
    return b.graph(b.softmax(b.dense(b.average_pool(b.conv(x, 8, 1), 6), 4)))


def with_node(graph, index, **changes):
    nodes = list(graph.nodes)
    nodes[index] = replace(nodes[index], **changes)
    return Graph(graph.inputs, graph.outputs, tuple(nodes))


def check(reference, compiled, target, **options):
    """Verify the code for one graph against the meaning of another."""
    tools = toolchain(target)
    return verify(reference, compiler.generate(compiled, tools.target, Options()), tools, **options)


@TARGETS
def test_sound_code_passes_on_every_kind_of_input(target):
    data = [(np.full((1, 16), value, np.int8),) for value in range(3)]
    result = verify(*halving(), toolchain(target), data, count=5)
    assert result.exact
    assert result.inputs == {"random": 5, "extreme": 4, "data": 3}
    assert result.compared_values == 12 * 3 * 16
    assert result.warnings == ()


@TARGETS
def test_a_wrong_rounding_is_traced_to_its_layer_and_element(target):
    graph, program = halving(HALVE.replace("+ 1)", "+ (i != 5))"))
    mismatch = verify(graph, program, toolchain(target)).mismatch
    assert (mismatch.layer, mismatch.tensor, mismatch.element) == (0, "halved", (0, 5))
    assert mismatch.actual == mismatch.expected - 1


@TARGETS
def test_a_swapped_weight_is_traced_to_its_layer_and_channel(target):
    graph = classifier()
    x, weights, bias = graph.nodes[1].inputs
    swapped = weights.data.copy()
    swapped[5, 0, 0, :2] = swapped[5, 0, 0, 1::-1]
    faulty = with_node(graph, 1, inputs=(x, replace(weights, data=swapped), bias))
    result = check(graph, faulty, target)
    assert (result.mismatch.layer, result.mismatch.element[-1]) == (1, 5)
    assert "layer 1 (CONV_2D 'conv_2d_1')" in str(result.failure)


def test_an_error_that_never_reaches_the_output_is_caught():
    graph, program = halving(HALVE + "arena[16] ^= i == 15;", planted="arena[15] ^= 1;")
    result = verify(graph, program, toolchain("cortex-m4"))
    assert (result.passed, result.largest_difference, result.mismatch.layer) == (False, 0, 0)


def test_a_fault_on_one_sample_of_the_data_names_it():
    graph, program = halving(planted="if (arena[0] == 21 && arena[1] == 21) arena[2] = 0;")
    data = [(np.full((1, 16), value, np.int8),) for value in range(50)]
    result = verify(graph, program, toolchain("host"), data, count=0)
    assert (result.mismatch.input, result.mismatch.layer) == ("sample 41 of the data", 1)


def test_the_code_as_shipped_is_checked_and_not_only_the_traced_build():
    graph, program = halving()
    shipped_only = "#define TOY_TRACE(step, row, pointer, bytes)"
    source = program.files["toy.c"].replace(shipped_only, f"{shipped_only} arena[3] ^= step")
    result = verify(
        graph, replace(program, files={**program.files, "toy.c": source}), toolchain("host")
    )
    assert (result.mismatch.element, result.mismatch.step) == ((0, 3), None)


@pytest.mark.parametrize(
    ("target", "planted", "message"),
    [
        ("host", "arena[32] ^= 1;", "wrote outside its memory in reverse (layer 1)"),
        ("host", "__builtin_trap();", "crashed after add (layer 0)"),
        ("cortex-m4", "arena[-1] = 1;", "wrote outside its memory in reverse (layer 1)"),
        ("cortex-m4", "*(volatile int8_t *)(arena - 1);", "read outside its memory in reverse"),
        ("cortex-m4", "__builtin_trap();", "faulted in reverse (layer 1)"),
        ("cortex-m4", 'for (;;) __asm__ volatile("");', "did not finish in reverse (layer 1)"),
        ("cortex-m4", '__asm__("ldrd r2, r3, [%0]" : : "r"(arena + 1) : "r2", "r3");', "unaligned"),
    ],
)
def test_code_with_right_outputs_still_fails_if_it_misbehaves(target, planted, message):
    assert message in str(verify(*halving(planted=planted), toolchain(target)).failure)


def test_floats_pass_within_the_tolerance_and_fail_beyond_it():
    b = Builder()
    x = b.input((1, 8), scale=1 / 128, zero_point=0)
    graph = b.graph(b.dequantize(x))
    larger = replace(x, quantization=replace(x.quantization, scales=(1.001 / 128,)))
    faulty = Graph((larger,), graph.outputs, (replace(graph.nodes[0], inputs=(larger,)),))
    loose = check(graph, faulty, "host", tolerance=0.0011)
    assert (loose.passed, loose.exact) == (True, False)
    assert loose.largest_difference == pytest.approx(0.001, rel=0.01)
    assert not check(graph, faulty, "host", tolerance=0.0009).passed


def test_an_output_that_never_varies_draws_a_warning():
    b = Builder()
    x = b.input((1, 8))
    graph = b.graph(b.dense(x, 4), b.dense(x, 4, weights=0, bias=7, name="dead"))
    (warning,) = check(graph, graph, "host").warnings
    assert "output 1 (dead) never varied" in warning
