"""Faults that users of other quantizers have reported."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnkiln
from nnkiln.formats import network as net
from tests.quantizer.models import (
    IMAGE,
    as_model,
    conv,
    draw,
    error,
    float_graph,
    layer_names,
    run,
    run_float,
    unpacked,
)

SAMPLES = draw(8, *IMAGE)


def joined(x):
    boxes = net.apply("LOGISTIC", conv(x, 4)) * 320
    return net.concatenate([boxes, net.apply("LOGISTIC", conv(x, 2) - 1)], -1)


def rescaled(x):
    return net.apply("LOGISTIC", conv(x, 6)) * np.float32([320, 320, 320, 320, 1, 1])


@pytest.mark.parametrize("head", [joined, rescaled])
def test_scores_beside_boxes_survive_in_a_wider_output_or_a_split_one(head):
    graph = float_graph(lambda x: head(x).reshape((1, 36, 6)).transpose((0, 2, 1)))
    (expected,), whole = run_float(graph, SAMPLES), nnkiln.quantize(as_model(graph), SAMPLES)
    assert error(run(whole.content, SAMPLES)[0][:, :, 4:], expected[:, :, 4:]) < 0.03
    warning = whole.report()["warnings"][-1]
    assert "mixes ranges along axis 1" in warning and "--split-outputs" in warning
    with pytest.raises(nnkiln.CheckError, match="--split-outputs"):
        nnkiln.quantize(as_model(graph), SAMPLES, edges="int8")
    result = nnkiln.quantize(as_model(graph), SAMPLES, split_outputs=True)
    assert not result.report()["warnings"]
    assert [each["name"] for each in result.report()["outputs"]] == ["y0_0_3", "y0_4_5"]
    boxes, scores = run(result.content, SAMPLES)
    assert error(boxes, expected[:, :, :4]) < 0.02
    assert error(scores, expected[:, :, 4:]) < 0.02


def test_classes_that_no_sample_shows_are_no_mixture():
    graph = float_graph(lambda x: net.softmax(conv(x, 4) - np.float32([0, 0, 12, 12]), -1))
    assert not nnkiln.quantize(as_model(graph), SAMPLES).report()["warnings"]


def test_a_relu_beside_an_add_is_fused_and_keeps_a_range_of_its_own():
    graph = float_graph(lambda x: net.apply("RELU", net.apply("RELU", conv(x)) + conv(x, seed=1)))
    content = nnkiln.quantize(as_model(graph), SAMPLES).content
    assert layer_names(content) == ["CONV_2D", "CONV_2D", "ADD"]
    written = unpacked(content)
    rectified = [
        layer.builtinOptions.fusedActivationFunction == schema.ActivationFunctionType.RELU
        for layer in written.operators
    ]
    outputs = [written.tensors[layer.outputs[0]].quantization for layer in written.operators]
    assert rectified == [each.zeroPoint[0] == -128 for each in outputs] == [True, False, True]
    assert error(*run(content, SAMPLES), *run_float(graph, SAMPLES)) < 0.02


def test_the_parts_of_a_concatenation_are_written_in_its_scale():
    graph = float_graph(lambda x: net.concatenate([conv(x) * 3, conv(x, seed=1)[:, ::-1]], -1))
    assert "QUANTIZE" not in layer_names(nnkiln.quantize(as_model(graph), SAMPLES).content)
