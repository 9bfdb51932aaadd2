"""Each push gives what TFLite Micro gives for the whole window."""

import re
import subprocess

import numpy as np
import pytest

import nnkiln
from nnkiln.ir.ops import Interpreter
from nnkiln.passes import canonicalize
from nnkiln.passes.streaming import compute_increments, over_window
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder, random_value
from tests.support.compiled import assert_close_enough, load_built
from tests.support.corpus import corpus_path
from tests.support.draws import Draws
from tests.support.oracles import tflite_micro
from tests.support.targets import TUNED, quick_on_m4
from tests.support.typed_layers import TypedBuilder


def assert_pushes_agree(run, data, windows, hops):
    """Push until every ring has gone round, starting from a window of zeros."""
    rng = np.random.default_rng(0)
    values = [np.full(each.shape, each.zero_point, each.dtype) for each in windows]
    for _ in range(max(w.size // h.size for w, h in zip(windows, hops, strict=True)) + 4):
        new = [random_value(rng, each) for each in hops]
        for index, (window, part) in enumerate(zip(values, new, strict=True)):
            axis = int(np.argmax(np.not_equal(window.shape, part.shape)))
            joined = np.concatenate([window, part], axis)
            values[index] = joined.take(range(-window.shape[axis], 0), axis)
        assert_close_enough(run(*new), tflite_micro(data, values))


def assert_streams(b, *outputs, hop, target="cortex-m4", **options):
    model = load_built(b, *outputs)
    build = nnkiln.compile(model, target, stream=hop, cflags="-Wall -Wextra -Werror", **options)
    with build.open() as device:
        assert_pushes_agree(device.run, b.tflite(*outputs), model.inputs, build.model.inputs)
    return build


def random_stream(seed):
    """A graph, and a hop of one to three times the least that its strides allow."""
    draws = Draws(seed)
    outputs = draws.graph(layers=draws.between(2, 6))
    graph, least = draws.builder.graph(*outputs), 1
    try:
        compute_increments(canonicalize(over_window(graph, 1)))
    except nnkiln.InputError as error:
        least = int(re.search(r"multiples of (\d+)", str(error))[1])
    hop = least * draws.between(1, 3)
    return draws.builder, outputs, hop if hop <= 12 else least


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 80), marks=pytest.mark.sweep)], ids=str
)
def test_the_increments_mean_what_the_whole_does(seeds):
    for seed in seeds:
        b, outputs, hop = random_stream(seed)
        graph = b.graph(*outputs)
        increments = compute_increments(canonicalize(over_window(graph, hop)))
        interpreter = Interpreter(increments)
        assert_pushes_agree(
            lambda *new, each=interpreter: each.run(new),
            b.tflite(*outputs),
            graph.inputs,
            increments.inputs,
        )


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.sweep) for seed in [2])]
)
@pytest.mark.parametrize("target", quick_on_m4(portable=True))
def test_random_graphs_stream_exactly(target, seed):
    b, outputs, hop = random_stream(1000 + 10 * ("portable", *TUNED).index(target) + seed)
    assert_streams(b, *outputs, hop=hop, target=target, optimize=("speed", "ram")[seed % 2])


def executed_macs(build):
    return sum(step.macs for step in build.program.steps)


def test_a_causal_network_that_ends_in_its_last_step_computes_one_step_a_layer():
    b = Builder()
    x = b.input((1, 1, 40, 6))
    for dilation in (1, 2, 4):
        padded = b.pad(x, ((0, 0), (0, 0), (2 * dilation, 0), (0, 0)))
        gate, value = b.split(
            b.conv(padded, 12, (1, 3), dilation=(1, dilation), padding="valid"), 2
        )
        x = b.add(x, b.mul(b.logistic(gate), value))
    b.dense(b.slice(x, np.s_[:, :, -1]), 3)
    assert executed_macs(assert_streams(b, hop=1)) == 3 * (12 * 3 * 6) + 6 * 3


def test_only_the_rows_that_padding_reaches_are_computed_again():
    b = Builder()
    b.mean(b.conv(b.conv(b.input((1, 30, 5, 3)), 4), 4))
    build = assert_streams(b, hop=2)
    # Each end has one such row after the first layer, and two after the second.
    # The first layer's oldest row is a step of its own, so its upper nine weights are dropped.
    assert executed_macs(build) == 5 * 4 * ((2 + 2) * 27 - 9 + (2 + 4) * 36)
    assert build.verify(count=20).passed


