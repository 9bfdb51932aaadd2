"""What every command does with a file in its way, a repeated option, a full disk and Ctrl-C."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.builder import Builder


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = Builder()
    b.dense(b.input((1, 4, 4, 3)), 4)
    (tmp_path / "net.tflite").write_bytes(b.tflite())
    np.save("x.npy", b.random_inputs()[0])
    Image.new("RGB", (40, 30), "red").save("photo.png")
    b = Builder()
    b.function("TANH", b.input((1, 4), dtype=np.float32))
    (tmp_path / "float.tflite").write_bytes(b.tflite())
    np.save("reals.npy", b.rng.normal(size=(8, 4)))


@pytest.mark.parametrize(
    ("command", "written", "opens"),
    [
        ("run net.tflite -i x.npy -o y.npz", "y.npz", lambda path: np.load(path)["output0"]),
        ("inspect net.tflite --html page.html", "page.html", None),
        ("classify net.tflite photo.png -o out", "out/photo.png", lambda p: Image.open(p).load()),
        ("classify net.tflite photo.png -o a.webp", "a.webp", lambda p: Image.open(p).load()),
        ("quantize float.tflite --data reals.npy -o q.tflite", "q.tflite", None),
    ],
)
def test_a_command_replaces_its_own_output_and_nothing_else(
    nnkiln, tmp_path, command, written, opens
):
    path = tmp_path / written
    for _ in range(2):
        nnkiln(*command.split())
    if opens:
        opens(path)
    edited = b"mine" + path.read_bytes()
    for content in (edited, b"<p>Made with nnkiln</p>", (tmp_path / "photo.png").read_bytes()):
        path.write_bytes(content)
        assert "Move it away" in nnkiln(*command.split(), status=2).err
        assert path.read_bytes() == content


def test_outputs_without_a_stamp_are_copied_before_they_are_replaced(nnkiln):
    np.savez("y.npz", output0=[7])
    nnkiln("run", "net.tflite", "-i", "x.npy", "-o", "y.npz")
    assert np.load("y.npz.bak")["output0"] == [7] and np.load("y.npz")["output0"].size == 4


@pytest.mark.parametrize(
    "command",
    [
        "compile net.tflite --board microbit --board pico2",
        "compile net.tflite --ram-budget 1K --ram-budget=2K",
        "verify net.tflite --data x.npy --data photo.png",
        "run net.tflite -i x.npy --input photo.png",
    ],
)
def test_a_second_value_for_an_option_is_refused(nnkiln, command):
    assert "this command takes one --" in nnkiln(*command.split(), status=2).err


def test_the_same_value_twice_is_one(nnkiln):
    nnkiln("inspect", "net.tflite", "--html", "a.html", "--html", "a.html")


def test_profile_compares_boards(nnkiln):
    boards = ["--board", "nucleo-f446re", "--board", "nucleo-l4r5zi"]
    printed = json.dumps(json.loads(nnkiln("profile", "net.tflite", *boards, "--json").out))
    assert all(f'"name": "{board}"' in printed for board in boards[1::2])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["--version", "targets"])
def test_a_full_standard_output_is_one_line(command):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "nnkiln", *command.split()], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 2
    assert done.stderr == b"error: cannot write the output: No space left on device\n"


_PRESS_WHILE_IMPORTING = """
import signal, sys
class Finder:
    def find_spec(name, *_):
        if name == sys.argv[-1].removesuffix(".tflite"):
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError from None
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder)
from nnkiln.__main__ import run
run()
"""


@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_ctrl_c_while_starting_is_one_line(module):
    command = [sys.executable, "-c", _PRESS_WHILE_IMPORTING, "inspect", f"{module}.tflite"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "interrupted\n")
