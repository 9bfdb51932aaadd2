"""A small file cannot demand much work."""

import numpy as np
import pytest

import nnkiln
from nnkiln.formats import tflite
from nnkiln.ir import Graph, Node, Quantization, Tensor, ops
from nnkiln.ir.ops.sliding import same_padding
from tests.support.corpus import corpus_path


def pools(shape, kernel, count=1, padding=b""):
    window = ops.Window(*map(same_padding, shape[1:3], kernel))
    op = ops.MaxPool2D(window, ops.Activation.NONE, -128, 127)
    kind = shape, np.dtype(np.int8), Quantization((1.0,), (0,))
    tensors = [Tensor(f"t{index}", *kind) for index in range(count + 1)]
    nodes = (Node(op, (tensors[n],), (tensors[n + 1],), (n,)) for n in range(count))
    return tflite.write(Graph((tensors[0],), (tensors[-1],), tuple(nodes))) + padding


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (((1, 2000, 2000, 4), (2000, 2000)), "operations in a run"),
        (((1, 4000, 1, 1), (4000, 1)), "rows that its windows read"),
        (((1, 1, 30000, 64), (1, 30000)), "operations in a run"),
        (((1, 2000, 2000, 4), (1, 1), 12), "bytes in all its computed tensors"),
    ],
)
def test_a_small_file_that_demands_much_is_refused(tmp_path, arguments, cause):
    (tmp_path / "m.tflite").write_bytes(pools(*arguments))
    with pytest.raises(nnkiln.InputError, match=f"(?s)too large.*{cause}"):
        nnkiln.load(tmp_path / "m.tflite")


def test_a_larger_file_may_demand_more(tmp_path):
    (tmp_path / "m.tflite").write_bytes(pools((1, 2000, 2000, 4), (1, 1), 12, bytes(100_000)))
    assert len(nnkiln.load(tmp_path / "m.tflite").graph.nodes) == 12


@pytest.mark.parametrize("file", ["huge_pool.tflite", "huge_constants.onnx", "huge_product.onnx"])
def test_the_known_cases_are_refused(file):
    with pytest.raises(nnkiln.InputError, match="too large"):
        nnkiln.load(corpus_path(f"cases/faults/{file}"))
