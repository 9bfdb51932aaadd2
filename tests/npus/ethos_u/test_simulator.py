import contextlib
from functools import cache
from itertools import permutations, product

import numpy as np
import pytest

from nnkiln.backend.partition import offload
from nnkiln.execute.stimuli import random_samples
from nnkiln.ir import ops
from nnkiln.ir.ops.functions import Call
from nnkiln.ir.ops.reduction_formulas import REDUCTIONS
from nnkiln.npus.ethos_u.simulator import Simulator
from nnkiln.npus.ethos_u.stream import StreamError
from nnkiln.support.options import Options
from tests.support.builder import Builder
from tests.support.cases import fed, fixed, tensor
from tests.support.compiled import assert_close_enough
from tests.support.corpus import corpus_path
from tests.support.npus import load
from tests.support.oracles import tflite_micro
from tests.support.sweeps import quick
from tests.support.typed_layers import TypedBuilder

BOTH = ["ethos-u55-128", "ethos-u65-256"]
EARLIER = ["ethos-u55-32", "ethos-u55-64", "ethos-u55-256", "ethos-u65-512", *BOTH]
U85 = [f"ethos-u85-{macs}" for macs in (128, 256, 512, 1024, 2048)]
MLPERF = ["ad01", "kws_dscnn", "resnet8_cifar10", "streaming_wakeword", "vww96"]
HEADER_WORDS = 8


def assert_simulated_exactly(model_bytes, npu, **options):
    graph = load(model_bytes).graph
    partition = offload(graph, Options(npu=npu, **options))
    assert not partition.refusals
    interpreter = ops.Interpreter(partition.graph)
    for sample in random_samples(graph, 2):
        assert_close_enough(interpreter.run(sample), tflite_micro(model_bytes, sample))


def twenty_layers():
    b = Builder(seed=5)
    x, y = b.input((1, 9, 10, 18)), b.input((1, 9, 10, 18))
    outputs = (
        b.conv(x, 19, 5, stride=2, activation="relu6"),
        b.conv(b.slice(x, np.s_[..., :3]), 5, (9, 2)),
        b.conv(x, 8, dilation=2),
        b.depthwise(x, 5, multiplier=2),
        b.dense(x, 7),
        b.add(x, y),
        b.sub(b.constant((18,)), x),
        b.mul(x, b.constant((1,))),
        b.function("PRELU", x, b.constant((18,))),
        b.function("HARD_SWISH", x),
        b.logistic(x),
        b.average_pool(x, 3, stride=1, padding="same"),
        b.average_pool(x, (9, 10)),
        b.max_pool(x, 3, stride=2, padding="same"),
        b.mean(x),
        b.softmax(x),
        b.transpose(x, (0, 3, 1, 2)),
        b.pad(x, ((0, 0), (1, 2), (0, 1), (2, 0))),
        b.concat([x, y]),
        *b._keep_scale(ops.ResizeNearest((18, 20)), (x,), None),
    )
    return b.tflite(*outputs)


@pytest.mark.parametrize("npu", quick([*EARLIER, *U85], "ethos-u65-512", "ethos-u85-512"))
def test_each_kind_of_layer_equals_tflite_micro(npu):
    assert_simulated_exactly(twenty_layers(), npu)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("npu", "optimize"), [*product(BOTH, ("speed", "ram")), *product(U85, ["speed"])]
)
def test_mobilenet_v2_equals_tflite_micro(npu, optimize):
    path = corpus_path("models/tflm/mobilenet_v2_quantized_1x3x224x224.tflite")
    assert_simulated_exactly(path.read_bytes(), npu, optimize=optimize)


@cache
def job_for(npu):
    b = Builder()
    b.add(b.max_pool(b.conv(b.input((1, 8, 8, 4)), 8)), b.constant((8,)))
    return offload(load(b.tflite()).graph, Options(npu=npu)).jobs[0][0]


@pytest.fixture
def job():
    return job_for(BOTH[0])


def run(job, payload=None, constants=None, workspace_bytes=None):
    regions = [np.frombuffer(constants or job.constants, np.uint8)]
    regions.append(np.zeros(workspace_bytes or job.workspace.nbytes, np.uint8))
    Simulator(payload or job.payload).run(regions)


