"""Described front ends, against the libraries that they are like."""

import json
import wave

import numpy as np
import pytest

import nnkiln
from nnkiln.cli import main
from nnkiln.formats import network as net
from nnkiln.formats.tflite import write
from tests.support.compiled import assert_close_enough
from tests.support.corpus import corpus_path

RATE = 8000
SOUND = (
    np.random.default_rng(0).normal(0, 3000, RATE) + 9000 * np.sin(np.arange(RATE) / 3)
).astype(np.int16)
REAL = (SOUND / 32768).astype(np.float32)
SMALL = {"sample_rate": RATE, "frame": 200, "hop": 160, "fft": 256}
MELS = SMALL | {"mels": 20, "low_hz": 60, "high_hz": 3600}


def describe(tmp_path, keys, encoding="utf-8", newline="\n"):
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in ({"version": 1} | keys).items())
    (tmp_path / "front.toml").write_text("".join(lines), encoding, newline=newline)
    return tmp_path / "front.toml"


def loaded(tmp_path, shape, keys, **saving):
    """A model that negates its features, behind a front end."""
    network = net.Network()
    x = net.placeholder(network, "features", (1, *shape), np.float32)
    (tmp_path / "m.tflite").write_bytes(write(net.finish(network, [x], [("y", -x)])))
    return nnkiln.load(tmp_path / "m.tflite", front_end=describe(tmp_path, keys, **saving))


def assert_features(tmp_path, keys, expected):
    expected = np.asarray(expected, np.float32)
    with nnkiln.compile(loaded(tmp_path, expected.shape, keys), "portable").open() as device:
        assert_close_enough(device.run(SOUND[None]), [-expected[None]])


@pytest.mark.sweep
@pytest.mark.parametrize("frame", [200, 255])
def test_tensorflow_s_features(tmp_path, frame):
    signal = pytest.importorskip("tensorflow").signal
    keys = MELS | {"like": "tensorflow", "frame": frame}
    sizes = np.abs(signal.stft(REAL, frame, 160))
    mels = sizes @ signal.linear_to_mel_weight_matrix(20, 129, RATE, 60, 3600).numpy()
    logs = np.log(mels + 1e-6)
    assert_features(
        tmp_path, SMALL | {"like": "tensorflow", "frame": frame, "features": "spectrogram"}, sizes
    )
    assert_features(tmp_path, keys | {"features": "log-mel"}, logs)
    mfcc = signal.mfccs_from_log_mel_spectrograms(logs)[:, :13]
    assert_features(tmp_path, keys | {"features": "mfcc", "coefficients": 13}, mfcc)


@pytest.mark.sweep
def test_librosa_s_features(tmp_path):
    librosa = pytest.importorskip("librosa")
    plain = {"like": "librosa", "sample_rate": RATE}
    assert_features(tmp_path, plain | {"features": "mfcc"}, librosa.feature.mfcc(y=REAL, sr=RATE))
    theirs = {
        "n_fft": 256,
        "win_length": 200,
        "hop_length": 160,
        "n_mels": 20,
        "fmin": 60,
        "fmax": 3600,
    }
    mels = librosa.feature.melspectrogram(y=librosa.effects.preemphasis(REAL), sr=RATE, **theirs)
    keys = plain | MELS | {"features": "log-mel", "pre_emphasis": 0.97, "top_db": 30}
    assert_features(tmp_path, keys, librosa.power_to_db(mels, top_db=30))
    others = {"htk": True, "norm": None, "center": False, "window": "hamming", "power": 1}
    ours = {
        "mel_scale": "htk",
        "mel_norm": "none",
        "center": False,
        "window": "hamming",
        "power": 1,
    }
    mels = librosa.feature.melspectrogram(y=REAL, sr=RATE, **theirs, **others)
    assert_features(tmp_path, plain | MELS | ours | {"features": "mel"}, mels.T)


@pytest.mark.sweep
def test_torchaudio_s_features_by_torch_s_transform_and_the_documented_formulas(tmp_path):
    torch = pytest.importorskip("torch")
    bins = torch.stft(
        torch.tensor(REAL), 400, 200, window=torch.hann_window(400), return_complex=True
    )
    powers, plain = bins.abs().numpy() ** 2, {"like": "torchaudio", "sample_rate": RATE}
    assert_features(tmp_path, plain | {"features": "spectrogram"}, powers)
    corners = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 4000 / 700), 42) / 2595) - 1)
    triangles = [
        np.interp(np.linspace(0, 4000, 201), corners[m : m + 3], [0, 1, 0]) for m in range(40)
    ]
    decibels = 10 * np.log10(np.maximum(triangles @ powers, 1e-10))
    cosines = np.cos(np.pi / 40 * np.outer(range(40), np.arange(40) + 0.5)) * (2 / 40) ** 0.5
    cosines[0] /= 2**0.5
    mfcc = cosines @ np.maximum(decibels, decibels.max() - 80)
    assert_features(tmp_path, plain | {"features": "mfcc", "mels": 40}, mfcc)


