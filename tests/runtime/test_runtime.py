"""Frames through TIDL's classes and through the simple form, against TFLite Micro."""

import io
import itertools
import signal
import threading
import tracemalloc
from functools import partial

import numpy as np
import pytest

import nnkiln
from nnkiln import runtime
from nnkiln.cli import main
from nnkiln.runtime import (
    Configuration,
    DeviceId,
    DeviceType,
    ExecutionObjectPipeline,
    Executor,
    process_frames,
    time_stamps,
)
from nnkiln.runtime.engines import NativeEngine
from tests.support.browser import evaluate
from tests.support.builder import Builder
from tests.support.oracles import tflite_micro
from tests.support.stateful import add_lstm
from tests.support.stored import StoredModel, load, micro_sequence

CPU = DeviceType.CPU

pytestmark = pytest.mark.skipif(Executor.get_num_devices(CPU) < 2, reason="needs two cores")


class Network:
    def __init__(self, folder):
        b = self.builder = Builder()
        self.skip = b.conv(b.input((1, 9, 7, 3)), 5)
        b.dense(b.add(self.skip, b.conv(self.skip, 5)), 7)
        self.path = folder / "net.tflite"
        self.path.write_bytes(b.tflite())
        self.frames = [b.random_inputs()[0] for _ in range(11)]
        self.expected = np.array([tflite_micro(b.tflite(), [each]) for each in self.frames])

    def configuration(self, **fields):
        return Configuration(self.path, **fields)

    def build(self, target="host", **options):
        return nnkiln.compile(nnkiln.load(self.path), target, name="group", **options)

    def assert_loop_is_exact(self, units):
        """The loop of TIDL's examples, over files."""
        source, results = io.BytesIO(np.array(self.frames).tobytes()), io.BytesIO()
        runtime.allocate_memory(units)
        for index in range(len(self.frames) + len(units)):
            unit = units[index % len(units)]
            if unit.process_frame_wait():
                assert unit.get_frame_index() == index - len(units)
                results.write(unit.get_output_buffer())
            if source.readinto(unit.get_input_buffer()) == unit.get_input_buffer().size():
                unit.set_frame_index(index)
                unit.process_frame_start_async()
        runtime.free_memory(units)
        assert results.getvalue() == self.expected.tobytes()


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return Network(tmp_path_factory.mktemp("runtime"))


def halves(net, **fields):
    configuration = net.configuration(layer_index_to_layer_group_id={2: 2, 3: 2}, **fields)
    return [Executor(CPU, {group - 1}, configuration, group) for group in (1, 2)]


def test_a_frame_for_each_core(net):
    with Executor(DeviceType.DSP, {DeviceId.ID0, DeviceId.ID1}, net.configuration()) as executor:
        net.assert_loop_is_exact(list(executor))
        assert executor.at(1).get_device_name() == "CPU1"
        assert executor.at(1).get_process_time_in_ms() > 0


def test_a_frame_split_across_cores_with_double_buffering_is_drawn(net, tmp_path, monkeypatch):
    monkeypatch.setattr(time_stamps, "_log", None)
    log, page = tmp_path / "stamps.log", tmp_path / "page.html"
    runtime.enable_time_stamps(log, 6)
    first, second = halves(net)
    net.assert_loop_is_exact([ExecutionObjectPipeline([first[0], second[0]]) for _ in range(2)])
    assert first[0].get_process_time_in_ms() > 0 < second[0].get_process_time_in_ms()
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(net.path), "--html", str(page), "--time-stamps", str(log)])
    lanes = evaluate(
        page,
        """all("#timeline g").map(lane => [lane.querySelector("text").textContent,
            [...lane.querySelectorAll(".tenant")].map(bar => bar.getBBox().x)])""",
    )
    assert [(name, len(bars)) for name, bars in lanes] == [
        ("Application", 12),
        ("CPU0", 6),
        ("CPU1", 6),
    ]
    assert all(earlier <= later for earlier, later in zip(lanes[1][1], lanes[2][1], strict=True))


def test_groups_may_be_balanced_and_have_their_own_targets(net):
    configuration = net.configuration(groups=2)
    first = Executor(CPU, {0}, configuration, 1, target="cortex-m4")
    second = Executor(CPU, {0}, configuration, 2)
    net.assert_loop_is_exact([ExecutionObjectPipeline([first[0], second[0]])])


def test_layer_outputs_are_kept_on_request(net, tmp_path):
    pipeline = ExecutionObjectPipeline(each[0] for each in halves(net, enable_layer_dump=True))
    net.assert_loop_is_exact([pipeline])
    (wanted,) = tflite_micro(net.builder.tflite(net.skip), net.frames[-1:])
    np.testing.assert_array_equal(pipeline.get_output_from_layer(0), wanted)
    pipeline.write_layer_outputs_to_file(tmp_path / "dump_")
    assert (tmp_path / "dump_0_7x9.bin").read_bytes() == wanted.tobytes()
    assert (tmp_path / "dump_3_1x1.bin").read_bytes() == net.expected[-1].tobytes()
    pipeline.write_layer_outputs_to_file(tmp_path / "dump_")
    for name, prefix, cause in (("dump_3", "dump_", "been changed"), ("ti_3", "ti_", "did not")):
        (tmp_path / f"{name}_1x1.bin").write_bytes(b"the user's")
        with pytest.raises(nnkiln.InputError, match=cause):
            pipeline.write_layer_outputs_to_file(tmp_path / prefix)
        assert (tmp_path / f"{name}_1x1.bin").read_bytes() == b"the user's"


