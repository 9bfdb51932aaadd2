"""Files that could be read in a wrong way without any error."""

import numpy as np
import pytest

from nnkiln import InputError
from nnkiln.apps.samples import read_samples
from nnkiln.apps.samples.labels import read_labels
from nnkiln.ir import Tensor
from tests.apps.samples.test_audio import SOUND, save


def read(path, *shape):
    return read_samples(path, [Tensor("x", shape, np.dtype(np.float32))])


def test_bookkeeping_columns_are_left_out_even_if_they_would_fill_a_sample(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("id,time,x,y,z,label\n7,0,1,2,3,9\n8,1,4,5,6,9\n")
    assert np.ravel(list(read(path, 1, 2, 3))).tolist() == [1, 2, 3, 4, 5, 6]
    assert "'id', 'time', 'label' go to the model" in read(path, 1, 6).notices[-1]


def test_tables_in_a_folder_must_have_their_columns_in_one_order(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z\n1,2,3\n")
    (tmp_path / "b.csv").write_text("time,X,Y,Z\n0,1,2,3\n")
    assert len(read(tmp_path, 1, 3)) == 2
    (tmp_path / "c.csv").write_text("z,y,x\n3,2,1\n")
    with pytest.raises(InputError, match=r"c\.csv has its columns in another order"):
        read(tmp_path, 1, 3)


def test_sounds_in_a_folder_must_have_one_rate(tmp_path):
    content = save(tmp_path / "a.wav", SOUND).read_bytes()
    (tmp_path / "b.wav").write_bytes(content[:24] + (44100).to_bytes(4, "little") + content[28:])
    with pytest.raises(InputError, match="44,100 Hz"):
        read(tmp_path, 1, 6)


def test_a_file_cannot_have_two_labels(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(3))
    (tmp_path / "labels.csv").write_text("a.npy,1\na.npy,1\na.npy,2\n")
    with pytest.raises(InputError, match=r"line 3 .* second, different label"):
        read_labels(tmp_path / "labels.csv", read(tmp_path / "a.npy", 1, 3))
