"""Generated transforms against NumPy's."""

import numpy as np
import pytest

from nnkiln import Model, compile, load
from nnkiln.formats import network as net
from nnkiln.formats.network.fourier import framed_transform, inverse_real_transform
from nnkiln.formats.tflite import write
from nnkiln.ir.ops.fourier import has_fast_transform
from nnkiln.passes import fuse_front_end
from tests.support.compiled import assert_close_enough
from tests.support.oracles import litert_reference
from tests.support.sweeps import quick

LENGTHS = [n for n in range(2, 1025) if has_fast_transform(n)]


def graph_of(shape, dtype, build):
    network = net.Network()
    x = net.placeholder(network, "x", shape, dtype)
    return fuse_front_end(net.finish(network, [x], [("y", build(x))]))


def run(graph, target, sample, tmp_path):
    with compile(Model(tmp_path / "m", graph), target).open() as device:
        return device.run(sample)


def drawn(length):
    """A graph with odd framing, some of the bins and any of the four results; a sample; NumPy's."""
    rng = np.random.default_rng(length)
    width = length if rng.random() < 0.4 else int(rng.integers(1, length + 1))
    hop, window = int(rng.integers(1, length + 3)), rng.uniform(0.1, 1, width)
    shape = (int(rng.integers(1, 3)), width + int(rng.integers(0, 3 * hop)))
    dtype, form = rng.choice(["int16", "float32"]), LENGTHS.index(length) % 4
    low, high = sorted(rng.choice(length // 2 + 2, 2, replace=False).tolist())
    bands = np.eye(3, high - low, dtype=np.float32) * rng.uniform(0.5, 1, high - low)
    sample = rng.uniform(-999, 999, shape).astype(dtype)

    def build(x):
        parts = framed_transform(x.astype(np.float32), length, window, hop)
        powers = net.reduce("SUM", parts * parts, [-1])[..., low:high]
        return (
            parts,
            powers,
            net.apply("SQRT", powers),
            net.matmul(powers, powers.constant(bands.T)),
        )[form]

    frames = np.lib.stride_tricks.sliding_window_view(sample, width, -1)[:, ::hop]
    bins = np.fft.rfft(frames * window, length)
    powers = np.abs(bins[..., low:high]) ** 2
    expected = (np.stack([bins.real, bins.imag], -1), powers, powers**0.5, powers @ bands.T)[form]
    return graph_of(shape, dtype, build), sample, [expected.astype(np.float32)]


def test_the_fast_lengths_are_those_with_factors_2_3_and_5():
    assert LENGTHS[:12] == [2, 3, 4, 5, 6, 8, 9, 10, 12, 15, 16, 18]


@pytest.mark.parametrize("length", quick(LENGTHS, 3, 16, 30, 400, 512))
def test_any_length_gives_numpy_s_spectrum(length, tmp_path):
    graph, sample, expected = drawn(length)
    for target in ("cortex-m4", "cortex-m55", "host") if length % 16 == 0 else ("portable",):
        assert_close_enough(run(graph, target, sample, tmp_path), expected)


@pytest.mark.parametrize("length", [6, 15, 64, 128, 400])
def test_a_written_transform_runs_in_litert_and_is_read_back_as_one(length, tmp_path):
    graph, sample, expected = drawn(length)
    (tmp_path / "m.tflite").write_bytes(content := write(graph))
    assert_close_enough(litert_reference(content, [sample]), expected)
    names = [node.op.name for node in load(tmp_path / "m.tflite").graph.nodes]
    assert length < 16 or ("SPECTRUM" in names and "GATHER" not in names)


@pytest.mark.parametrize("length", [2, 15, 64])
def test_the_inverse_is_numpy_s(length, tmp_path):
    parts = np.random.default_rng(length).normal(size=(3, length // 2 + 1, 2)).astype(np.float32)
    graph = graph_of(
        parts.shape, np.float32, lambda x: inverse_real_transform(x[..., 0], x[..., 1], length)
    )
    expected = np.fft.irfft(parts[..., 0] + 1j * parts[..., 1], length).astype(np.float32)
    assert_close_enough(run(graph, "portable", parts, tmp_path), [expected])
