"""Layers that only decode scores stay as they are, behind the quantized rest."""

import numpy as np
import pytest
from PIL import Image

import nnkiln
from nnkiln.apps.samples import read_samples
from nnkiln.apps.vision.answers import detections
from nnkiln.apps.vision.task import prepare_task
from nnkiln.ir.ops import Interpreter
from tests.formats.caffe.networks import ssd
from tests.support import tidl
from tests.support.caffe import saved
from tests.support.corpus import corpus_path
from tests.support.oracles import litert_reference


def quantized(model, samples, folder):
    nnkiln.quantize(model, samples).save(folder / "model.tflite")
    result = nnkiln.load(folder / "model.tflite")
    weighted = [node for node in result.graph.nodes if node.op.macs(node)]
    assert weighted and all(node.output.dtype == np.int8 for node in weighted)
    return result


def test_a_tidl_network_keeps_its_bytes_and_its_order_of_colours(tmp_path):
    model = nnkiln.load(tidl.small_classifier().save(tmp_path))
    samples = np.random.default_rng(0).integers(0, 256, (16, 1, 1, 3, 8, 8)).astype(np.uint8)
    result = quantized(model, [tuple(each) for each in samples], tmp_path)
    (ours,), (real,) = (Interpreter(each.graph).run(samples[0]) for each in (result, model))
    assert ours.dtype == np.uint8 and np.abs(ours.astype(int) - real).max() <= 8

    Image.new("RGB", (8, 8), (10, 20, 30)).save(tmp_path / "flat.png")
    for order, planes in ((None, [30, 20, 10]), ("rgb", [10, 20, 30])):
        graph = nnkiln.load(result.path, channel_order=order).graph
        feeding = prepare_task(result.path, graph, "classify").feeding
        ((read,),) = read_samples(tmp_path / "flat.png", graph)
        for stored in (read, feeding.feed(Image.open(tmp_path / "flat.png"))[0]):
            assert stored[0, :, 0, 0].tolist() == planes


def test_a_segmenter_picks_its_classes_from_integers(tmp_path):
    n = tidl.Network()
    x = n.layer(tidl.DATA, [], (1, 3, 6, 6), scale=255)
    x = n.layer(tidl.CONVOLUTION, [x], (1, 4, 6, 6), tidl.convolution_words(3, 4, 1))
    n.weights(4, 3, 1, 1)
    n.layer(tidl.DATA, [n.layer(tidl.ARG_MAX, [x], (1, 1, 6, 6))], None)
    model = nnkiln.load(n.save(tmp_path))
    sample = (n.rng.integers(0, 256, (1, 3, 6, 6)).astype(np.uint8),)
    result = quantized(model, [sample], tmp_path)
    (best,) = (node for node in result.graph.nodes if node.op.name == "ARG_MAX")
    (ours,), (real,) = (Interpreter(each.graph).run(sample) for each in (result, model))
    assert best.inputs[0].dtype == np.int8 and ours.dtype == np.uint8
    assert np.mean(ours == real) > 0.9


def test_a_quantized_ssd_lists_what_litert_lists(tmp_path):
    samples = np.random.default_rng(0).normal(size=(16, 1, 1, 4, 9, 11)).astype(np.float32)
    model = nnkiln.load(saved(tmp_path, *ssd(keep=5)))
    result = quantized(model, [tuple(each) for each in samples], tmp_path)
    stored = np.random.default_rng(1).integers(-40, 40, (1, 4, 9, 11)).astype(np.int8)
    (ours,) = Interpreter(result.graph).run([stored])
    (expected,) = litert_reference(result.path.read_bytes(), [stored])
    assert (ours[..., 2] > 0.2).all()
    np.testing.assert_allclose(ours, expected, 0, 1e-4)


@pytest.mark.sweep
def test_jdetnet_finds_parked_cars_before_and_after_quantizing(tmp_path):
    model = nnkiln.load(corpus_path("cases/tidl/tidl_config_jdetnet.txt"))
    photograph = corpus_path("cases/tidl/pexels-photo-972355.jpeg")
    for each in (model, quantized(model, photograph, tmp_path)):
        task = prepare_task(each.path, each.graph, "detect")
        outputs = Interpreter(each.graph).run([task.feeding.feed(Image.open(photograph))[0]])
        found = detections(task.decoder, outputs, 0.5, 0.45, 20)
        # TI's list of objects has vehicles as class 3. They stand in the picture's lower half.
        assert len(found) >= 5 and all(box.index == 3 and box.box[1] > 160 for box in found)
