from dataclasses import replace

import numpy as np
import pytest

import nnkiln
from nnkiln.backend import compiler
from nnkiln.execute.verify import verify
from nnkiln.formats import network as net
from nnkiln.ir import ops
from nnkiln.support.options import Options
from tests.execute.toolchains.installed import toolchain
from tests.support.builder import Builder
from tests.support.corpus import corpus_path


def halving(factor):
    """Half of each odd value is a tie, which the least error in `factor` decides."""
    b = Builder()
    x = b.dequantize(b.input((1, 32), scale=1, zero_point=0))
    constant = b.constant(np.float32([factor]), dtype=np.float32)
    half = b.node(ops.Mul(ops.Activation.NONE, None), (x, constant), replace(x))
    return b.graph(b.dense(b.quantize(half, scale=1, zero_point=0), 8, scale=1))


def is_float_constant(tensor):
    return tensor.data is not None and tensor.dtype == np.float32


def check(reference, nodes, **options):
    """Verify code whose float constants are those of `nodes` against `reference`."""
    changed = [
        replace(own, inputs=tuple(u if is_float_constant(t) else t for t, u in pairs))
        for own, other in zip(reference.nodes, nodes, strict=True)
        for pairs in [zip(own.inputs, other.inputs, strict=True)]
    ]
    tools = toolchain("portable")
    program = compiler.generate(replace(reference, nodes=tuple(changed)), tools.target, Options())
    return verify(reference, program, tools, count=3, **options)


def test_one_step_after_floats_passes_with_a_warning_and_a_larger_error_fails():
    graph = halving(0.5)
    result = check(graph, halving(0.499999).nodes)
    assert result.passed and not result.exact and result.rounded_values > 0
    assert "layer 2 (QUANTIZE) rounded" in result.warnings[0]
    assert not check(graph, halving(0.49).nodes).passed
    # The floats are within this tolerance, but their integers are several steps apart.
    assert check(graph, halving(0.48).nodes, tolerance=0.05).mismatch.operator == "QUANTIZE"


@pytest.mark.parametrize("last", ["FLOOR", "GREATER", "ARG_MAX"])
def test_any_choice_between_nearly_equal_floats_may_go_either_way(last):
    def graph(error):
        network = net.Network()
        x = net.placeholder(network, "x", (1, 2), np.int8)
        y = x.astype(np.float32) * np.float32([1, 1 - error])
        y = y + np.float32([0, error])
        if last == "ARG_MAX":
            y = net.first_position(last, y, 1)
        else:
            y = net.apply(last, y, *[127.0] * (last == "GREATER"))
        return net.finish(network, [x], [("y", y)])

    result = check(graph(1e-6), graph(-1e-6).nodes)
    assert result.passed and result.rounded_values > 0


def test_a_wrong_scale_for_an_input_is_no_rounding():
    b = Builder()
    graph = b.graph(b.quantize(b.input((1, 4096), dtype=np.float32), scale=0.1))
    (node,) = graph.nodes
    scale = replace(node.output.quantization, scales=(0.100005,))
    output = replace(node.output, quantization=scale)
    wrong = replace(graph, outputs=(output,), nodes=(replace(node, outputs=(output,)),))
    tools = toolchain("portable")
    assert not verify(graph, compiler.generate(wrong, tools.target, Options()), tools).passed


@pytest.mark.parametrize("file", ["rounded_after_float.tflite", "keras_dilated.tflite"])
def test_real_exports_pass(file):
    model = nnkiln.load(corpus_path(f"cases/faults/{file}"))
    assert nnkiln.compile(model, "portable").verify().passed