def test_your_own_arrays_may_be_the_buffers(net):
    unit, scores = Executor(CPU, {0}, net.configuration())[0], np.zeros((1, 7), np.int8)
    unit.set_input_output_buffer(net.frames[0], scores)
    assert unit.process_frame_start_async()
    assert (unit.process_frame_wait(), unit.process_frame_wait()) == (True, False)
    np.testing.assert_array_equal(scores, net.expected[0, 0])


def test_mistakes_are_named(net):
    first, second = halves(net)
    unit = first[0]
    unit.process_frame_start_async()
    for mistake, message in (
        (unit.process_frame_start_async, "has a frame in hand"),
        (lambda: ExecutionObjectPipeline([second[0], unit]), "group 1 follows 2"),
        (lambda: second[0].set_input_output_buffer(bytes(5), bytearray(7)), "must have 630"),
        (lambda: second[0].get_input_buffer().__setitem__(slice(None), b"ab"), "630 belong"),
        (lambda: second[0].get_output_from_layer(2), "enable_layer_dump"),
        (lambda: Executor(CPU, {9999}, net.configuration()), "there is no core CPU9999"),
        (lambda: Executor(DeviceType.EVE, {0}, net.configuration()), "no public toolchain"),
        (lambda: Executor(CPU, {0}, net.configuration(), 2), "there is no group 2"),
        (lambda: Executor(CPU, {0}, net.configuration(height=7, width=9)), r"shape \(1, 9, 7, 3\)"),
        (lambda: process_frames(net.build(), [], cores=9999), "there is no core"),
    ):
        with pytest.raises(runtime.TidlError, match=message):
            mistake()


@pytest.mark.parametrize(("groups", "cores"), [(None, 1), (None, 2), (2, 2), (2, 1)])
def test_results_come_in_order(net, groups, cores):
    results = process_frames(net.build(groups=groups), net.frames, cores=cores)
    np.testing.assert_array_equal(list(results), net.expected)


def test_an_open_device_may_take_the_frames(net):
    with net.build("cortex-m4").open() as device:
        np.testing.assert_array_equal(list(process_frames(device, net.frames)), net.expected)


def test_an_endless_source_is_read_only_a_little_ahead_and_memory_is_flat(net):
    counter = itertools.count()
    results = process_frames(net.build(), (net.frames[0] for _ in counter), cores=2)
    next(results)
    tracemalloc.start()
    sum(1 for _ in itertools.islice(results, 2000))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert next(counter) <= 2001 + 4
    assert held < 2000 * 8


def test_frames_before_a_bad_one_are_not_lost(net):
    results = process_frames(net.build(), [*net.frames[:5], np.zeros(3)])
    np.testing.assert_array_equal(list(itertools.islice(results, 5)), net.expected[:5])
    with pytest.raises(nnkiln.InputError, match="has the shape"):
        next(results)


def test_a_failure_in_a_worker_reaches_the_caller_in_its_turn(net, monkeypatch):
    process = NativeEngine.process

    def failing(engine, source, result):
        if source.bytes.tobytes() == net.frames[3].tobytes():
            raise OSError("the core is on fire")
        process(engine, source, result)

    monkeypatch.setattr(NativeEngine, "process", failing)
    results = process_frames(net.build(groups=2), net.frames)
    np.testing.assert_array_equal(list(itertools.islice(results, 3)), net.expected[:3])
    with pytest.raises(OSError, match="on fire"):
        next(results)


def test_ctrl_c_interrupts_a_wait_and_closing_drops_queued_frames(net, monkeypatch, request):
    entered, release = threading.Event(), threading.Event()
    monkeypatch.setattr(NativeEngine, "process", lambda *_: (entered.set(), release.wait(60)))
    executor = Executor(CPU, {0}, net.configuration())
    running, queued = (ExecutionObjectPipeline([executor[0]]) for _ in range(2))
    running.process_frame_start_async()
    queued.process_frame_start_async()
    entered.wait()
    # A test run that was started in the background ignores the signal.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        running.process_frame_wait()
    threading.Timer(0.5, release.set).start()
    executor.close()
    assert running.process_frame_wait()
    with pytest.raises(nnkiln.InputError, match="closed"):
        queued.process_frame_wait()


def test_a_model_with_state_is_not_dealt_out():
    stored = StoredModel()
    add_lstm(stored.subgraph(), np.random.default_rng(5), "int8", (1, 1, 3), 7)
    frames = np.random.default_rng(0).integers(-128, 128, (6, 1, 1, 3), np.int8)
    model = load(stored.tflite())
    expected = micro_sequence(stored.tflite(), [[frame] for frame in frames])
    np.testing.assert_array_equal(list(process_frames(nnkiln.compile(model), frames)), expected)
    with pytest.raises(nnkiln.InputError, match="carries state"):
        process_frames(nnkiln.compile(model), frames, cores=2)
    with pytest.raises(nnkiln.InputError, match="carries state"):
        Executor(CPU, {0, 1}, Configuration(model))
