import numpy as np
import pytest

from nnkiln.formats import read_model
from nnkiln.ir.ops import Interpreter
from tests.support.agreement import assert_meaning_agrees, assert_same_arrays
from tests.support.builder import Builder, random_value
from tests.support.corpus import corpus_path
from tests.support.oracles import tflite_micro


@pytest.mark.parametrize(
    "name",
    [
        "mlperf/ad01_int8",
        "mlperf/kws_dscnn_int8",
        "mlperf/resnet8_cifar10_int8",
        "mlperf/streaming_wakeword_int8",
        "mlperf/vww96_int8",
        "nxp/cifarnet_quant_int8",
        "nxp/ds_cnn_s",
        "nxp/mobilenet_v1_0.25_128_quant_int8",
        "tflm/micro_speech_quantized",
        "tflm/mobilenet_v2_quantized_1x3x224x224",
        "vision/blazeface_front_128_int8",
    ],
)
def test_real_models_equal_tflite_micro(name):
    path = corpus_path(f"models/{name}.tflite")
    graph = read_model(path)
    rng = np.random.default_rng(0)
    for _ in range(2):
        inputs = [random_value(rng, tensor) for tensor in graph.inputs]
        assert_same_arrays(Interpreter(graph).run(inputs), tflite_micro(path.read_bytes(), inputs))


def test_an_output_that_a_later_layer_reads_is_kept():
    b = Builder()
    x = b.input((1, 4, 4, 3))
    y = b.conv(x, 3)
    assert_meaning_agrees(b, b.add(x, b.depthwise(y)), y)


def test_trace_gives_every_layer_in_order():
    b = Builder()
    x = b.input((1, 4, 4, 3))
    y = b.conv(x, 3)
    z = b.mean(y)
    inputs = b.random_inputs()
    trace = Interpreter(b.graph()).trace(inputs)
    assert list(trace) == [x, y, z]
    assert_same_arrays(trace.values(), (*inputs, *tflite_micro(b.tflite(y, z), inputs)))


def test_an_input_of_the_wrong_type_is_refused():
    b = Builder()
    b.dense(b.input((1, 4)), 2)
    with pytest.raises(ValueError, match=r"must be int8 \(1, 4\), not float64"):
        Interpreter(b.graph()).run([np.zeros((1, 4))])
