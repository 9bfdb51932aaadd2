import numpy as np
import pytest

from nnkiln.support.errors import InputError
from tests.support import front_end
from tests.support.stored import StoredModel, assert_sequence_agrees, load, micro_sequence


def check(stored, amend=lambda samples: None):
    """Samples of every magnitude, down to 0, and the extremes."""
    data, rng = stored.tflite(), np.random.default_rng(0)
    model, samples = load(data), []
    for quietness in np.linspace(0, 1, 9):
        sample = []
        for tensor in model.inputs:
            limits = np.iinfo(tensor.dtype)
            loud = rng.integers(limits.min, limits.max, tensor.shape, tensor.dtype)
            shifts = rng.integers(int(quietness * (limits.bits - 1)), limits.bits, tensor.shape)
            sample.append(np.asarray(loud >> shifts.astype(tensor.dtype)))
        samples.append(sample)
    for ends in (["min"], ["max"], ["min", "max"]):
        choices = [
            np.array([getattr(np.iinfo(t.dtype), e) for e in ends], t.dtype) for t in model.inputs
        ]
        samples.append([rng.choice(c, t.shape) for c, t in zip(choices, model.inputs, strict=True)])
    amend(samples)
    expected = micro_sequence(data, samples)
    for values in zip(*expected, strict=True):
        assert len({value.tobytes() for value in values}) > 2
    assert_sequence_agrees(model, samples, expected)


def test_the_fft_rounds_as_the_reference_does_at_every_length():
    stored = StoredModel()
    g = stored.subgraph()
    cases = [((4,), 4), ((7,), 8), ((3, 16), 16), ((2, 1, 21), 32), ((128,), 128), ((480,), 512)]
    g.outputs = [front_end.add_fft(g, g.input(shape, "int16"), length) for shape, length in cases]
    check(stored)


def test_a_frame_is_windowed_scaled_and_squared():
    stored = StoredModel()
    g = stored.subgraph()
    weights = g.constant(np.array([-32768, 32767, 4096, -5, 0, 700], np.int16))
    windowed, energies = g.tensor((3, 6), "int16"), g.tensor((4,), "uint32")
    scaled, shift, frame = g.tensor((8,), "int16"), g.tensor((), "int32"), g.input((8,), "int16")
    g.layer("SignalWindow", [g.input((3, 6), "int16"), weights], windowed, options={"shift": 11})
    g.layer("SignalFftAutoScale", [frame], scaled, shift)
    g.layer("SignalEnergy", [frame], energies, options={"start_index": 0, "end_index": 4})
    g.outputs = [windowed, scaled, shift, energies]

    def hide_a_peak(samples):
        samples[0][0] = np.array([30000, -32768, -9, -3, 2, -7, 1, 0], np.int16)
        samples[1][0] = np.zeros(8, np.int16)

    check(stored, hide_a_peak)


def test_each_stage_of_the_filter_bank_agrees_over_its_whole_range():
    rng, stored = np.random.default_rng(1), StoredModel()
    g = stored.subgraph()
    squares, signal, noise = g.input((64,), "uint64"), *(g.input((301,), "uint32") for _ in "ab")
    for shift in (0, 5):
        inputs = [squares, g.constant(np.int32(shift))]
        g.outputs.append(g.layer("SignalFilterBankSquareRoot", inputs, g.tensor((64,), "uint32")))
    g.outputs += [
        front_end.add_filter_bank(g, rng, signal, 11),
        *front_end.add_subtraction(g, signal, clamping=False),
        *front_end.add_subtraction(g, signal, clamping=True),
        *(front_end.add_gain_control(g, rng, signal, noise, shift) for shift in (6, 25)),
        *(front_end.add_logarithm(g, signal, *pair) for pair in ((0, 2900), (3, 64), (1, 40000))),
    ]

    def straddle_roundings(samples):
        roots = np.array([0, 1, 2, 255, 65535, 65536, 2**31, 2**32 - 1], np.uint64)
        samples[0][0][:16] = np.concatenate([roots * (roots + 1), roots * (roots + 1) + 1])

    check(stored, straddle_roundings)


def test_the_whole_front_end_follows_a_stream():
    stored = StoredModel()
    g = stored.subgraph()
    g.outputs = [front_end.add_front_end(g, np.random.default_rng(2))]
    check(stored)


def test_an_fft_of_another_length_is_refused():
    stored = StoredModel()
    g = stored.subgraph()
    g.outputs = [front_end.add_fft(g, g.input((400,), "int16"), 400)]
    with pytest.raises(InputError, match="whose length is no power of two"):
        load(stored.tflite())


def test_bands_past_the_spectrum_are_refused():
    stored = StoredModel()
    g = stored.subgraph()
    g.outputs = [
        front_end.add_filter_bank(g, np.random.default_rng(0), g.input((30,), "uint32"), 9)
    ]
    g.tensors[0].shape = [8]
    with pytest.raises(InputError, match="its bands reach past its spectrum"):
        load(stored.tflite())
