"""CONV_3D, sparse weights and MediaPipe's transposed convolution, against LiteRT's own kernels."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT

import nnkiln
from nnkiln.formats import tflite
from nnkiln.formats.tflite.container import Container
from nnkiln.ir.ops import Interpreter
from tests.support import editing
from tests.support.compiled import assert_close_enough
from tests.support.corpus import corpus_path


def check(stored):
    graph, theirs = tflite.read(stored, "model.tflite"), LiteRT(model_content=stored)
    sample = np.random.default_rng(0).random(graph.inputs[0].shape, np.float32)
    theirs.allocate_tensors()
    theirs.set_tensor(theirs.get_input_details()[0]["index"], sample)
    theirs.invoke()
    expected = [theirs.get_tensor(each["index"]) for each in theirs.get_output_details()]
    assert_close_enough(Interpreter(graph).run([sample]), expected)


def refused(name):
    return corpus_path(f"cases/refused/{name}.tflite").read_bytes()


@pytest.mark.parametrize("name", ["conv3d", "sparse_face_detector"])
def test_real_models(name):
    check(refused(name))


def test_mediapipes_transposed_convolution():
    """The model's last layer, a sigmoid, would hide any error."""
    model = editing.unpack(refused("selfie_segmentation"))
    graph = model.subgraphs[0]
    graph.outputs = graph.operators.pop().inputs
    assert model.operatorCodes[graph.operators[-1].opcodeIndex].customCode
    check(editing.pack(model))


def test_sparse_levels_that_lie_outside_the_file_are_a_clear_error():
    data = bytearray(refused("sparse_face_detector"))
    table = next(t.sparsity for t in Container(bytes(data)).subgraph(0).tensors if t.sparsity)._tab
    levels = table.Pos + table.Offset(8)
    data[levels : levels + 4] = len(data).to_bytes(4, "little")
    with pytest.raises(nnkiln.InputError, match="points outside the file"):
        tflite.read(bytes(data), "model.tflite")


def test_a_sparse_index_out_of_range_is_a_clear_error():
    model = editing.unpack(refused("sparse_face_detector"))
    tensor = next(each for each in model.subgraphs[0].tensors if each.sparsity)
    indices = tensor.sparsity.dimMetadata[-1].arrayIndices
    indices.values = np.full_like(indices.values, 255)
    with pytest.raises(nnkiln.InputError, match="indices of sparse tensor"):
        tflite.read(editing.pack(model), "model.tflite")
