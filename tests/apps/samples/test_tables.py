import numpy as np
import pytest

from nnkiln import InputError
from nnkiln.apps.samples import read_samples
from nnkiln.ir import Quantization, Tensor

ROW = Tensor("row", (1, 3), np.dtype(np.float32))
VALUES = [1.5, -2, 0.25, 4, 5.125, 6e-3]


def read(tmp_path, content, tensor=ROW):
    path = tmp_path / "x.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return np.ravel(list(read_samples(path, [tensor])))


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,0.25\n4,5.125,6e-3\n",
        "\ufeff1.5,-2,0.25\r\n4,5.125,6E-03",
        "1.5,-2,0.25\r4,5.125,0.006\r",
        "x;y;z\n1,5;-2;0,25\n4;5,125;0,006\n",
        "Run 7, 2024;;\n;;\nx;y;z\n1.5;-2;0.25\n;;\n4;5.125;0.006\n;;\n",
        "1.5\t-2\t0.25\n\n4\t5.125\t0.006\n",
        "# saved by numpy\n1.5 -2 0.25\n4 5.125 0.006\n",
        '"x","y","z",\n"1.5", \N{MINUS SIGN}2 ,"0.25",\n4,5.125,0.006,\n',
        ",0,1,2\n0,1.5,-2,0.25\n1,4,5.125,0.006\n",
        "0,1,2\n1.5,-2,0.25\n4,5.125,0.006\n",
        "x,y,z,label\ng,g,g,-\n1.5,-2,0.25,1\n4,5.125,0.006,0\n",
        "time,x,y,z,Label\n12:00,1.5,-2,0.25,up\n12:01,4,5.125,0.006,down\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert np.array_equal(read(tmp_path, text), np.float32(VALUES))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((1, 2, 3), [1, 2, 3, 4, 5, 6]), ((1, 3, 2), None), ((1, 3, 2, 1), None)],
)
def test_a_row_may_be_one_step_of_a_sample(tmp_path, shape, expected):
    tensor = Tensor("window", shape, np.dtype(np.float32))
    assert read(tmp_path, "1,2,3\n4,5,6\n", tensor).tolist() == (expected or [1, 4, 2, 5, 3, 6])


def test_whole_numbers_are_stored_values_and_fractions_are_real(tmp_path):
    tensor = Tensor("row", (1, 3), np.dtype(np.int8), Quantization((0.5,), (10,)))
    assert read(tmp_path, "1,2,3\n", tensor).tolist() == [1, 2, 3]
    assert read(tmp_path, "1,2,3.5\n", tensor).tolist() == [12, 14, 17]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no samples"),
        ("x,y,z\n", "no row of numbers"),
        ("1,2,3\n4,5\n", r"line 2 of .*x.csv \(sample 1\) has 2 cell"),
        ("1,2,3,4\n", r"line 1 of .*x.csv \(sample 0\) has 4 cell"),
        ("1,2,3\n4,,6\n", r"\(sample 1\) has an empty cell"),
        ("1,2,3\n#DIV/0!,5,6\n", r"\(sample 1\) has '#DIV/0!'"),
        ("1,2 kg,3\n", r"\(sample 0\) has '2 kg'"),
        ('1,"2,345",3\n', "may separate thousands"),
        ("1,2,3\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)
