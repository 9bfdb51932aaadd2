import numpy as np
import pytest

import nnkiln
from nnkiln.ir import ops
from nnkiln.ir.ops import Interpreter
from nnkiln.passes import canonicalize
from tests.support.agreement import assert_same_arrays
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees, load_built
from tests.support.oracles import litert_reference


def to_batch(b, x, block, paddings):
    return b._keep_scale(ops.SpaceToBatch(block, paddings), (x,), None)[0]


def to_space(b, x, block, crops):
    return b._keep_scale(ops.BatchToSpace(block, crops), (x,), None)[0]


def signal(b, shape, added):
    """Kernel 3 and dilation 2, as Keras exports a Conv1D."""
    x = to_batch(b, b.input(shape), (2,), ((2, 2 + shape[1] % 2),))
    image = b.reshape(x, np.insert(x.shape, added, 1))
    y = b.conv(image, 3, (1, 3) if added == 1 else (3, 1), padding="valid")
    return to_space(b, b.reshape(y, np.delete(y.shape, added)), (2,), ((0, shape[1] % 2),))


def image(b, layer="conv", crops=((0, 1), (0, 1)), **options):
    x = to_batch(b, b.input((2, 7, 8, 4)), (2, 3), ((2, 3), (3, 4)))
    options = {"padding": "valid"} | options
    y = b.conv(x, 5, **options) if layer == "conv" else b.depthwise(x, **options)
    return to_space(b, y, (2, 3), crops)


FOLDED = {
    "signal along columns": lambda b: signal(b, (1, 8, 1), added=1),
    "signal along rows": lambda b: signal(b, (2, 9, 4), added=2),
    "image": image,
    "depthwise": lambda b: image(b, "depthwise"),
    "padded within": lambda b: image(b, padding="same", crops=((1, 2), (3, 0))),
}
KEPT = {
    "strided": lambda b: image(b, stride=2),
    "cropped past the padding": lambda b: image(b, crops=((3, 0), (0, 0))),
}


@pytest.mark.parametrize("case", [*FOLDED, *KEPT])
def test_the_detour_is_removed_only_where_it_is_a_dilation(case):
    b = Builder()
    (FOLDED | KEPT)[case](b)
    graph, inputs = canonicalize(b.graph()), b.random_inputs()
    left = [
        node for node in graph.nodes if isinstance(node.op, ops.SpaceToBatch | ops.BatchToSpace)
    ]
    assert len(left) == 2 * (case in KEPT)
    assert_same_arrays(Interpreter(graph).run(inputs), litert_reference(b.tflite(), inputs))


def test_a_convolution_that_is_also_an_output_is_not_computed_twice():
    b = Builder()
    graph = canonicalize(b.graph(image(b), b.nodes[1].output))
    assert sum(isinstance(node.op, ops.Conv2D) for node in graph.nodes) == 1


@pytest.mark.parametrize("target", ["portable", "cortex-m4"])
def test_compiled_dilations_equal_litert(target):
    """TFLite Micro is wrong for the first of them."""
    b = Builder()
    outputs = [build(b) for build in FOLDED.values()]
    assert_compiled_agrees(b, *outputs, target=target, oracle=litert_reference)


def test_verify_compares_the_step_of_a_dilated_signal():
    b = Builder()
    output = signal(b, (1, 8, 2), added=1)
    result = nnkiln.compile(load_built(b), "portable").verify(count=1)
    assert result.exact
    assert result.compared_values == 2 * result.passed_inputs * output.size
