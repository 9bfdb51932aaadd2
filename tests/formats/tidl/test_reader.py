"""TIDL's binaries: against TI's reference outputs, and layer by layer against onnxruntime."""

import shutil

import numpy as np
import pytest

import nnkiln
from nnkiln.ir.ops import Interpreter
from nnkiln.runtime import Configuration, DeviceType, ExecutionObjectPipeline, Executor
from tests.support import tidl
from tests.support.corpus import corpus_path
from tests.support.onnx_models import Sketch, assert_same_outputs, onnxruntime_outputs


def case(name):
    return corpus_path(f"cases/tidl/{name}")


def run(model, data):
    (image,) = model.inputs
    return Interpreter(model.graph).run([data.view(image.dtype).reshape(image.shape)])[0]


@pytest.mark.parametrize(
    ("name", "picture"), [("j11_v2", "0_224x224"), ("j11_controlLayers", "3_32x32")]
)
def test_a_classifier_is_within_8_of_tis_output(name, picture):
    model = nnkiln.load(case(f"tidl_config_{name}.txt"))
    scores = run(model, np.fromfile(case(f"preproc_{picture}.y"), np.uint8))
    expected = np.fromfile(case(f"{name}_ref.bin"), np.uint8)
    assert scores.dtype == np.uint8 and scores.argmax() == expected.argmax()
    assert np.abs(scores.ravel().astype(int) - expected).max() <= 8


@pytest.mark.parametrize("before_1_3", [False, True])
def test_lenet_reads_tis_digits(before_1_3, tmp_path):
    network = case("tidl_net_mnist_lenet.bin")
    if before_1_3:
        words = np.fromfile(network, "<i4")
        network = tmp_path / "old.bin"
        np.hstack([words[:8], words[7:8], *words[8:].reshape(256, 473)[:, :472]]).tofile(network)
    model = nnkiln.load(network, parameters=case("tidl_param_mnist_lenet.bin"))
    digits = np.fromfile(case("digits10_images_28x28.y"), np.uint8).reshape(10, -1)
    found = [run(model, np.pad(digit, (0, 784))).argmax() for digit in digits]
    assert found == np.fromfile(case("digits10_labels_10x1.y"), np.uint8).tolist()


@pytest.mark.parametrize("weight_bytes", [1, 2])
def test_a_network_from_tensorflow_agrees_with_onnxruntime(weight_bytes, tmp_path):
    """Signed inputs, strides that start as SAME's do, and ReLU6."""
    n, s = tidl.Network(weight_bytes, centred=True), Sketch()
    pixels = n.rng.integers(-128, 128, (1, 3, 12, 12)).astype(np.int8)
    x = n.layer(tidl.DATA, [], pixels.shape, element_type=1, scale=255 * 8)
    words = tidl.convolution_words(3, 4, 3, 2, 1) | {26: 1, 28: 1, 49: 2}
    x = n.layer(tidl.CONVOLUTION, [x], (1, 4, 6, 6), words)
    same = {"auto_pad": "SAME_UPPER", "strides": [2, 2]}
    real = pixels.astype(np.float32) / 8
    y = s.Clip(s.Conv(s.input(value=real), n.weights(4, 3, 3, 3), n.biases(4), **same), 0.0, 6.0)
    n.layer(tidl.DATA, [n.layer(tidl.POOLING, [x], (1, 4, 3, 3), {1: (1, 3, 3, 2, 2, 1, 1)})], None)
    y = s.AveragePool(y, kernel_shape=[3, 3], **same)
    model = nnkiln.load(n.save(tmp_path))
    assert_same_outputs([run(model, pixels)], onnxruntime_outputs(s.model(y), [real]))
    assert not model.inputs[0].bgr and "float32" in model.notices[0]


