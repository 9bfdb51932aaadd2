"""Caffe models agree with OpenCV 4, and bad ones are refused clearly."""

import re

import numpy as np
import pytest

import nnkiln
from nnkiln.ir.ops import Interpreter
from tests.formats.caffe.networks import DATA, LAYERS, ssd
from tests.support.caffe import caffemodel, layer, opencv, saved, seeded_blobs, source
from tests.support.corpus import corpus_path


def sample(model):
    return np.random.default_rng(0).normal(size=model.inputs[0].shape).astype(np.float32)


def run(model):
    return Interpreter(model.graph).run([sample(model)])


def assert_agrees(model, prototxt, weights):
    names = [each.name for each in model.outputs]
    expected = opencv(prototxt, weights, {model.inputs[0].name: sample(model)}, names)
    for name, ours, theirs in zip(names, run(model), expected, strict=True):
        tolerance = 1e-4 * max(1, np.abs(theirs).max())
        np.testing.assert_allclose(ours, theirs, 0, tolerance, err_msg=name, strict=True)


@pytest.mark.parametrize("name", ["mtcnn_det1", "mtcnn_det2", "ultraface_slim320"])
def test_a_real_model_agrees_with_opencv(name):
    path = corpus_path(f"cases/caffe/{name}.prototxt")
    assert_agrees(nnkiln.load(path), path, path.with_suffix(".caffemodel"))


@pytest.mark.parametrize(("name", "shape"), [("lenet", (1, 28, 28)), ("cifar10_m7", (3, 32, 32))])
def test_a_training_network_agrees_with_its_deployed_form(name, shape, tmp_path):
    path = corpus_path(f"cases/caffe/{name}_train_test.prototxt")
    layers = re.split(r"(?m)^(?=layer)", path.read_text())[1:]
    kept = [each for each in layers if '"label"' not in each]
    (tmp_path / "deploy.prototxt").write_text("".join([source("data", 1, *shape), *kept]))
    model = nnkiln.load(path)
    assert model.inputs[0].shape == (1, *shape)
    assert_agrees(model, tmp_path / "deploy.prototxt", path.with_name(f"{name}.caffemodel"))


@pytest.mark.parametrize("form", ["floats", "raw"])
def test_every_layer_agrees_with_opencv(form, tmp_path):
    path = saved(tmp_path, DATA, *LAYERS, form=form)
    assert_agrees(nnkiln.load(path), path, path.with_suffix(".caffemodel"))


def test_layers_that_opencv_lacks_follow_caffes_definitions(tmp_path):
    path = saved(
        tmp_path,
        DATA,
        layer("Bias", "bias", "data"),
        layer("ArgMax", "best", "data", argmax="axis: 1"),
        layer("Threshold", "above", "data", threshold="threshold: 0.5"),
        layer("Tile", "twice", "data", tile="axis: 2 tiles: 2"),
        layer("Clip", "clip", "data", clip="min: -1 max: 0.5"),
        layer("Log", "log", "data", log="base: 10 shift: 9"),
    )
    model, ((bias,),) = nnkiln.load(path), seeded_blobs(path).values()
    x = sample(model)
    expected = [x + bias[:, None, None], x.argmax(1)[None], x > 0.5, np.tile(x, (2, 1))]
    for ours, theirs in zip(run(model), [*expected, x.clip(-1, 0.5), np.log10(x + 9)], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(("top_k", "keep"), [(8, 30), (400, 10)])
def test_an_ssd_finds_what_opencv_finds(top_k, keep, tmp_path):
    path = saved(tmp_path, *ssd(top_k, keep))
    model = nnkiln.load(path)
    (expected,) = opencv(path, path.with_suffix(".caffemodel"), {"data": sample(model)}, ["found"])
    expected = expected[expected[..., 2] > 0]
    with nnkiln.compile(model, "portable").open() as device:
        for (rows,) in (run(model), device.run(sample(model))):
            assert rows.shape == (1, 1, keep, 7) and len(expected) > 4
            best_first = expected[np.argsort(-expected[:, 2])]
            np.testing.assert_allclose(rows[0, 0, : len(expected)], best_first, 0, 1e-4)
            assert (rows[0, 0, len(expected) :] == -1).all()


def test_the_first_form_of_layers_and_weights_agrees_with_opencv(tmp_path):
    path = tmp_path / "old.prototxt"
    path.write_text("""input: "data" input_dim: 1 input_dim: 3 input_dim: 6 input_dim: 6
        layers { name: "c" type: CONVOLUTION bottom: "data" top: "c" blobs_lr: 1
                 convolution_param { num_output: 2 kernel_size: 3 weight_filler { std: 1 } } }
        layers { name: "r" type: RELU bottom: "c" top: "c" }
        layers { name: "f" type: INNER_PRODUCT bottom: "c" top: "f"
                 inner_product_param { num_output: 3 } }""")
    (tmp_path / "any.caffemodel").write_bytes(caffemodel(seeded_blobs(path), "v1"))
    assert_agrees(nnkiln.load(path), path, tmp_path / "any.caffemodel")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = saved(tmp_path, DATA, *LAYERS[:2])
    clean, text = run(nnkiln.load(path)), path.read_bytes()
    for name in ("net.prototxt", "net.txt"):
        comment = "# 卷积 {\n".encode("gbk")
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + (comment + text).replace(b"\n", b"\r\n"))
        np.testing.assert_equal(run(nnkiln.load(tmp_path / name)), clean)
    path.write_text(text.decode(), "utf-16")
    with pytest.raises(nnkiln.InputError, match="Save it as UTF-8"):
        nnkiln.load(path)


