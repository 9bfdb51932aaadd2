import wave

import numpy as np
import pytest

from nnkiln import InputError
from nnkiln.apps.samples import read_samples
from nnkiln.ir import Tensor
from tests.support.builder import Builder

SOUND = np.array([0, 0.5, -0.5, -1, 0.25, 0.75])


def save(path, values, width=2, channels=1):
    steps = [int(value * 2 ** (8 * width - 1)) + 128 * (width == 1) for value in np.ravel(values)]
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, width, 16000, 0, "NONE", ""))
        file.writeframes(b"".join(n.to_bytes(width, "little", signed=width > 1) for n in steps))
    return path


def read(path, shape, dtype=np.float32):
    return np.ravel(list(read_samples(path, [Tensor("sound", shape, np.dtype(dtype))]))).tolist()


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_sound_is_cut_into_windows_whatever_its_depth(tmp_path, width):
    path = save(tmp_path / "a.wav", SOUND, width)
    assert read(path, (1, 4)) == [*SOUND, 0, 0]
    assert read(path, (1, 6), np.int16) == [*SOUND * 32768]


def test_channels_are_mixed_unless_the_input_has_an_axis_for_them(tmp_path):
    path = save(tmp_path / "a.wav", SOUND, channels=2)
    assert read(path, (1, 3)) == [0.25, -0.75, 0.5]
    assert read(path, (1, 3, 2)) == [*SOUND]
    assert read(path, (1, 2, 3)) == [*SOUND[::2], *SOUND[1::2]]
    with pytest.raises(InputError, match="spectrogram"):
        read(path, (1, 49, 10, 1))


def test_a_file_cut_short_anywhere_is_refused(tmp_path):
    path = save(tmp_path / "a.wav", SOUND)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"a\.wav is (not a WAV|truncated)"):
            read(path, (1, 4))


def test_sound_is_refused_for_an_input_of_features(tmp_path):
    path = save(tmp_path / "a.wav", SOUND)
    for scale, zero_point in ((0.1017, -128), (0.39, 89), (256, 0)):
        b = Builder()
        b.dense(b.input((1, 40), scale=scale, zero_point=zero_point), 2)
        with pytest.raises(InputError, match=r"(?s)runs from.*spectrogram"):
            read_samples(path, b.graph())
    b = Builder()
    x = b.input((1, 490), scale=1 / 128, zero_point=0)
    b.conv(b.reshape(x, (1, 1, 490, 1)), 2, (1, 9))
    assert len(read_samples(path, b.graph())) == 1
    b.conv(b.reshape(x, (1, 49, 10, 1)), 2)
    with pytest.raises(InputError, match="as 49x10 features"):
        read_samples(path, b.graph())