def test_a_segmenter_agrees_with_onnxruntime(tmp_path):
    n, s = tidl.Network(), Sketch()
    pixels = n.rng.integers(0, 256, (1, 3, 5, 6)).astype(np.uint8)
    x = n.layer(tidl.DATA, [], pixels.shape, scale=255)
    x = n.layer(
        tidl.BATCH_NORM, [x], pixels.shape, {8: (3, 256), 12: (65536, 128), 22: (256, 128, 1)}
    )
    y = s.Mul(s.input(value=pixels.astype(np.float32)), n.weights(3, 1, 1))
    y = s.PRelu(s.Add(y, 256 * n.biases(3)[:, None, None]), n.weights(3, 1, 1))
    x = n.layer(tidl.DECONVOLUTION, [x], (1, 4, 10, 12), tidl.convolution_words(3, 4, 4, 2, 1))
    taps = n.weights(4, 3, 4, 4)[..., ::-1, ::-1].swapaxes(0, 1).copy()
    y = s.ConvTranspose(y, taps, strides=[2, 2], pads=[1] * 4)
    n.layer(tidl.DATA, [n.layer(tidl.ARG_MAX, [x], (1, 1, 10, 12))], None)
    (expected,) = onnxruntime_outputs(s.model(s.ArgMax(y, axis=1)), [pixels.astype(np.float32)])
    classes = run(nnkiln.load(n.save(tmp_path)), pixels)
    assert classes.dtype == np.uint8 and len(np.unique(expected)) > 1
    np.testing.assert_array_equal(classes, expected)


def test_a_wrong_parameter_file_is_refused_with_both_sizes(tmp_path):
    n = tidl.small_classifier()
    network, size = n.save(tmp_path), len(n.parameters)
    for data in (n.parameters[:-7], n.parameters * 2, b""):
        (tmp_path / "other.bin").write_bytes(data)
        with pytest.raises(nnkiln.InputError, match=f"has {len(data):,} bytes.* need {size:,}"):
            nnkiln.load(network, parameters=tmp_path / "other.bin")
    with pytest.raises(nnkiln.InputError, match=f"(?s)absent.bin does not exist.*{size:,} bytes"):
        nnkiln.load(network, parameters=tmp_path / "absent.bin")
    network.write_bytes(network.read_bytes()[:1000])
    with pytest.raises(nnkiln.InputError, match=r"1,000 bytes.* has 484,384"):
        nnkiln.load(network)


def test_unsupported_layers_are_listed_together_and_can_be_cut_off(tmp_path):
    n = tidl.small_classifier()
    n.slots[[3, 6, 7], 50] = tidl.SCALE, 255, tidl.SCALE
    with pytest.raises(nnkiln.InputError, match=r"Scale: layers 3, 7\n  type 255: layer 6"):
        nnkiln.load(n.save(tmp_path))
    assert nnkiln.load(n.save(tmp_path), cut_outputs="tensor2").outputs[0].shape == (1, 8, 4, 4)


def configured(folder, *lines):
    """As TI writes it, with paths from a folder that is not there."""
    tidl.small_classifier().save(folder)
    paths = ['netBinFile = "../x/tidl_net_x.bin"', "paramsBinFile = ..\\x\\weights.bin"]
    shutil.move(folder / "tidl_param_x.bin", folder / "weights.bin")
    (folder / "config.txt").write_text("\r\n".join([*paths, *lines]), "utf-8-sig")
    return folder / "config.txt"


def test_a_configuration_is_a_model(tmp_path):
    assert nnkiln.load(configured(tmp_path, "inWidth = 8")).inputs[0].bgr
    assert not nnkiln.load(configured(tmp_path, "preProcType = 3")).inputs[0].bgr
    with pytest.raises(nnkiln.InputError, match=r"are \(0, 9, 0\)"):
        nnkiln.load(configured(tmp_path, "inWidth = 9"))


def test_the_runtime_takes_groups_from_the_network_and_its_configuration(tmp_path):
    configuration = Configuration()
    configuration.read_from_file(configured(tmp_path, "layerIndex2LayerGroupId = { {8, 2} }"))
    words = np.fromfile(tmp_path / "tidl_net_x.bin", "<i4")
    words[8 + 9 * 473 + 470] = 2
    words.tofile(tmp_path / "tidl_net_x.bin")
    pixels = np.random.default_rng(0).integers(0, 256, (1, 3, 8, 8)).astype(np.uint8)
    scores = np.zeros((1, 1, 1, 5), np.uint8)
    with (
        Executor(DeviceType.CPU, {0}, configuration, 1) as first,
        Executor(DeviceType.CPU, {0}, configuration, 2) as second,
    ):
        pipeline = ExecutionObjectPipeline([first[0], second[0]])
        pipeline.set_input_output_buffer(pixels, scores)
        pipeline.process_frame_start_async()
        pipeline.process_frame_wait()
    np.testing.assert_array_equal(scores, run(configuration.load(), pixels))
    assert abs(int(scores.sum()) - 255) <= 2