def test_a_flat_or_planar_float_input_has_only_its_new_steps_converted():
    for shape, arrange, new in (
        ((1, 120), lambda b, x: b.reshape(x, (1, 24, 5, 1)), (1, 10)),
        ((1, 3, 24, 1), lambda b, x: b.transpose(x, (0, 2, 3, 1)), (1, 3, 2, 1)),
    ):
        b = Builder()
        b.conv(arrange(b, b.quantize(b.input(shape, dtype=np.dtype(np.float32)))), 4, stride=2)
        build = assert_streams(b, hop=2)
        assert build.model.inputs[0].shape == new
        converted = [
            t.step.output.size for t in build.program.plan.tasks if t.step.node.layers == (0,)
        ]
        assert converted == [np.prod(new)]


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_wider_types_stream(dtype):
    b = TypedBuilder()
    b.max_pool(b.depthwise(b.conv(b.image((1, 20, 1, 3), dtype), 5)), (3, 1), stride=1)
    assert_streams(b, hop=1)


def test_a_model_with_nothing_to_slide_still_takes_hops():
    b = Builder()
    b.dense(b.input((1, 12, 4)), 3)
    assert "saves no work" in assert_streams(b, hop=5).model.notices[0]


@pytest.mark.parametrize(
    ("hop", "message"),
    [
        (2, r"Layer 1 \(MAX_POOL_2D .* every 6 of the input.\n.*multiples of 6"),
        (0, "at least one"),
        (42, "has 36 time steps"),
    ],
)
def test_an_unsuitable_hop_is_refused(hop, message):
    b = Builder()
    pooled = b.max_pool(b.conv(b.input((1, 36, 1, 2)), 4, stride=2), (3, 1))
    b.average_pool(pooled, (6, 1))
    with pytest.raises(nnkiln.InputError, match=message):
        nnkiln.compile(load_built(b), stream=hop)


_MAIN = """
#include <stdio.h>
#include "net.h"
int main(void) {
    static net_arena arena;
    net_context net;
    net_input0_t steps[NET_INPUT0_ELEMENTS];
    if (NET_HOP != 2 || net_init(&net, &arena)) return 1;
    while (fread(steps, sizeof steps, 1, stdin) == 1) {
        if (net_push(&net, steps)) return 2;
        fwrite(net_output0(&net), NET_OUTPUT0_BYTES, 1, stdout);
    }
    return 0;
}
"""


@pytest.mark.parametrize("user_inputs", [False, True])
def test_firmware_pushes_its_own_arrays(tmp_path, user_inputs):
    b = Builder()
    b.dense(b.conv(b.input((1, 10, 1, 4)), 4), 3)
    options = {"name": "net", "stream": 2, "user_inputs": user_inputs}
    nnkiln.compile(load_built(b), "portable", **options).save(tmp_path)
    (tmp_path / "main.c").write_text(_MAIN)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined"]
    subprocess.run([need("gcc"), *flags, *tmp_path.glob("*.c"), "-o", tmp_path / "app"], check=True)
    signal = np.random.default_rng(0).integers(-128, 128, (1, 30, 1, 4), np.int8)
    done = subprocess.run(tmp_path / "app", input=signal.tobytes(), capture_output=True, check=True)
    assert done.stdout[-3:] == tflite_micro(b.tflite(), [signal[:, -10:]])[0].tobytes()


def test_a_push_of_the_wake_word_model_costs_under_15_percent_of_a_run():
    model = nnkiln.load(corpus_path("models/mlperf/streaming_wakeword_int8.tflite"))
    whole, push = (
        nnkiln.compile(model, "cortex-m4", cc=need(ARM_GCC), stream=h) for h in (None, 1)
    )
    with push.open() as device:
        assert_pushes_agree(device.run, model.path.read_bytes(), model.inputs, push.model.inputs)
    assert push.profile().instructions <= 0.15 * whole.profile().instructions


@pytest.mark.parametrize(
    ("name", "hop", "target"),
    [("tinpu_cnn_w4a8", 32, "cortex-m4"), ("tinpu_dwsep_w8a8", 4, "c28x")],
)
def test_ti_s_models_stream_and_normalize_only_new_samples(name, hop, target):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = nnkiln.load(corpus_path(f"models/ti/{name}.onnx"))
    (whole,), build = model.inputs, nnkiln.compile(model, target, stream=hop)
    steps = (task.step for task in build.program.plan.tasks)
    normalized = [step.output.size for step in steps if step.op.name == "normalize"]
    assert normalized == [whole.shape[1] * hop]

    signal = np.random.default_rng(0).normal(0, 2, (*whole.shape[:2], 192, 1)).astype(np.float32)
    with build.open() as device:
        *_, last = [device.run(part) for part in np.split(signal, 192 // hop, 2)]
    expected = onnxruntime.InferenceSession(model.path).run(None, {whole.name: signal[:, :, -128:]})
    np.testing.assert_array_equal(last, expected)