def test_wrong_weights_are_refused_with_both_sizes(tmp_path):
    path = saved(tmp_path, DATA, LAYERS[0])
    weights, other = path.with_suffix(".caffemodel").read_bytes(), tmp_path / "other"
    for data, message in (
        (weights[:99], r"It has 99 bytes.\n  The layers need 148 weights: 592 bytes"),
        (
            caffemodel({"conv": [np.ones((4, 4, 1, 1))]}),
            r"144 numbers \(4,4,3,3\), and other has 16",
        ),
        (caffemodel({"else": [np.ones(4)]}), r"144 numbers.* has 0 array\(s\) for 'conv'"),
        (b"version https://git-lfs.github.com", "git lfs pull"),
    ):
        other.write_bytes(data)
        with pytest.raises(nnkiln.InputError, match=message):
            nnkiln.load(path, parameters=other)
    path.with_suffix(".caffemodel").unlink()
    with pytest.raises(nnkiln.InputError, match=r"net.caffemodel does not exist\n.*592 bytes"):
        nnkiln.load(path)


def test_unsupported_layers_are_listed_together_and_can_be_cut_off(tmp_path):
    path = saved(tmp_path, DATA, LAYERS[0])
    more = [
        layer("Python", "a", "conv", python='module: "m"'),
        layer("Pooling", "b", "a", pooling="kernel_size: 2 strid: 2"),
        layer("ROIPooling", "c", "b", roi_pooling="pooled_w: 6"),
        layer("ReLU", "d", "c"),
    ]
    path.write_text("".join([DATA, LAYERS[0], *more]))
    listed = r"Python: layer 2 \('a'\)\n  Pooling with the field 'strid': layer 3.*\n  ROIPooling"
    with pytest.raises(nnkiln.InputError, match=listed):
        nnkiln.load(path)
    assert nnkiln.load(path, cut_outputs="conv").outputs[0].shape == (1, 4, 9, 11)
    tail = nnkiln.load(path, cut_inputs="c", input_shape="1,5")
    assert [(t.name, t.shape) for t in (*tail.inputs, *tail.outputs)] == [
        ("c", (1, 5)),
        ("d", (1, 5)),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DATA + 'layer { name: "a" \n type: ReLU }', r"not a valid .prototxt\n  Line 7, column"),
        ("layer {" + "a {" * 5000, "not a valid .prototxt"),
        ("base_lr: 0.1", "not a solver's"),
        ("#" * 2**22, "too large"),
        (DATA + layer("ReLU", "a", "b"), "it reads 'b', which no earlier layer writes"),
        (source("data", 1, 2**20, 2**20) + layer("ReLU", "a", "data"), "too large"),
        (layer("Data", "data") + layer("ReLU", "a", "data"), "--input-shape data=1,3,224,224"),
    ],
    ids=range(7),
)
def test_a_bad_prototxt_is_refused(text, message, tmp_path):
    (tmp_path / "net.prototxt").write_text(text)
    (tmp_path / "net.caffemodel").touch()
    with pytest.raises(nnkiln.InputError, match=message):
        nnkiln.load(tmp_path / "net.prototxt")