def test_each_feature_has_its_own_mean_and_a_file_from_windows_reads_the_same(tmp_path):
    keys = SMALL | {"like": "tensorflow", "features": "spectrogram", "window": "rectangular"}
    frames = np.lib.stride_tricks.sliding_window_view(REAL, 200)[::160]
    expected = (np.abs(np.fft.rfft(frames, 256)) - np.arange(129)) / 4
    keys |= {"mean": list(range(129)), "std": 4}
    model = loaded(tmp_path, expected.shape, keys, encoding="utf-8-sig", newline="\r\n")
    with nnkiln.compile(model, "portable").open() as device:
        assert_close_enough(device.run(SOUND[None]), [-expected[None].astype(np.float32)])


@pytest.mark.parametrize("like", ["tensorflow", "librosa"])
def test_silence_and_full_scale_give_finite_features(tmp_path, like):
    keys = MELS | {"like": like, "features": "mfcc", "scale": "peak", "coefficients": 8}
    with nnkiln.compile(loaded(tmp_path, (9, 8), keys), "portable").open() as device:
        shape = device.program.inputs[0].shape
        for level in (0, 32767, -32768):
            assert np.isfinite(device.run(np.full(shape, level, np.int16))[0]).all()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"melz": 3}, "melz is not a known key"),
        ({"high_hz": 4100}, "high_hz is 4100, which is above half the sample rate"),
        ({"mels": 120}, r"mel filter \d+, from .* is empty"),
        ({"mels": 21}, "(?s)frames of 21 features.*1x49x20"),
        ({"samples": 4000}, "(?s)24 frames of 20 features.*1x49x20"),
        ({"frame": 300}, "frame is 300, which is longer than the fft"),
        ({"hop": 0}, "hop cannot be 0"),
        ({"std": [1, 2]}, "std has 2 numbers"),
        ({"coefficients": 5}, "coefficients does not apply"),
        ({"version": 2}, "version is 2"),
    ],
)
def test_a_bad_description_names_its_fault(tmp_path, change, said):
    with pytest.raises(nnkiln.InputError, match=said):
        loaded(tmp_path, (49, 20), MELS | {"like": "tensorflow", "features": "log-mel"} | change)


def test_a_push_of_one_hop_computes_one_frame_and_agrees_with_a_whole_run(tmp_path):
    keys = MELS | {"like": "tensorflow", "features": "log-mel", "pre_emphasis": 0.9}
    model = loaded(tmp_path, (49, 20), keys)
    whole, pushed = (nnkiln.compile(model, "portable", stream=hop) for hop in (None, 160))
    assert 49 * sum(step.macs for step in pushed.program.steps) <= 2 * sum(
        s.macs for s in whole.program.steps
    )
    with whole.open() as once, pushed.open() as device:
        for hop in SOUND.reshape(-1, 1, 160):
            result = device.run(hop)
        assert_close_enough(result, once.run(SOUND[None]))
    with pytest.raises(nnkiln.InputError, match=r"REDUCE_MAX 'peak'.*whole window"):
        nnkiln.compile(loaded(tmp_path, (49, 20), keys | {"scale": "peak"}), stream=160)


def test_a_recording_at_another_rate_gives_a_timeline_of_its_words(tmp_path, capsys):
    clips = np.load(corpus_path("cases/audio/speech_commands_120.npz"))
    chosen = [int(np.flatnonzero(clips["y"] == word)[0]) for word in (9, 3)]
    sound = clips["x"][chosen].ravel()
    # Three times the rate, by the inverse transform of a spectrum that is padded with zeros.
    faster = np.fft.irfft(np.fft.rfft(sound), 3 * sound.size) * 3
    with wave.open(str(tmp_path / "two.wav"), "wb") as file:
        file.setparams((1, 2, 48000, 0, "NONE", ""))
        file.writeframes(faster.astype("<i2").tobytes())
    model, front = (
        corpus_path("models/mlperf/kws_dscnn_int8.tflite"),
        corpus_path("cases/audio/mlperf_kws.toml"),
    )
    with pytest.raises(SystemExit, match=r"^0$"):
        main(
            ["classify", str(model), str(tmp_path / "two.wav"), "--front-end", str(front), "--json"]
        )
    heard = json.loads(capsys.readouterr().out)["frames"]
    assert [(each["start"], each["end"]) for each in heard] == [(0, 1), (0.5, 1.5), (1, 2)]
    assert [each["classes"][0]["class"] for each in heard[::2]] == [9, 3]


def test_verify_passes_a_pure_tone_whose_far_bins_are_only_rounding(tmp_path):
    model = loaded(tmp_path, (49, 20), MELS | {"like": "tensorflow", "features": "log-mel"})
    tone = np.resize(np.int16([30000, 0, -30000, 0]), (1, 1, RATE))
    assert nnkiln.compile(model, "portable").verify(tone, count=1).passed
