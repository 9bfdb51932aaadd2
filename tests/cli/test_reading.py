import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.stateful import assign, binary, read
from tests.support.stored import StoredModel


@pytest.fixture
def nnkiln(nnkiln, tmp_path, monkeypatch):
    """Run a command on a model that adds up its inputs from run to run, and squares the sum."""
    monkeypatch.chdir(tmp_path)
    stored = StoredModel()
    g = stored.subgraph()
    inputs = [g.input((1, -1), name="x"), read(g, "total", (1, 1))]
    total = g.layer("ADD", inputs, g.tensor((1, -1), name="sum"))
    bounds = (g.constant(np.int32(pair)) for pair in ([0, 0], [1, 1]))
    assign(g, "total", g.layer("SLICE", [total, *bounds], g.tensor((1, 1))))
    g.outputs = [binary(g, "MUL", total, total)]
    Path("net.tflite").write_bytes(stored.tflite())

    return lambda command, *arguments, status=0: nnkiln(
        command, "net.tflite", *arguments, status=status
    )


def test_a_notice_goes_to_standard_error(nnkiln):
    printed = nnkiln("inspect", "--json")
    assert json.loads(printed.out)["inputs"][0]["shape"] == [1, 1]
    assert "note:" in printed.err and "--input-shape" in printed.err


@pytest.mark.parametrize("shape", ["1,2", "x=1,2"])
def test_run_takes_its_samples_as_a_sequence(nnkiln, shape):
    np.save("x.npy", np.float32([[[1, 0]], [[2, 0]], [[3, 0]]]))
    printed = nnkiln("run", "-i", "x.npy", "--input-shape", shape, "--cut-outputs", "sum", "--json")
    assert json.loads(printed.out)["outputs"][0]["values"] == [[[1, 0]], [[3, 1]], [[6, 3]]]
    assert "note:" not in printed.err


def test_two_shapes_need_names(nnkiln):
    printed = nnkiln("compile", "--input-shape", "1,2", "--input-shape", "1,3", status=2)
    assert "needs its own input's name" in printed.err
