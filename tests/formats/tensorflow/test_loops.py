"""TensorFlow 1's loops, which are unrolled."""

import numpy as np
import pytest

from nnkiln import InputError
from nnkiln.formats import tensorflow
from nnkiln.ir.ops import Interpreter

graphdef = pytest.importorskip("tests.support.graphdef")


def running_sums(rounds):
    """`rounds` gives the loop's bound, from the builder."""
    b = graphdef.GraphBuilder()
    x, steps = b.placeholder("x", (3, 2)), [0, 1, 2]
    source, sums = (b.node("TensorArrayV3", 3) for _ in range(2))
    filled = b.node("TensorArrayScatterV3", source, steps, x, f"{source}:1")

    def enter(value):
        return b.node("Enter", value, frame_name="loop")

    starts = {"time": 0, "total": np.zeros(2), "flow": f"{sums}:1"}
    merges = [b.node("Merge", enter(value), f"next_{name}") for name, value in starts.items()]
    going = b.node("LoopCond", b.node("Less", merges[0], enter(rounds(b))))
    switches = [b.node("Switch", merge, going) for merge in merges]
    time, total, flow = (b.node("Identity", f"{switch}:1") for switch in switches)
    total = b.node("Add", total, b.node("TensorArrayReadV3", enter(source), time, enter(filled)))
    flow = b.node("TensorArrayWriteV3", enter(sums), time, total, flow)
    for name, value in zip(starts, (b.node("Add", time, 1), total, flow), strict=True):
        b.node("NextIteration", value, name=f"next_{name}")
    b.node("TensorArrayGatherV3", sums, steps, b.node("Exit", switches[2]))
    return tensorflow.read(b.content(), "model.pb")


def test_a_loop_reads_and_writes_its_arrays():
    x = np.array([[1, 2], [10, 20], [100, 200]], np.float32)
    np.testing.assert_array_equal(Interpreter(running_sums(lambda _: 3)).run([x])[0], x.cumsum(0))


def test_a_loop_of_unknown_length_is_refused():
    with pytest.raises(InputError, match="whose length only run time knows"):
        running_sums(lambda b: b.placeholder("rounds", (), graphdef.INT32))


def test_reading_past_an_array_is_a_clear_error():
    with pytest.raises(InputError, match="item 3, which nothing has written"):
        running_sums(lambda _: 4)
