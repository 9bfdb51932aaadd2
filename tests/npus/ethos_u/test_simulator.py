import contextlib
from itertools import product

import numpy as np
import pytest

from nnkiln.backend.partition import offload
from nnkiln.execute.stimuli import random_samples
from nnkiln.ir import ops
from nnkiln.npus.ethos_u.simulator import Simulator
from nnkiln.npus.ethos_u.stream import StreamError
from nnkiln.support.options import Options
from tests.support.builder import Builder
from tests.support.compiled import assert_close_enough
from tests.support.corpus import corpus_path
from tests.support.npus import load
from tests.support.oracles import tflite_micro

BOTH = ["ethos-u55-128", "ethos-u65-256"]
SWEPT = [
    pytest.param(npu, marks=pytest.mark.sweep) for npu in ("ethos-u55-64", "ethos-u55-256", *BOTH)
]
HEADER_WORDS = 8


def assert_simulated_exactly(model_bytes, npu, **options):
    graph = load(model_bytes).graph
    partition = offload(graph, Options(npu=npu, **options))
    assert not partition.refusals
    interpreter = ops.Interpreter(partition.graph)
    for sample in random_samples(graph, 2):
        assert_close_enough(interpreter.run(sample), tflite_micro(model_bytes, sample))


@pytest.mark.parametrize("npu", ["ethos-u55-32", "ethos-u65-512", *SWEPT])
def test_each_kind_of_layer_equals_tflite_micro(npu):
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
    assert_simulated_exactly(b.tflite(*outputs), npu)


@pytest.mark.sweep
@pytest.mark.parametrize(("npu", "optimize"), list(product(BOTH, ("speed", "ram"))))
def test_mobilenet_v2_equals_tflite_micro(npu, optimize):
    path = corpus_path("models/tflm/mobilenet_v2_quantized_1x3x224x224.tflite")
    assert_simulated_exactly(path.read_bytes(), npu, optimize=optimize)


@pytest.fixture(scope="module")
def job():
    b = Builder()
    b.add(b.max_pool(b.conv(b.input((1, 8, 8, 4)), 8)), b.constant((8,)))
    return offload(load(b.tflite()).graph, Options(npu=BOTH[0])).jobs[0][0]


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


@pytest.mark.parametrize("count", [8, pytest.param(150, marks=pytest.mark.sweep)])
def test_a_stream_with_a_flipped_bit_runs_or_is_refused(job, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        payload = bytearray(job.payload)
        payload[rng.integers(len(payload))] ^= 1 << rng.integers(8)
        with contextlib.suppress(StreamError):
            run(job, bytes(payload))
