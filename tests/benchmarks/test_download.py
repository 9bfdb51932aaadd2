"""Downloading the corpus, from a server that the test starts."""

import hashlib
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.download import LIST, download, public_files
from tests.support.corpus import CORPUS

FILES = {"models/a/one.tflite": "zoo/one 1%.tflite", "samples/two.wav": "two.wav"}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The served repository, the list of its files, and the requests so far."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served, requests = tmp_path / "served/owner/name/abc", []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    entries = []
    for path, source in FILES.items():
        (served / source).parent.mkdir(parents=True, exist_ok=True)
        (served / source).write_bytes(path.encode())
        digest = hashlib.sha256(path.encode()).hexdigest()
        entries.append(f'{{ path = "{path}", from = "{source}", sha256 = "{digest}" }}')
    handler = partial(Handler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        (listing := tmp_path / "list.toml").write_text(
            f'server = "http://127.0.0.1:{server.server_port}"\n[[source]]\n'
            f'repository = "owner/name"\ncommit = "abc"\nfiles = [{", ".join(entries)}]\n'
        )
        yield served, listing, requests
        server.shutdown()


def held(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_only_what_is_missing_or_damaged_is_downloaded(site, tmp_path):
    _, listing, requests = site
    assert download(listing, tmp_path / "corpus") == []
    (tmp_path / "corpus/samples/two.wav").write_text("cut short")
    assert download(listing, tmp_path / "corpus") == []
    assert held(tmp_path / "corpus") == {path: path for path in FILES}
    assert len(requests) == 3


@pytest.mark.parametrize("fault", ["404", "does not match"])
def test_a_wrong_or_absent_file_is_named_and_not_kept(site, tmp_path, fault):
    served, listing, _ = site
    first = served / FILES["models/a/one.tflite"]
    first.unlink() if fault == "404" else first.write_text("another model")
    (failure,) = download(listing, tmp_path / "corpus")
    assert failure.startswith("models/a/one.tflite: ") and fault in failure
    assert list(held(tmp_path / "corpus")) == ["samples/two.wav"]


def test_the_list_pins_each_file_and_agrees_with_the_corpus_at_hand():
    files = list(public_files(LIST))
    assert len({path for path, _, _ in files}) == len(files) > 0
    for path, address, sha256 in files:
        assert re.fullmatch(r"https://[\w.]+/[\w.-]+/[\w.-]+/[0-9a-f]{40}/\S+", address)
        assert re.fullmatch("[0-9a-f]{64}", sha256)
        if (CORPUS / path).exists():
            assert hashlib.sha256((CORPUS / path).read_bytes()).hexdigest() == sha256, path
