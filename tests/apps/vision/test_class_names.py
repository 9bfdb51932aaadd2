import pytest

from nnkiln.apps.vision.class_names import read_class_names
from nnkiln.support.errors import InputError


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", b"cat\n7 up\ntraffic light"),
        ("a.txt", b"\xef\xbb\xbfcat\r\n7 up\r\ntraffic light\r\n\r\n"),
        ("a.txt", b"cat \r7 up\r\r traffic light\r"),
        ("a.txt", b"0  cat\n1  7 up\n2  traffic light\n"),
        ("a.txt", b"0:cat\n1: 7 up\n2:traffic light\n"),
        ("a.JSON", b'\xef\xbb\xbf["cat", "7 up", "traffic light"]'),
        ("a.json", b'{"1": "7 up", "0": "cat", "2": "traffic light"}'),
    ],
)
def test_labels_read_the_same_however_they_are_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_class_names(tmp_path / name, 3, False) == ("cat", "7 up", "traffic light")


def test_an_ssd_s_list_may_skip_numbers_or_start_with_the_background(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("0 cat\n2 dog\n")
    assert read_class_names(path, 3, True) == ("cat", "1", "dog")
    path.write_text("???\ncat\ndog\n")
    assert read_class_names(path, 2, True) == ("cat", "dog")
    with pytest.raises(InputError, match="3 labels, and the model has 2 classes"):
        read_class_names(path, 2, False)


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "a.txt").write_text("cat\ndog\n", "utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        read_class_names(tmp_path / "a.txt", 2, False)
