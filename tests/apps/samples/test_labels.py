import numpy as np
import pytest

from nnkiln import InputError
from nnkiln.apps.samples import read_samples
from nnkiln.apps.samples.labels import read_labels
from nnkiln.ir import Tensor


@pytest.fixture
def samples(tmp_path):
    for name in ("cat/a.npy", "cat/b c.npy", "sea lion/a.npy"):
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "set" / name, np.zeros(2))
    return read_samples(tmp_path / "set", [Tensor("x", (1, 2), np.dtype(np.float32))])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("y.txt", "2\n2\n0\n"),
        ("y.txt", "\ufeff2\r\n2\r\n0\r\n\r\n"),
        ("y.txt", "2, 2, 0\n"),
        ("y.txt", "sea lion\ndog\ncat\n"),
        ("y.csv", "Session 3;\nlabel;x\n2;0,5\n;\n2;1,5\n0;7\n"),
        ("y.csv", "file,class\nsea lion\\a.npy,0\ncat/a.npy,2\nb c.npy,2\n"),
        ("y.csv", "0,0,1\n0,0,1\n1,0,0\n"),
        ("y.json", '\ufeff{"sea lion/a.npy": 0, "a.npy": 2, "b c.npy": 2}'),
    ],
)
def test_labels_read_the_same_in_every_form(tmp_path, samples, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labels(tmp_path / name, samples).tolist() == [2, 2, 0]


def test_an_archive_s_labels_are_found_beside_its_samples(tmp_path, samples):
    np.savez(tmp_path / "set.npz", x=np.zeros((3, 2)), y=np.uint8([2, 2, 0]))
    assert read_labels(tmp_path / "set.npz", samples).tolist() == [2, 2, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n2\n", "has 2 labels for 3 samples"),
        ("1\n2.5\n0\n", "has 2.5 for sample 1"),
        ("1\ncat\n0\n", r"line 2 of .* has 'cat'"),
        ("id,label\n1,N/A\n2,0\n3,1\n", r"line 2 of .* has 'N/A'"),
        ("up\ndown\nup\n", "has no class numbers"),
        ("a.npy 1\n", r"has no label for .*b c\.npy"),
    ],
)
def test_unsuitable_labels_are_refused_with_the_cause(tmp_path, samples, text, message):
    (tmp_path / "y.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path / "y.txt", samples)
