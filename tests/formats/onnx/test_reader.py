"""Inputs, outputs, state and external data, and what is said of files that cannot be used."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import nnkiln
from nnkiln.cli import main
from nnkiln.ir.ops import Interpreter
from tests.support.onnx_models import Sketch, assert_same_outputs, onnxruntime_outputs


@pytest.fixture
def saved(tmp_path):
    def save(model, **options):
        (tmp_path / "models").mkdir(exist_ok=True)
        onnx.save(model, tmp_path / "models" / "model.onnx", **options)
        return tmp_path / "models" / "model.onnx"

    return save


def refusal(path, **options):
    with pytest.raises(nnkiln.InputError) as caught:
        nnkiln.load(path, **options)
    return str(caught.value)


def dense():
    s = Sketch()
    s.Relu(s.MatMul(s.input(1, 20), s.random(20, 30)))
    return s


def test_an_open_batch_is_1_and_other_open_lengths_are_asked_for(saved):
    s = Sketch()
    s.Add(s.input(1, 4, declared=["n", "time"]), s.input(2, 1, 4, declared=[2, "n", "time"]))
    path = saved(s.model())
    assert "--input-shape t_input0=1,96" in refusal(path)
    assert "cannot be 3,1,4" in refusal(path, input_shape={"t_input1": "3,1,4"})
    assert nnkiln.load(path, input_shape={"t_input0": "3,5"}).outputs[0].shape == (2, 3, 5)
    s.inputs[0].type.tensor_type.shape.dim[1].dim_value = 4
    s.inputs[1].type.tensor_type.shape.dim[2].dim_value = 4
    assert nnkiln.load(saved(s.model())).outputs[0].shape == (2, 1, 4)


def test_cuts_leave_out_what_cannot_be_read(saved):
    s = Sketch()
    start = s.Det(s.input(1, 4, 2, 2, declared=["n", 4, 2, 2]))
    end = s.Relu(s.MatMul(start, weights := s.random(4, 3)))
    s.Mystery(end, domain="own")
    path = saved(s.model())
    message = refusal(path)
    assert "Det: layer 0 ('t0_0')" in message and "own.Mystery: layer 3" in message
    model, x = (
        nnkiln.load(path, cut_inputs=start, cut_outputs=end, input_shape="2,4"),
        s.random(2, 4),
    )
    assert_same_outputs(Interpreter(model.graph).run([x]), [np.maximum(x @ weights, 0)])
    assert "Did you mean" in refusal(path, cut_outputs="t2_O")
    assert "cannot be cut there" in refusal(path, cut_inputs=end, cut_outputs=start)


def streaming():
    s = Sketch()
    frame, history, total = s.input(1, 2, 1), s.input(1, 2, 3), s.input(1, 2, 1)
    window = s.Concat(history, frame, axis=2)
    y = s.Add(s.Conv(window, s.random(2, 2, 4)), total)
    names = [y, s.Slice(window, [1], [4], [2]), s.Tanh(y)]
    return s, s.model(*names), {names[1]: history, names[2]: total}


def test_state_stays_in_the_arena_from_run_to_run(saved):
    s, model, pairs = streaming()
    loaded = nnkiln.load(saved(model), state=pairs)
    assert (len(loaded.inputs), len(loaded.outputs)) == (1, 1)
    state = [np.zeros_like(x) for x in s.sample[1:]]
    with nnkiln.compile(loaded, "cortex-m4").open() as device:
        for frame in s.random(6, 1, 2, 1):
            expected, *state = onnxruntime_outputs(model, [frame, *state])
            assert_same_outputs(device.run(frame), [expected])


def test_the_command_line_takes_state(saved, capsys):
    _, model, pairs = streaming()
    options = [word for pair in pairs.items() for word in ("--state", "=".join(pair))]
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(saved(model)), "--json", *options])
    assert len(json.loads(capsys.readouterr().out)["inputs"]) == 1
    with pytest.raises(SystemExit, match="2"):
        main(["inspect", str(saved(model)), "--state", "t3_0"])


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ({"t3_0": "t_input0"}, "The output is float32 1,2,3, and the input float32 1,2,1"),
        ({"t3_0": "history"}, "no input named 'history'"),
        ({"t2_0": "t_input2", "t4_0": "t_input2"}, "two outputs"),
        ({"t2_0": "t_input0", "t3_0": "t_input1", "t4_0": "t_input2"}, "without an output"),
    ],
)
def test_state_that_does_not_pair_is_refused(saved, pairs, message):
    assert message in refusal(saved(streaming()[1]), state=pairs)


def test_external_data_is_read_from_the_model_s_folder(saved):
    s = dense()
    path = saved(s.model(), save_as_external_data=True, location="poids é.bin")
    data = path.with_name("poids é.bin")
    results = Interpreter(nnkiln.load(path).graph).run(s.sample)
    assert_same_outputs(results, onnxruntime_outputs(s.model(), s.sample))
    data.write_bytes(data.read_bytes()[:-4])
    assert "is truncated" in refusal(path)
    data.unlink()
    assert "'poids é.bin', which is missing" in refusal(path)


@pytest.mark.parametrize("location", ["../w.bin", "..\\w.bin", "{}/w.bin", "C:\\w.bin", "link.bin"])
def test_external_data_outside_the_folder_is_refused(saved, tmp_path, location):
    model = dense().model()
    (weights,) = model.graph.initializer
    (tmp_path / "w.bin").write_bytes(weights.raw_data)
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=location.format(tmp_path))
    path = tmp_path / "models" / "model.onnx"
    path.parent.mkdir()
    path.write_bytes(model.SerializeToString())
    if location == "link.bin":
        try:
            path.with_name(location).symlink_to(tmp_path / "w.bin")
        except OSError:
            pytest.skip("needs symbolic links")
    assert "outside its own folder" in refusal(path)


def recursive(s):
    call = helper.make_node("Again", ["x"], ["y"], domain="own")
    s.functions = [helper.make_function("own", "Again", ["x"], ["y"], [call], [])]
    s.Again(s.input(2), domain="own")


def endless(s):
    body = Sketch(prefix="b")
    _, going, total = body.input(value=0), body.input(value=True), body.input(2)
    s.Loop("", "", s.input(2), body=body.graph(going, total, total), outputs=2)


def cyclic(s):
    s.Relu(s.Add(s.input(2), "t1_0"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda s: s.Expand(s.input(1), [2**20, 2**20]), "the limit is"),
        (lambda s: s.Add(s.input(1), s.Range(0.0, 1e12, 1.0)), "the limit is"),
        (lambda s: s.Resize(s.input(1, 1, 2, 2), "", [1.0, 1.0, 1e9, 1e9]), "the limit is"),
        (lambda s: s.Relu(s.input(1, declared=[2**40])), "the limit is"),
        (recursive, "inside one another"),
        (endless, "once its loops are unrolled"),
        (cyclic, "form a cycle"),
        (lambda s: s.Relu("nothing"), "nothing writes tensor 'nothing'"),
        (
            lambda s: s.Conv(s.input(1, 3, 4, 4), s.random(2, 2, 1, 1)),
            "Layer 0 ('t0_0'), Conv: its",
        ),
        (lambda s: s.Softmax(s.input(2), axis=1.5), "'axis' has the wrong type"),
        (lambda s: s.Gather(s.input(2), 2), "outside a length of 2"),
        (lambda s: s.Reshape(s.input(4), s.input(value=[2, 2])), "shape only run time knows"),
        (lambda s: s.Relu(s.input(value=np.zeros(2, np.float16))), "is float16"),
    ],
)
def test_a_bad_model_is_refused_with_its_cause(saved, build, message, monkeypatch):
    monkeypatch.setattr("nnkiln.formats.onnx.scope.MAX_VISITS", 500)
    build(s := Sketch())
    assert message in refusal(saved(s.model()))


@pytest.mark.parametrize(
    ("opset", "message"), [(5, "Relu as it was before opset 7"), (99, "from 7 to")]
)
def test_an_opset_out_of_range_is_refused(saved, opset, message):
    s = Sketch(opset)
    s.Relu(s.input(2))
    assert message in refusal(saved(s.model()))


def test_nodes_out_of_order_are_sorted(saved):
    s = dense()
    model, expected = s.model(), onnxruntime_outputs(s.model(), s.sample)
    model.graph.node.reverse()
    assert_same_outputs(Interpreter(nnkiln.load(saved(model)).graph).run(s.sample), expected)
