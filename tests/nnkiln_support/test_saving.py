from pathlib import Path

import pytest

from nnkiln import InputError
from nnkiln.support.saving import replace_files


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("failing", range(5))
def test_a_failure_at_any_rename_leaves_earlier_files_whole(tmp_path, monkeypatch, failing):
    earlier = {"a": b"old a", "stale": b"old", "mine": b"mine"}
    replace_files(tmp_path, earlier)
    rename, calls = Path.replace, []

    def locked(source, destination):
        calls.append(source)
        if len(calls) == failing + 1:
            raise PermissionError(13, "The file is in use")
        return rename(source, destination)

    monkeypatch.setattr(Path, "replace", locked)
    with pytest.raises(InputError, match="in use"):
        replace_files(tmp_path, {"a": b"new", "b": b"new", "c": b"new"}, ["stale"])
    assert listing(tmp_path) == earlier


def test_a_folder_in_the_way_is_left_alone(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "mine").write_bytes(b"mine")
    with pytest.raises(InputError, match="a folder has that name"):
        replace_files(tmp_path, {"a": b"new"})
    assert listing(tmp_path / "a") == {"mine": b"mine"}