def inserted(job, word):
    """The payload with one more command before the first convolution."""
    words = np.frombuffer(job.payload, "<u4").tolist()
    words[HEADER_WORDS - 1] += 1 << 16
    words.insert(words.index(0x002, HEADER_WORDS), word)
    return np.array(words, "<u4").tobytes()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        (0x3AB, "unknown command 0x03ab"),
        (0x125 | 3 << 16, "built-in tanh, which the simulator does not model"),
        (0x11F | 5 << 16, "outside region 5, which has 0"),
        (0x11F, "writes to the constants"),
        (0x000, "before its end"),
    ],
)
def test_a_command_that_is_not_modelled_or_not_sound_is_refused(job, word, message):
    with pytest.raises(StreamError, match=message):
        run(job, inserted(job, word))


def test_access_outside_a_region_is_caught(job):
    with pytest.raises(StreamError, match="outside region 1, which has 100"):
        run(job, workspace_bytes=100)
    with pytest.raises(StreamError, match="outside region 0, which has 16"):
        run(job, constants=job.constants[:16])


def test_damaged_weights_do_not_end_the_process(job):
    with pytest.raises(StreamError, match="weights"):
        run(job, constants=bytes([0x5A]) * len(job.constants))


@pytest.mark.parametrize("npu", [BOTH[0], U85[2]])
@pytest.mark.parametrize("count", [8, pytest.param(400, marks=pytest.mark.sweep)])
def test_a_stream_with_a_flipped_bit_runs_or_is_refused(npu, count):
    rng, job = np.random.default_rng(0), job_for(npu)
    for _ in range(count):
        payload = bytearray(job.payload)
        payload[rng.integers(len(payload))] ^= 1 << rng.integers(8)
        with contextlib.suppress(StreamError):
            run(job, bytes(payload))


def u85_layers():
    """What only the U85 takes, and weights that it stores in each of its formats."""
    b = TypedBuilder(seed=6)
    x, deep, wide = (
        b.input((1, 9, 10, 18)),
        b.input((1, 6, 6, 160)),
        b.image((1, 9, 10, 18), "int16"),
    )
    long = b.input((1, 70, 70, 2))

    def conv(source, weights):
        window = ops.Window(*[ops.Axis(weights.shape[1])] * 2)
        return Builder._weighted(
            b, ops.Conv2D(window, 1, None, None), source, weights.shape, 0, weights=weights
        )

    rows = fixed(fed([3, 0, 8, 3], "int32"))
    pairs = fixed(fed([[3, 0, 1], [8, 3, 2]], "int32"))
    index = tensor((1, 9, 10), "int32")
    arg_max = REDUCTIONS["ARG_MAX"](Call((x,), index), 18)
    outputs = (
        b.matmul(x, b.input((1, 9, 18, 7))),
        b.node(ops.AlongAxes("ARG_MAX", arg_max, (3,)), (x,), index),
        *(b.transpose(x, (0, *axes)) for axes in list(permutations((1, 2, 3)))[1:]),
        *b._keep_scale(ops.Gather(0), (b.input((9, 5, 3)), rows), None),
        *b._keep_scale(ops.Gather(1, 1), (b.input((2, 9, 3)), pairs), None),
        b.conv(x, 8, 5, stride=4),
        b.conv(long, 2, (66, 3), padding="valid"),
        b.max_pool(long, (66, 2)),
        b.transposed(x, 5, 3, 2, (18, 20)),
        *b._keep_scale(ops.ResizeBilinear((18, 40), False, True), (x,), None),
        *b._keep_scale(ops.ResizeNearest((13, 7), True), (x,), None),
        b.function("LEAKY_RELU", x, parameter=0.2),
        b.function("MAXIMUM", x, x, scale=x.scale, zero_point=x.zero_point),
        b.conv(wide, 19, 3),
        b.conv(b.image((1, 9, 10, 3), "int16"), 19, 3, stride=2),
        b.depthwise(wide, 5),
        conv(deep, b.rng.integers(-127, 128, (70, 1, 1, 160)) * np.resize([1, 0, 0, 1], 160)),
        conv(
            b.input((1, 9, 9, 8)), b.rng.integers(-127, 128, (40, 3, 3, 8)) * np.resize([0, 1], 8)
        ),
        conv(deep, b.rng.integers(-2, 2, (64, 3, 3, 160))),
        conv(deep, b.rng.integers(-8, 8, (64, 1, 1, 160))),
        conv(deep, b.rng.integers(-127, 128, (64, 3, 3, 160))),
    )
    return b.tflite(*outputs)


@pytest.mark.parametrize("npu", quick(U85))
def test_what_only_the_u85_takes_equals_tflite_micro(npu):
    assert_simulated_exactly(u85_layers(), npu)


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "npu"), list(product(MLPERF, U85)))
def test_the_u85_takes_all_of_mlperf_exactly(name, npu):
    assert_simulated_exactly(corpus_path(f"models/mlperf/{name}_int8.tflite").read_bytes(), npu)
