"""--fix-input."""

import numpy as np
import pytest

import nnkiln
from nnkiln.ir.ops import Interpreter
from tests.support.compiled import assert_close_enough
from tests.support.onnx_models import Sketch, onnxruntime_outputs, operators
from tests.support.oracles import litert_reference
from tests.support.typed_layers import TypedBuilder


@pytest.fixture
def branching(tmp_path):
    s, then, otherwise = Sketch(), Sketch(prefix="a"), Sketch(prefix="b")
    x, rate = s.input(1, 4, declared=(1, "n")), s.input(value=np.int64(0))
    then.Tanh(x), otherwise.Neg(x)
    s.If(s.Equal(rate, 16000), then_branch=then.graph(), else_branch=otherwise.graph())
    (path := tmp_path / "model.onnx").write_bytes(s.model().SerializeToString())
    return s, path, rate


@pytest.mark.parametrize(
    ("value", "left"), [("16000", "TANH"), (8000, "NEG"), (" [1.6e4]", "TANH")]
)
def test_a_branch_on_a_fixed_input_folds_away(branching, value, left):
    s, path, rate = branching
    model = nnkiln.load(path, input_shape="1,4", fix_input={rate: value})
    assert operators(model.graph) == [left]
    assert "--fix-input" in model.graph.source.flags
    sample = [s.sample[0], np.array(16000 if left == "TANH" else 8000)]
    expected = onnxruntime_outputs(s.model(), sample)
    assert_close_enough(Interpreter(model.graph).run(sample[:1]), expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("rate", 1, "no input named 'rate'"),
        (None, "fast", "wrong type"),
        (None, "", "wrong type"),
        (None, 0.5, "int64, which cannot hold 0.5"),
        (None, "1,2", "wrong shape"),
    ],
)
def test_a_wrong_name_type_or_shape_says_which(branching, name, value, message):
    _, path, rate = branching
    with pytest.raises(nnkiln.InputError, match=message):
        nnkiln.load(path, input_shape={"t_input0": "1,4"}, fix_input={name or rate: value})


def test_a_tflite_input_can_be_fixed(tmp_path):
    b = TypedBuilder()
    x, y = b.image((1, 3), "float32"), b.image((1, 3), "float32")
    stored = b.tflite(b.function("MAXIMUM", x, y))
    (path := tmp_path / "model.tflite").write_bytes(stored)
    sample, graph = b.random_inputs(), nnkiln.load(path, fix_input={y.name: "-9,0,9"}).graph
    expected = litert_reference(stored, [sample[0], np.array([[-9, 0, 9]], np.float32)])
    assert_close_enough(Interpreter(graph).run(sample[:1]), expected)
