"""A model with other edges computes what the original does, which its own runtime gives."""

import numpy as np
import onnx
import onnxruntime
import pytest

import nnkiln
from nnkiln.cli import main
from nnkiln.ir.ops.interpreter import Interpreter
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.onnx_models import Sketch
from tests.support.oracles import tflite_micro

KINDS = ("int8", "uint8", "float32")
SCALE, ZERO = 0.25, -7


def in_type(stored, kind, scale=SCALE, zero_point=ZERO):
    wide = stored.astype(np.int32)
    return {"int8": wide, "uint8": wide + 128, "float32": (wide - zero_point) * scale}[kind].astype(
        kind
    )


def wrapped(kind):
    """An int8 layer, between edges of a type."""
    b, flipped = Builder(), {"scale": SCALE, "zero_point": ZERO + 128}
    own = {"scale": SCALE, "zero_point": ZERO}
    x = b.input((1, 5, 4, 3), dtype=kind, **{"int8": own, "uint8": flipped, "float32": {}}[kind])
    y = b.conv(x if kind == "int8" else b.quantize(x, **own), 4, scale=0.5, zero_point=3)
    if kind == "uint8":
        y = b.quantize(y, dtype="uint8", scale=0.5, zero_point=3 + 128)
    return b, b.reshape(b.dequantize(y) if kind == "float32" else y, (1, 80))


def operators(build):
    names = [node.op.name for node in build.model.graph.nodes]
    return [name for name in names if name != "RESHAPE"]


@pytest.mark.parametrize("own", KINDS)
@pytest.mark.parametrize("wanted", KINDS)
def test_any_edge_takes_any_type_with_one_conversion_at_most(own, wanted):
    (b, result), (stored,) = wrapped(own), wrapped("int8")[0].random_inputs()
    (theirs,) = tflite_micro(b.tflite(result), [in_type(stored, own)])
    wide = theirs.astype(float)
    expected = {"int8": wide, "uint8": wide - 128, "float32": wide / 0.5 + 3}[own]
    model = load_built(b, result)
    build = nnkiln.compile(model, "portable", input_type=wanted, output_type=wanted)
    (actual,) = Interpreter(build.model.graph).run([in_type(stored, wanted)])
    np.testing.assert_array_equal(actual, in_type(expected, wanted, 0.5, 3), strict=True)
    assert len(operators(build)) == (1 if wanted == "int8" else 3)
    names = [[t.name for t in (*each.inputs, *each.outputs)] for each in (model, build.model)]
    assert names[0] == names[1]


def test_a_change_of_sign_folds_into_a_neighbour_that_rescales():
    b = Builder()
    x = b.quantize(b.input((1, 64), scale=0.3, zero_point=9), scale=0.4, zero_point=-20)
    b.quantize(b.dense(x, 64, scale=1.0), scale=0.6, zero_point=5)
    (stored,) = b.random_inputs()
    (expected,) = tflite_micro(b.tflite(), [stored])
    build = nnkiln.compile(load_built(b), "portable", input_type="uint8", output_type="uint8")
    assert len(operators(build)) == 3 and build.model.inputs[0].zero_point == 137
    with build.open() as device:
        (actual,) = device.run(in_type(stored, "uint8"))
    np.testing.assert_array_equal(actual, in_type(expected, "uint8"), strict=True)


@pytest.mark.parametrize("channels", [1, 3, 6])
def test_channels_last_cancels_an_onnx_model_s_transposition(tmp_path, channels):
    s = Sketch()
    x = s.Mul(s.Sub(s.input(1, channels, 6, 6), s.random(channels, 1, 1)), 0.5)
    s.Flatten(s.GlobalMaxPool(s.Conv(x, s.random(4, channels, 3, 3))))
    onnx.save(s.model(), tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    (expected,) = session.run(None, {session.get_inputs()[0].name: s.sample[0]})
    model = nnkiln.load(tmp_path / "net.onnx")
    build = nnkiln.compile(model, "portable", input_layout="nhwc")
    assert "TRANSPOSE" not in operators(build)
    (actual,) = Interpreter(build.model.graph).run([s.sample[0].transpose(0, 2, 3, 1)])
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert nnkiln.compile(model, "portable", input_layout="nchw").model.graph is model.graph


def test_an_image_that_no_convolution_reads_is_known_by_its_shape():
    b = Builder()
    b.dense(b.reshape(b.input((1, 6, 5, 3)), (1, 90)), 4)
    build = nnkiln.compile(load_built(b), "portable", input_layout="nchw")
    (image,) = b.random_inputs()
    (actual,) = Interpreter(build.model.graph).run([image.transpose(0, 3, 1, 2)])
    np.testing.assert_array_equal(actual, tflite_micro(b.tflite(), [image])[0])


def test_st_s_spellings_give_a_tflite_model_planar_bytes_and_float_results(tmp_path):
    b, result = wrapped("int8")
    (stored,) = b.random_inputs()
    (tmp_path / "net.tflite").write_bytes(b.tflite(result))
    np.save(tmp_path / "x.npy", in_type(stored, "uint8").transpose(0, 3, 1, 2))
    options = "--input-data-type uint8 --output-data-type float32 --inputs-ch-position chfirst"
    files = [str(tmp_path / each) for each in ("net.tflite", "x.npy", "y.npz")]
    with pytest.raises(SystemExit, match="0"):
        main(["run", files[0], "-i", files[1], "-o", files[2], "--groups=1", *options.split()])
    (expected,) = tflite_micro(b.tflite(result), [stored])
    np.testing.assert_array_equal(
        np.load(files[2])["output0"], in_type(expected, "float32", 0.5, 3)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_type": "int8"}, r"Layer 0 \(TANH\) reads its floats"),
        ({"output_type": "uint8"}, r"Layer 0 \(TANH\) computes it in floats"),
        ({"input_layout": "nchw"}, "cannot tell which axis"),
        ({"input_type": "int4"}, "--input-type cannot be 'int4'"),
    ],
)
def test_an_edge_that_cannot_change_is_refused(tmp_path, options, message):
    s = Sketch()
    s.Tanh(s.input(1, 3, 3, 3))
    onnx.save(s.model(), tmp_path / "net.onnx")
    with pytest.raises(nnkiln.InputError, match=message):
        nnkiln.compile(nnkiln.load(tmp_path / "net.onnx"), "portable", **options)


def test_a_float_edge_that_sets_the_peak_is_named_with_the_option_that_helps():
    b = Builder()
    b.dequantize(
        b.max_pool(b.conv(b.quantize(b.input((1, 32, 32, 3), dtype="float32")), 4, stride=2))
    )
    build = nnkiln.compile(load_built(b), "portable")
    (notice,) = build.model.notices
    assert "float input sets the RAM peak" in notice and "--input-type int8" in notice
    smaller = nnkiln.compile(load_built(b), "portable", input_type="int8")
    assert 2 * smaller.program.arena_bytes < build.program.arena_bytes
    assert not smaller.model.notices
